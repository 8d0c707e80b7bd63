/* SPDX-License-Identifier: BSD-2-Clause */
/* IPv4 and UDP headers and their checksums. */
#include "test/model/model.h"

uint16_t load_be16(const uint8_t *at)
{
	return at[0] << 8 | at[1];
}

void store_be16(uint8_t *at, uint16_t value)
{
	at[0] = value >> 8;
	at[1] = value;
}

bool frame_parse(const uint8_t *frame, size_t length, struct frame_view *view)
{
	uint16_t fragment;

	if (length < ETH_HLEN + sizeof(struct iphdr) ||
	    load_be16(frame + AT_ETHERTYPE) != ETHERTYPE_IP || frame[ETH_HLEN] >> 4 != IPVERSION)
		return false;
	fragment = load_be16(frame + AT_IP(frag_off));
	view->udp = ETH_HLEN + (frame[ETH_HLEN] & 0xf) * 4;
	view->end = ETH_HLEN + load_be16(frame + AT_IP(tot_len));
	view->fragment = fragment & (IP_MF | IP_OFFMASK);
	view->is_udp = frame[AT_IP(protocol)] == IPPROTO_UDP && !(fragment & IP_OFFMASK) &&
		       view->udp + sizeof(struct udphdr) <= view->end;
	return view->udp >= ETH_HLEN + sizeof(struct iphdr) && view->udp <= view->end &&
	       view->end <= length;
}

uint16_t frame_sum(const uint8_t *data, size_t length, uint32_t sum)
{
	for (size_t i = 0; i + 1 < length; i += 2)
		sum += load_be16(data + i);
	if (length % 2)
		sum += data[length - 1] << 8;
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return sum;
}

uint16_t frame_ip_sum(const uint8_t *frame, const struct frame_view *view)
{
	return frame_sum(frame + ETH_HLEN, view->udp - ETH_HLEN, 0);
}

uint16_t frame_udp_sum(const uint8_t *frame, const struct frame_view *view)
{
	size_t length = view->end - view->udp;
	uint16_t pseudo_header =
		frame_sum(frame + AT_IP(saddr), 2 * sizeof(in_addr_t), IPPROTO_UDP + length);

	return frame_sum(frame + view->udp, length, pseudo_header);
}

void frame_set_checksums(uint8_t *frame, size_t length, bool ip, bool udp)
{
	struct frame_view view;

	if (!frame_parse(frame, length, &view))
		return;
	if (ip) {
		store_be16(frame + AT_IP(check), 0);
		store_be16(frame + AT_IP(check), ~frame_ip_sum(frame, &view));
	}
	if (udp && view.is_udp && !view.fragment) {
		uint16_t checksum;

		store_be16(frame + AT_UDP(&view, check), 0);
		checksum = ~frame_udp_sum(frame, &view);
		store_be16(frame + AT_UDP(&view, check), checksum ? checksum : UINT16_MAX);
	}
}
