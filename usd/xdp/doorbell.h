/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells without a system call that a kernel socket has had an arrival. A bell
 * rings just before the datagram can be read, and also for one that the socket
 * then drops. ICMP errors do not ring it.
 */
#ifndef USD_XDP_DOORBELL_H
#define USD_XDP_DOORBELL_H

#include <stdatomic.h>
#include <stdint.h>

struct xdp_doorbells {
	int program_fd;
	const _Atomic uint64_t *rings; /* a count for each port_be; not inherited by fork() */
};

int usd_xdp_doorbells_open(struct xdp_doorbells *doorbells);
void usd_xdp_doorbells_close(struct xdp_doorbells *doorbells);

/* Make arrivals at the UDP socket @fd count in doorbells->rings. */
int usd_xdp_doorbells_watch(const struct xdp_doorbells *doorbells, int fd);

#endif
