/* SPDX-License-Identifier: BSD-2-Clause */
/* The frames that the fast path will not take: damaged, cut short, or merely unusual. */
#include <errno.h>

#include "usd/vic/queue.h"

static size_t gather(uint8_t *to, const struct iovec *pieces, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; length += pieces[i++].iov_len)
		memcpy(to + length, pieces[i].iov_base, pieces[i].iov_len);
	return length;
}

static void describe(struct usd_arrival *arrival, struct usd_addr from, uint32_t length,
		     size_t room)
{
	arrival->from = from;
	arrival->length = length;
	arrival->error = length > room ? EMSGSIZE : 0;
	arrival->room = (uint32_t)room;
}

void vic_place_payload(const struct iovec *pieces, size_t count, const struct usd_rx *datagram,
		       struct usd_arrival *arrival)
{
	size_t room = 0, skip = USD_FRAME_HEADERS;

	for (size_t i = 0; i < count; room += pieces[i++].iov_len - skip, skip = 0)
		if (room < datagram->length)
			memcpy((char *)pieces[i].iov_base + skip,
			       (const char *)datagram->data + room,
			       MIN(pieces[i].iov_len - skip, datagram->length - room));
	describe(arrival, datagram->from, datagram->length, room);
}

/* Only the headers of a frame that was cut can be checked. */
static enum usd_frame_verdict parse_cut(uint8_t *bytes, size_t kept, struct usd_frame *frame)
{
	const struct iovec whole = { bytes, VIC_MAX_BUFFER };
	enum usd_frame_verdict verdict = usd_frame_parse(&whole, 1, USD_FRAME_VERIFIED, frame);

	if (verdict != USD_FRAME_GOOD)
		return verdict;
	if (frame->payload_offset != USD_FRAME_HEADERS)
		return USD_FRAME_MALFORMED;
	if (USD_FRAME_HEADERS + frame->payload_length > kept)
		return USD_FRAME_GOOD;
	/* The datagram fits, so what was lost can only be padding. */
	return kept < VIC_MIN_FRAME ? usd_frame_parse(&whole, 1, 0, frame) : USD_FRAME_MALFORMED;
}

static enum usd_frame_verdict parse(uint8_t *bytes, size_t capacity, size_t length,
				    struct vic_completion done, struct usd_frame *frame)
{
	if (vic_done_is_truncated(done))
		return parse_cut(bytes, capacity, frame);
	if (!(done.status & VIC_DONE_FCS_GOOD) || (done.status & VIC_DONE_PACKET_ERROR))
		return USD_FRAME_BAD_CHECKSUM;
	if (length > capacity)
		return USD_FRAME_MALFORMED;
	/* A card may not vouch for a UDP checksum of 0, which is legal. */
	return usd_frame_parse(&(struct iovec){ bytes, length }, 1,
			       vic_done_is_verified(done) ? USD_FRAME_VERIFIED : 0, frame);
}

bool vic_judge_frame(struct vic_queue *queue, struct vic_completion done,
		     const struct iovec *pieces, size_t count, size_t length,
		     struct usd_arrival *arrival)
{
	uint8_t *bytes = queue->rx.scratch;
	size_t capacity = gather(bytes, pieces, count);
	struct usd_frame frame;
	enum usd_frame_verdict verdict = parse(bytes, capacity, length, done, &frame);

	if (verdict == USD_FRAME_BAD_CHECKSUM) {
		queue->stats.rx_bad_checksum++;
		return false;
	}
	if (verdict != USD_FRAME_GOOD || !usd_addr_equal(frame.to, queue->base.info.addr)) {
		queue->stats.rx_malformed++;
		return false;
	}
	if (frame.payload_offset == USD_FRAME_HEADERS) {
		describe(arrival, frame.from, frame.payload_length, capacity - USD_FRAME_HEADERS);
	} else { /* IP options have pushed the payload back */
		const struct usd_rx datagram = { .data = bytes + frame.payload_offset,
						 .length = frame.payload_length,
						 .from = frame.from };

		vic_place_payload(pieces, count, &datagram, arrival);
	}
	queue->stats.rx_datagrams++;
	return true;
}
