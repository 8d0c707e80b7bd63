/* SPDX-License-Identifier: BSD-2-Clause */
/* A socket filter that drops nothing, and counts each port's arrivals in shared memory. */
#include <linux/bpf.h>
#include <linux/udp.h>

#include <bpf/bpf_helpers.h>

#include "usd/xdp/maps.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, XDP_UDP_PORTS);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u64));
} usnic_doorbells SEC(".maps");

int usnic_doorbell(struct __sk_buff *packet);

SEC("socket")
int usnic_doorbell(struct __sk_buff *packet)
{
	struct udphdr udp;

	if (bpf_skb_load_bytes(packet, 0, &udp, sizeof(udp)) == 0) {
		__u32 port_be = udp.dest;
		__u64 *rings = bpf_map_lookup_elem(&usnic_doorbells, &port_be);

		if (rings)
			__sync_fetch_and_add(rings, 1);
	}
	return (int)packet->len;
}
