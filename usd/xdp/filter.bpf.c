/* SPDX-License-Identifier: BSD-2-Clause */
/* The XDP program: hand whole datagrams for our ports to their sockets, and pass the rest. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "usd/xdp/maps.h"

#define MORE_FRAGMENTS_OR_OFFSET 0x3fff

struct headers {
	struct ethhdr ethernet;
	struct iphdr ip;
	struct udphdr udp;
} __attribute__((packed, aligned(2)));

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, XDP_MAX_NIC_QUEUES *XDP_MAX_CHANNELS);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(key_size, sizeof(struct xdp_port_key));
	__uint(value_size, sizeof(struct xdp_port_value));
} usnic_ports SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, XDP_MAX_NIC_QUEUES *XDP_MAX_CHANNELS);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} usnic_sockets SEC(".maps");

int usnic_filter_v1(struct xdp_md *packet);

SEC("xdp.frags")
int usnic_filter_v1(struct xdp_md *packet)
{
	/* NOLINTBEGIN(performance-no-int-to-ptr): the kernel gives addresses as integers. */
	const struct headers *headers = (const void *)(long)packet->data;
	const struct headers *end = (const void *)(long)packet->data_end;
	/* NOLINTEND(performance-no-int-to-ptr) */
	const struct xdp_port_value *port;
	struct xdp_port_key key;

	if (headers + 1 > end || headers->ethernet.h_proto != bpf_htons(ETH_P_IP) ||
	    headers->ip.ihl != sizeof(struct iphdr) / 4 || headers->ip.protocol != IPPROTO_UDP ||
	    (headers->ip.frag_off & bpf_htons(MORE_FRAGMENTS_OR_OFFSET)))
		return XDP_PASS;

	key.ipaddr_be = headers->ip.daddr;
	key.port_be = headers->udp.dest;
	key.nic_queue = (__u16)packet->rx_queue_index;
	port = bpf_map_lookup_elem(&usnic_ports, &key);
	if (!port || bpf_xdp_get_buff_len(packet) > port->max_frame)
		return XDP_PASS;

	/* A killed process leaves its ports here, but its sockets vanish: those pass too. */
	return (int)bpf_redirect_map(&usnic_sockets, port->socket, XDP_PASS);
}
