/* SPDX-License-Identifier: BSD-2-Clause */
/* Steers frames to receive queues and spreads them over the posted buffers. */
#include <string.h>

#include "test/model/model.h"

#define LENGTH_MASK 0x3fff
#define TYPE_FILTERED 7
#define END_OF_PACKET 0x4000
#define START_OF_PACKET 0x8000
#define PACKET_ERROR 0x4000

enum buffer_kind {
	KIND_START,
	KIND_CONTINUATION
};

enum flag {
	FLAG_UDP_CHECKSUM_GOOD = 0x01,
	FLAG_UDP = 0x02,
	FLAG_IP_CHECKSUM_GOOD = 0x08,
	FLAG_IPV4 = 0x20,
	FLAG_FRAGMENT = 0x40,
	FLAG_FCS_GOOD = 0x80,
};

struct descriptor {
	uint64_t address;
	uint16_t length_and_kind, reserved[3];
};

static unsigned int kind_of(const struct descriptor *buffer)
{
	return buffer->length_and_kind >> 14;
}

static bool fetch(struct queue *rq, unsigned int ahead, struct descriptor *buffer)
{
	if (!queue_read(rq, ahead, buffer))
		return false;
	if (kind_of(buffer) <= KIND_CONTINUATION && !buffer->reserved[0] && !buffer->reserved[1] &&
	    !buffer->reserved[2])
		return true;
	violation("bad descriptor: reserved bits in %s", queue_name(rq));
	return false;
}

static bool fill(struct queue *rq, const struct descriptor *buffer, const uint8_t *data,
		 size_t length)
{
	if (length)
		return dma_write(rq->qp->pd, "a receive buffer", buffer->address, data, length);
	violation("bad descriptor: a length of zero in %s", queue_name(rq));
	return false;
}

/* The first of the posted buffers is @buffer, and starts a frame. */
static bool scatter(struct queue *rq, struct descriptor buffer, unsigned int posted,
		    const uint8_t *frame, size_t length, uint8_t flags)
{
	for (size_t done = 0;; posted--) {
		size_t piece = MIN(buffer.length_and_kind & LENGTH_MASK, (int)(length - done));
		struct completion entry = {
			.index = rq->fetch | (done ? 0 : START_OF_PACKET),
			.bytes = piece,
			.type = TYPE_FILTERED,
		};

		if (!fill(rq, &buffer, frame + done, piece))
			return false;
		done += piece;
		if (done < length && posted > 1 && !fetch(rq, 1, &buffer))
			return false;
		if (done == length) {
			entry.index |= END_OF_PACKET;
			entry.flags = flags;
			random_fill(&entry.rss_hash, sizeof(entry.rss_hash));
		} else if (posted == 1 || kind_of(&buffer) != KIND_CONTINUATION) {
			entry.index |= END_OF_PACKET;
			entry.bytes = PACKET_ERROR;
		}
		queue_advance(rq, 1);
		rq->due--;
		if (!completion_write(rq, entry))
			return false;
		if (entry.index & END_OF_PACKET)
			return true;
	}
}

static bool deliver(struct queue *rq, const uint8_t *frame, size_t length, uint8_t flags)
{
	int posted = queue_outstanding(rq);

	for (; posted > 0; posted--) {
		struct descriptor buffer;

		if (!fetch(rq, 0, &buffer))
			return false;
		if (kind_of(&buffer) == KIND_START) {
			card.statistics.received++;
			return completion_has_room(rq, posted) &&
			       scatter(rq, buffer, posted, frame, length, flags);
		}
		queue_advance(rq, 1); /* left over from the frame before */
	}
	card.statistics.no_buffer++;
	return true;
}

static uint8_t judge(const uint8_t *frame, const struct frame_view *view)
{
	uint8_t flags = FLAG_FCS_GOOD | FLAG_IPV4 | FLAG_UDP;
	bool udp_good;

	if (view->fragment)
		udp_good = card.options.choice[CHOICE_FRAGMENT_CHECKSUM_GOOD];
	else if (!load_be16(frame + AT_UDP(view, check)))
		udp_good = card.options.choice[CHOICE_ZERO_CHECKSUM_GOOD];
	else
		udp_good = frame_udp_sum(frame, view) == UINT16_MAX;
	if (frame_ip_sum(frame, view) == UINT16_MAX)
		flags |= FLAG_IP_CHECKSUM_GOOD;
	return flags | (udp_good ? FLAG_UDP_CHECKSUM_GOOD : 0) |
	       (view->fragment ? FLAG_FRAGMENT : 0);
}

static bool take(unsigned int *count)
{
	if (!*count)
		return false;
	--*count;
	return true;
}

static void arrive(struct queue *rq, uint8_t *frame, size_t length, const struct frame_view *view)
{
	bool bad_fcs = take(&card.faults.bad_fcs);
	uint8_t padded[ETH_ZLEN];

	if (bad_fcs || take(&card.faults.corrupt))
		frame[view->end - 1] ^= 1U << random_below(8);
	if (length < ETH_ZLEN) { /* a veth does not pad */
		random_fill(padded, sizeof(padded));
		frame = memcpy(padded, frame, length);
		length = ETH_ZLEN;
	}
	if (!deliver(rq, frame, length, judge(frame, view) & ~(bad_fcs ? FLAG_FCS_GOOD : 0)))
		queue_fail(rq);
}

bool receive_frame(uint8_t *frame, size_t length)
{
	struct frame_view view;
	struct qp *qp;

	if (!frame_parse(frame, length, &view) || !view.is_udp)
		return false;
	LIST_FOREACH(qp, &card.qps, entry)
		if (qp->socket >= 0 &&
		    !memcmp(frame + AT_IP(daddr), &qp->address.sin_addr, sizeof(in_addr_t)) &&
		    !memcmp(frame + AT_UDP(&view, dest), &qp->address.sin_port, sizeof(in_port_t)))
			break;
	if (!qp)
		return false;
	if (length <= (size_t)card.link.mtu + ETH_HLEN && queue_ready(&qp->queues[RECEIVE]) &&
	    !take(&card.faults.drop))
		arrive(&qp->queues[RECEIVE], frame, length, &view);
	inject_due();
	return true;
}
