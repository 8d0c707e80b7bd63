/* SPDX-License-Identifier: BSD-2-Clause */
/* Data packets become a stream here: in order, and each once. */
#include "usnic/rudp/internal.h"

/* The packet that is due may pass the limit, so that every connection can move on. */
static struct held *new_held(struct conn *conn, uint32_t seq)
{
	struct rudp *rudp = conn->rudp;
	struct held *held = NULL;

	if (!conn->backlog) {
		conn->backlog = pool_get(&rudp->backlogs);
		if (conn->backlog)
			*conn->backlog = (struct backlog){ 0 };
	}
	if (conn->backlog && (rudp->held_count < rudp->held_limit || seq == conn->receive_next))
		held = pool_get(&rudp->helds);
	if (!held) {
		rudp->stats.dropped_no_room++;
		return NULL;
	}
	rudp->held_count++;
	*held = (struct held){ .seq = seq };
	return held;
}

static void free_held(struct rudp *rudp, struct held *held)
{
	rudp->held_count--;
	pool_put(&rudp->helds, held);
}

static void drop_partial(struct conn *conn)
{
	if (conn->backlog->partial)
		free_held(conn->rudp, conn->backlog->partial);
	conn->backlog->partial = NULL;
}

static struct held *take_first(struct backlog *backlog)
{
	struct held *first = backlog->ranges;
	struct held *second = first->next;

	if (second) {
		second->next_range = first->next_range;
		second->last = first->last;
		second->count = first->count - 1;
	}
	backlog->ranges = second ? second : first->next_range;
	backlog->count--;
	return first;
}

void rudp_backlog_free(struct conn *conn)
{
	if (!conn->backlog)
		return;
	while (conn->backlog->ranges)
		free_held(conn->rudp, take_first(conn->backlog));
	drop_partial(conn);
	pool_put(&conn->rudp->backlogs, conn->backlog);
	conn->backlog = NULL;
}

static void ack_soon(struct conn *conn)
{
	conn->ack_at = MIN(conn->ack_at, conn->rudp->now);
}

static void note_duplicate(struct conn *conn)
{
	conn->rudp->stats.duplicates++;
	conn->saw_duplicate = true;
	ack_soon(conn);
}

static void join_ranges(struct held *range, struct held *following)
{
	range->last->next = following;
	range->last = following->last;
	range->count += following->count;
	range->next_range = following->next_range;
}

static void hold(struct conn *conn, uint32_t seq, const uint8_t *bytes, size_t length)
{
	struct held *before = NULL;
	struct held *after = conn->backlog ? conn->backlog->ranges : NULL;

	for (; after && !seq_before(seq, after->seq); after = after->next_range)
		before = after;
	if (before && seq - before->seq < before->count) {
		note_duplicate(conn);
		return;
	}

	struct held *held = new_held(conn, seq);

	if (!held)
		return;
	memcpy(held->bytes, bytes, length);
	held->length = (uint16_t)length;
	held->count = 1;
	held->last = held;
	held->next_range = after;
	conn->backlog->count++;
	*(before ? &before->next_range : &conn->backlog->ranges) = held;
	if (after && after->seq == seq + 1)
		join_ranges(held, after);
	if (before && before->seq + before->count == seq)
		join_ranges(before, held);
	else if (!after)
		conn->report_now = true; /* a new gap */
}

static void deliver(struct conn *conn, const uint8_t *bytes, size_t length)
{
	conn->receive_next++;
	conn->rudp->config.upcalls->receive(&conn->link, bytes, length);
	/* Bytes that made the message layer abort were not taken, so the CLOSE must not cover them.
	 */
	if (unlikely(conn->doomed))
		conn->receive_next--;
}

static void deliver_held(struct conn *conn)
{
	struct backlog *backlog = conn->backlog;

	while (backlog->ranges && backlog->ranges->seq == conn->receive_next && !conn->closing) {
		struct held *held = take_first(backlog);

		deliver(conn, held->bytes, held->length);
		free_held(conn->rudp, held);
		ack_soon(conn);
	}
}

static void take_packet(struct conn *conn, uint32_t seq, const uint8_t *bytes, size_t length)
{
	if (seq != conn->receive_next) {
		hold(conn, seq, bytes, length);
		return;
	}
	deliver(conn, bytes, length);
	if (conn->backlog)
		deliver_held(conn);
}

