/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns the descriptors of a send queue into frames. */
#include <string.h>

#include "test/model/model.h"

#define VLAN_BYTES 4
#define LENGTH_MASK 0x3fff
#define LOOPBACK 0x0002
#define HEADER_LENGTH_MASK 0x03ff
#define END_OF_PACKET 0x1000
#define WANTS_COMPLETION 0x2000
#define FCOE 0x4000
#define INSERT_TAG 0x8000

enum offload_mode {
	MODE_CHECKSUMS = 0,
	MODE_ONE_CHECKSUM = 2
};

struct descriptor {
	uint64_t address;
	uint16_t length, argument, flags, tag;
};

static bool reject(const struct queue *wq, const char *problem)
{
	violation("bad descriptor: %s in %s", problem, queue_name(wq));
	return false;
}

static bool offload(const struct queue *wq, const struct descriptor *first, uint8_t *frame,
		    size_t length)
{
	size_t argument = first->argument >> 2, start = first->flags & HEADER_LENGTH_MASK;
	unsigned int mode = first->flags >> 10 & 3;

	if (mode == MODE_CHECKSUMS)
		frame_set_checksums(frame, length, argument & 1, argument & 2);
	else if (mode == MODE_ONE_CHECKSUM && start <= length && argument + 2 <= length)
		store_be16(frame + argument, ~frame_sum(frame + start, length - start, 0));
	else
		return reject(wq, "an offload that does not suit a datagram");
	return true;
}

static bool transmit(struct queue *wq, const struct descriptor *pieces, unsigned int count)
{
	uint8_t frame[MAX_FRAME + VLAN_BYTES];
	size_t length = 0;

	memset(frame, 0, ETH_ZLEN);
	for (const struct descriptor *piece = pieces; piece < pieces + count; piece++) {
		if (!piece->length)
			return reject(wq, "a length of zero");
		if (piece->length & ~LENGTH_MASK || piece->flags & FCOE)
			return reject(wq, "reserved bits");
		if (length + piece->length > (size_t)card.link.mtu + ETH_HLEN)
			return reject(wq, "a frame above the MTU");
		if (!dma_read(wq->qp->pd, "a send buffer", piece->address, frame + length,
			      piece->length))
			return false;
		length += piece->length;
	}
	if (!offload(wq, pieces, frame, length))
		return false;
	length = MAX(length, ETH_ZLEN);
	if (pieces->flags & INSERT_TAG) {
		memmove(frame + AT_ETHERTYPE + VLAN_BYTES, frame + AT_ETHERTYPE,
			length - AT_ETHERTYPE);
		store_be16(frame + AT_ETHERTYPE, ETHERTYPE_VLAN);
		store_be16(frame + AT_ETHERTYPE + 2, pieces->tag);
		length += VLAN_BYTES;
	}
	card.statistics.sent++;
	wire_send(frame, length, pieces->argument & LOOPBACK);
	return true;
}

static bool retire(struct queue *wq, const struct descriptor *pieces, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		struct completion entry = { .index = wq->fetch };

		queue_advance(wq, 1);
		if (pieces[i].flags & WANTS_COMPLETION && !completion_write(wq, entry))
			return false;
	}
	return true;
}

static bool send_all(struct queue *wq, unsigned int count)
{
	static struct descriptor posted[MAX_QUEUE_ENTRIES];
	unsigned int completions = 0, first = 0;

	for (unsigned int i = 0; i < count; i++) {
		if (!queue_read(wq, i, &posted[i]))
			return false;
		completions += !!(posted[i].flags & WANTS_COMPLETION);
	}
	if (!(posted[count - 1].flags & END_OF_PACKET))
		return reject(wq, "a doorbell before the end of a frame");
	if (!completion_has_room(wq, completions))
		return false;
	for (unsigned int i = 0; i < count && wq->running && !card.vanished; i++) {
		if (!(posted[i].flags & END_OF_PACKET))
			continue;
		if (!transmit(wq, &posted[first], i + 1 - first))
			return false;
		/* A frame that turned round may have set off a fault. */
		if (wq->running && !card.vanished && !retire(wq, &posted[first], i + 1 - first))
			return false;
		first = i + 1;
		inject_due();
	}
	return true;
}

void send_posted(struct queue *wq)
{
	int count = queue_ready(wq) ? queue_outstanding(wq) : 0;

	if (count > 0 && !send_all(wq, count))
		queue_fail(wq);
	wq->due = 0;
}
