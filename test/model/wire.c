/* SPDX-License-Identifier: BSD-2-Clause */
/* The cable: a packet socket on the test host's interface. */
#include <net/if.h>
#include <string.h>

#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>

#include "test/model/model.h"

#define GSO_UDP_SEGMENTS 5 /* VIRTIO_NET_HDR_GSO_UDP_L4, which older headers lack */
#define SOCKET_BUFFER (16 << 20)
#define RECEIVE_BURST 64

static int wire = -1, own_kernel = -1;
static unsigned int interface_index;

static void set_option(int level, int name, int value)
{
	must(setsockopt(wire, level, name, &value, sizeof(value)), "packet socket option");
}

/* Makes a socket take only the packets in which a field has, or does not have, a value. */
static void filter(int sock, uint16_t size, uint32_t field, uint32_t value, bool equal)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_ABS | size, field),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, !equal, equal),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog program = { COUNT_OF(code), code };

	must(setsockopt(sock, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)), "filter");
}

int wire_open(void)
{
	struct sockaddr_ll address = { .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_IP) };

	interface_index = if_nametoindex(INTERFACE);
	address.sll_ifindex = interface_index;
	wire = must(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "packet socket");
	set_option(SOL_PACKET, PACKET_VNET_HDR, 1);
	set_option(SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER);
	set_option(SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER);
	filter(wire, BPF_B, AT_IP(protocol), IPPROTO_UDP, true);
	must(bind(wire, (struct sockaddr *)&address, sizeof(address)), INTERFACE);
	own_kernel = must(socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW), "raw socket");
	return wire;
}

void wire_divert(int sock, bool divert)
{
	if (divert)
		filter(sock, BPF_W, SKF_AD_OFF + SKF_AD_IFINDEX, interface_index, false);
	else
		setsockopt(sock, SOL_SOCKET, SO_DETACH_FILTER, &(int){ 0 }, sizeof(int));
}

/* A veth leaves undone the segmenting and summing that the sender's card would have done. */
static void finish_offloads(const uint8_t *packet, const struct frame_view *view,
			    const struct virtio_net_hdr *offload)
{
	size_t headers = view->udp + sizeof(struct udphdr), done = 0;
	size_t payload = view->end - headers;
	size_t step = offload->gso_type == GSO_UDP_SEGMENTS ? offload->gso_size : payload;
	uint8_t frame[MAX_FRAME];

	if (headers + step > sizeof(frame))
		return;
	do {
		size_t piece = MIN(step, payload - done), length = headers + piece;

		memcpy(frame, packet, headers);
		memcpy(frame + headers, packet + headers + done, piece);
		store_be16(frame + AT_IP(tot_len), length - ETH_HLEN);
		store_be16(frame + AT_UDP(view, len), length - view->udp);
		frame_set_checksums(frame, length, true, true);
		receive_frame(frame, length);
		done += piece;
	} while (done < payload);
}

void wire_receive(void)
{
	static uint8_t packet[ETH_HLEN + IP_MAXPACKET];
	struct virtio_net_hdr offload;
	struct iovec iov[] = { { &offload, sizeof(offload) }, { packet, sizeof(packet) } };
	struct sockaddr_ll from;
	struct msghdr message = {
		.msg_name = &from,
		.msg_namelen = sizeof(from),
		.msg_iov = iov,
		.msg_iovlen = COUNT_OF(iov),
	};

	for (int i = 0; i < RECEIVE_BURST; i++) {
		ssize_t length = recvmsg(wire, &message, 0) - (ssize_t)sizeof(offload);
		struct frame_view view;

		if (length < 0)
			return;
		if (from.sll_pkttype != PACKET_HOST || !frame_parse(packet, length, &view) ||
		    !view.is_udp)
			continue;
		if (offload.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM)
			finish_offloads(packet, &view, &offload);
		else
			receive_frame(packet, length);
	}
}

static void turn_round(uint8_t *frame, size_t length)
{
	struct sockaddr_in self = { .sin_family = AF_INET, .sin_addr = card.link.address };
	struct frame_view view;

	if (!receive_frame(frame, length) && frame_parse(frame, length, &view) &&
	    !memcmp(frame + AT_IP(daddr), &self.sin_addr, sizeof(self.sin_addr)))
		sendto(own_kernel, frame + ETH_HLEN, view.end - ETH_HLEN, MSG_DONTWAIT,
		       (struct sockaddr *)&self, sizeof(self));
}

void wire_send(uint8_t *frame, size_t length, bool loop_back)
{
	struct virtio_net_hdr no_offload = { 0 };
	struct iovec iov[] = { { &no_offload, sizeof(no_offload) }, { frame, length } };
	bool to_self = !memcmp(frame, card.link.mac, ETH_ALEN);

	/* A frame that the interface refuses is lost, as on a congested link. */
	if (loop_back || (to_self && card.options.choice[CHOICE_TURNAROUND]))
		turn_round(frame, length);
	else if (!to_self)
		sendmsg(wire, &(struct msghdr){ .msg_iov = iov, .msg_iovlen = COUNT_OF(iov) }, 0);
}
