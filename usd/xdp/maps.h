/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the BPF programs and the driver agree on. Processes share the filter, so
 * a change to its maps needs a new version in its name.
 */
#ifndef USD_XDP_MAPS_H
#define USD_XDP_MAPS_H

#include <linux/types.h>

#define XDP_FILTER_NAME "usnic_filter_v1"
#define XDP_PORTS_MAP "usnic_ports"
#define XDP_SOCKETS_MAP "usnic_sockets"
#define XDP_DOORBELLS_MAP "usnic_doorbells"

#define XDP_MAX_NIC_QUEUES 256
#define XDP_MAX_CHANNELS 32 /* AF_XDP sockets on one NIC queue */
#define XDP_UDP_PORTS 65536

/* With the queue in the key, only a queue's owner ever writes its entries. */
struct xdp_port_key {
	__u32 ipaddr_be;
	__u16 port_be;
	__u16 nic_queue;
};

struct xdp_port_value {
	__u32 socket;	 /* index in the sockets map */
	__u32 max_frame; /* anything longer is left to the kernel */
};

#endif
