/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The XDP program on an interface. Every process that uses it holds the one
 * unpinned link, so the kernel detaches it when the last of them ends.
 */
#ifndef USD_XDP_FILTER_H
#define USD_XDP_FILTER_H

#include <usd.h>

struct xdp_filter {
	int link_fd;
	int ports_fd;
	int sockets_fd;
	uint16_t nic_queue;
};

/* Refuses, as a probe does, an interface that carries someone else's program. */
int usd_xdp_filter_probe(const struct usd_device_attrs *attrs, char reason[USD_REASON_SIZE]);

/*
 * Attach the program or join it, as the owner of @nic_queue. Returns -EUSERS,
 * and logs nothing, if it is attached and joining takes more privilege.
 */
int usd_xdp_filter_open(struct xdp_filter *filter, const struct usd_device_attrs *attrs,
			uint16_t nic_queue);

/* Only closes descriptors, so it is safe after fork(). */
void usd_xdp_filter_close(struct xdp_filter *filter);

/* Send frames of up to @max_frame bytes for @addr to @socket_fd, our queue's @channel'th. */
int usd_xdp_filter_add(const struct xdp_filter *filter, struct usd_addr addr, uint32_t max_frame,
		       uint32_t channel, int socket_fd);
void usd_xdp_filter_remove(const struct xdp_filter *filter, struct usd_addr addr);

#endif