/* Fragments are rare, so one packet at a time is put together: by preference the one due. */
static struct held *find_partial(struct conn *conn, uint32_t seq, uint16_t total)
{
	struct held *partial = conn->backlog ? conn->backlog->partial : NULL;

	if (partial && partial->seq == seq && partial->length == total)
		return partial;
	if (partial && partial->seq == conn->receive_next) {
		conn->rudp->stats.dropped_no_room++;
		return NULL;
	}
	if (partial)
		drop_partial(conn);
	partial = new_held(conn, seq);
	if (partial) {
		partial->length = total;
		conn->backlog->partial = partial;
		memset(conn->backlog->partial_units, 0, sizeof(conn->backlog->partial_units));
	}
	return partial;
}

static void take_fragment(struct conn *conn, const struct wire_header *header,
			  const uint8_t *packet)
{
	uint32_t offset = wire_get16(packet + WIRE_HEADER_SIZE);
	uint32_t total = wire_get16(packet + WIRE_HEADER_SIZE + 2);
	uint32_t length = header->length - WIRE_FRAGMENT_HEADER_SIZE;

	if (WIRE_HEADER_SIZE + total > conn->rudp->config.max_payload) {
		conn->rudp->stats.dropped_malformed++;
		return;
	}

	struct held *partial = find_partial(conn, header->seq, (uint16_t)total);

	if (!partial)
		return;
	memcpy(partial->bytes + offset, packet + WIRE_FRAGMENT_HEADER_SIZE, length);
	for (uint32_t at = offset; at < offset + length; at += WIRE_FRAGMENT_UNIT) {
		partial->count += isclr(conn->backlog->partial_units, at / WIRE_FRAGMENT_UNIT);
		setbit(conn->backlog->partial_units, at / WIRE_FRAGMENT_UNIT);
	}
	if (partial->count == howmany(total, WIRE_FRAGMENT_UNIT)) {
		conn->backlog->partial = NULL;
		take_packet(conn, partial->seq, partial->bytes, total);
		free_held(conn->rudp, partial);
	}
}

static void receive_unusual(struct conn *conn, const struct wire_header *header,
			    const uint8_t *packet)
{
	if (conn->closing) {
		/* Not acknowledged, for it is not delivered; the ACK says that we are closing. */
		conn->rudp->stats.dropped_stale++;
		ack_soon(conn);
	} else if (seq_before(header->seq, conn->receive_next)) {
		note_duplicate(conn);
	} else if (header->seq - conn->receive_next >= WIRE_MAX_WINDOW) {
		conn->rudp->stats.dropped_no_room++;
	} else if (header->type == WIRE_FRAGMENT) {
		take_fragment(conn, header, packet);
	} else {
		take_packet(conn, header->seq, packet + WIRE_HEADER_SIZE,
			    header->length - WIRE_HEADER_SIZE);
	}

	struct backlog *backlog = conn->backlog;

	if (backlog && backlog->partial && seq_before(backlog->partial->seq, conn->receive_next))
		drop_partial(conn);
	if (backlog && !backlog->ranges && !backlog->partial)
		rudp_backlog_free(conn);
}

void rudp_receive(struct conn *conn, const struct wire_header *header, const uint8_t *packet)
{
	if (likely(header->seq == conn->receive_next && header->type == WIRE_DATA &&
		   !conn->backlog && !conn->closing))
		deliver(conn, packet + WIRE_HEADER_SIZE, header->length - WIRE_HEADER_SIZE);
	else
		receive_unusual(conn, header, packet);
}

void rudp_schedule_ack(struct conn *conn, uint8_t flags)
{
	uint64_t now = conn->rudp->now;
	bool more = flags & WIRE_MORE;

	if (rudp_credit_used(conn, more))
		conn->report_now = true;
	/* While more keeps coming, the use of credit paces the ACKs and the delay starts anew. */
	if (flags & WIRE_ACK_SOON) {
		/* An application that does not reply may be about to compute, while the sender
		 * waits. */
		conn->report_now |= !conn->replies;
		conn->rudp->prompted = conn;
		ack_soon(conn);
	} else if (conn->ack_at == NEVER || (more && conn->ack_at > now)) {
		conn->ack_at = now + RUDP_ACK_DELAY;
	}
	rudp_timer_need(conn, conn->ack_at);
}
