/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/vic/control.h"

#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

void inject(const char *event)
{
	int fd = open("/dev/infiniband/control", O_RDWR);

	if (fd < 0 || write(fd, event, strlen(event)) < 0)
		err(1, "cannot inject %s", event);
	close(fd);
}
