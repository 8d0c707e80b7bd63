/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * This process's queue on an interface, which all its ports there share, from
 * whichever device and thread they were opened.
 */
#ifndef USD_XDP_NIC_H
#define USD_XDP_NIC_H

#include <sys/queue.h>

#include "usd/driver.h"
#include "usd/xdp/pool.h"

struct xdp_nic;

/* One port's share of it. */
struct xdp_port {
	/* Set by the caller. */
	struct usd_queue *queue; /* with device and info.addr */
	int socket_fd;		 /* the kernel socket bound to that address */

	struct xdp_pool *pool;
	struct xdp_channel *channel;
	const _Atomic uint64_t *doorbell; /* counts arrivals at socket_fd */
	uint32_t mtu;
	uint32_t capacity; /* packets of that size that can wait unread */
	bool is_veth;
	bool inherited; /* through fork(): the pointers above lead nowhere */

	struct xdp_nic *nic;
	bool steered;
	uint32_t rule;
	LIST_ENTRY(xdp_port) entry;
};

/*
 * Start taking the port's datagrams out of the kernel's hands. Returns -EUSERS,
 * after a warning, if the NIC has no room for it.
 */
int usd_xdp_port_open(struct xdp_port *port, uint32_t depth);
void usd_xdp_port_close(struct xdp_port *port);

#endif
