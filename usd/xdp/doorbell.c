/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/xdp/doorbell.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "usd/log.h"
#include "usd/xdp/maps.h"
#include "usd/xdp/object.h"

#define RINGS_SIZE (XDP_UDP_PORTS * sizeof(uint64_t))

int usd_xdp_doorbells_open(struct xdp_doorbells *doorbells)
{
	const char *name = XDP_DOORBELLS_MAP;
	int map_fd;
	int program_fd = usd_xdp_object_load(XDP_OBJECT_DOORBELL, &name, &map_fd, 1);
	int ret = 0;
	void *rings;

	if (program_fd < 0)
		return program_fd;
	rings = mmap(NULL, RINGS_SIZE, PROT_READ, MAP_SHARED, map_fd, 0);
	if (rings == MAP_FAILED) {
		ret = usd_fail(-errno, "xdp: cannot map the arrival counters");
		close(program_fd);
	} else {
		madvise(rings, RINGS_SIZE, MADV_DONTFORK);
		*doorbells = (struct xdp_doorbells){ .program_fd = program_fd, .rings = rings };
	}
	close(map_fd);
	return ret;
}

void usd_xdp_doorbells_close(struct xdp_doorbells *doorbells)
{
	munmap((void *)doorbells->rings, RINGS_SIZE);
	close(doorbells->program_fd);
}

int usd_xdp_doorbells_watch(const struct xdp_doorbells *doorbells, int fd)
{
	if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_BPF, &doorbells->program_fd, sizeof(int)))
		return usd_fail(-errno, "xdp: cannot attach the arrival counter to the UDP socket");
	return 0;
}
