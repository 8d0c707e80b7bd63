/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/xdp/claim.h"

#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "usd/xdp/maps.h"

#define RETRY_PAUSE_NS 2000000
#define MAX_RETRIES 1000

static socklen_t name_claim(struct sockaddr_un *name, int ifindex, int what)
{
	int length;

	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	length = snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "usnic/xdp/%d/%d",
			  ifindex, what);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

int usd_xdp_claim(int ifindex, int what)
{
	struct sockaddr_un name;
	socklen_t length = name_claim(&name, ifindex, what);
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	if (shutdown(fd, SHUT_RD) || bind(fd, (struct sockaddr *)&name, length)) {
		int ret = -errno;

		close(fd);
		return ret;
	}
	return fd;
}

bool usd_xdp_has_users(int ifindex)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool found = false;

	if (fd < 0)
		return false;
	for (int nic_queue = 0; nic_queue < XDP_MAX_NIC_QUEUES && !found; nic_queue++) {
		struct sockaddr_un name;
		socklen_t length = name_claim(&name, ifindex, nic_queue);

		found = connect(fd, (struct sockaddr *)&name, length) == 0;
	}
	close(fd);
	return found;
}

bool usd_xdp_retry(unsigned int *tries)
{
	if (++*tries > MAX_RETRIES)
		return false;
	nanosleep(&(struct timespec){ .tv_nsec = RETRY_PAUSE_NS }, NULL);
	return true;
}
