/* SPDX-License-Identifier: BSD-2-Clause */
/* The ntuple rules that lead a port's datagrams to our queue of a multi-queue NIC. */
#ifndef USD_XDP_STEERING_H
#define USD_XDP_STEERING_H

#include <usd.h>

/*
 * Steer @addr, to which the socket @fd is bound, to @nic_queue. First removes the
 * rules that killed processes left for that IP address. Logs nothing on failure.
 */
int usd_xdp_steer(int fd, const struct usd_device_attrs *attrs, struct usd_addr addr,
		  uint32_t nic_queue, uint32_t *location);

/* Call while @fd is still bound, or another process may take the rule for a leftover. */
void usd_xdp_unsteer(int fd, const struct usd_device_attrs *attrs, struct usd_addr addr,
		     uint32_t location);

#endif
