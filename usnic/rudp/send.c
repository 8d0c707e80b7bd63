/* SPDX-License-Identifier: BSD-2-Clause */
/* Which packets leave next: lost ones, then new ones as far as the two windows allow. */
#include <errno.h>

#include "usnic/rudp/internal.h"

#define FULL_DEVICE_RETRY (50 * USEC)

/* So many vain resends to a peer that answers probes suggest a path that drops large packets. */
#define RESENDS_BEFORE_SHRINKING 12
#define RESENDS_WITHOUT_BACKOFF 4
#define ETHERNET_DATAGRAM 1472

static bool start_flight(struct conn *conn)
{
	struct flight *flight = pool_get(&conn->rudp->flights);

	if (!flight)
		return false;
	*flight = (struct flight){ .unsent = conn->first_msg,
				   .wake_at = NEVER,
				   .acked = conn->send_next };
	TAILQ_INIT(&flight->runs);
	conn->flight = flight;
	rudp_congestion_start_round(conn);
	return true;
}

static uint32_t congestion_room(const struct conn *conn)
{
	uint32_t window = conn->window / WINDOW_UNIT;

	return window - MIN(window, conn->flight->in_flight);
}

static uint32_t credit_room(const struct conn *conn)
{
	return seq_before(conn->send_next, conn->send_limit) ? conn->send_limit - conn->send_next :
							       0;
}

static uint32_t effective_window(const struct conn *conn)
{
	return MIN(conn->window / WINDOW_UNIT, conn->send_limit - conn->flight->acked);
}

/* Returns whether to go on sending after rudp_output_run() gave @error. */
static bool survive(struct conn *conn, int error)
{
	if (error == -EAGAIN) {
		conn->flight->wake_at =
			MIN(conn->flight->wake_at, conn->rudp->now + FULL_DEVICE_RETRY);
		rudp_timer_need(conn, conn->flight->wake_at);
		if (conn->probe_at == NEVER)
			rudp_expect_answer(conn);
	}
	return error == -EMSGSIZE;
}

static void note_sent(struct conn *conn, const struct run *run)
{
	struct flight *flight = conn->flight;

	flight->in_flight += run->count;
	flight->most_in_flight = MAX(flight->most_in_flight, flight->in_flight);
	if (!flight->acked_at)
		flight->acked_at = run->time;
	rudp_expect_answer(conn);
}

static void note_oldest_resent(struct conn *conn)
{
	uint32_t resends = ++conn->flight->vain_resends;

	if (resends <= RESENDS_WITHOUT_BACKOFF)
		conn->backoff = 0;
	if (resends % RESENDS_BEFORE_SHRINKING == 0)
		conn->datagram_size = conn->datagram_size > ETHERNET_DATAGRAM ? ETHERNET_DATAGRAM :
										WIRE_MIN_DATAGRAM;
}

/* Returns true once nothing is lost. Lost packets had credit when they first left. */
static bool resend(struct conn *conn)
{
	struct flight *flight = conn->flight;
	struct run *run = TAILQ_FIRST(&flight->runs);

	while (flight->lost) {
		uint32_t room = congestion_room(conn);

		if (!room) {
			flight->round.limited = true;
			return false;
		}
		while (run->state != RUN_LOST)
			run = TAILQ_NEXT(run, entry);
		if (run->count > room)
			rudp_run_split(conn, run, room);

		int ret = rudp_output_run(conn, run, flight->unsent ? WIRE_MORE : 0, WIRE_ACK_SOON);

		if (ret) {
			if (!survive(conn, ret))
				return false;
			continue;
		}
		run->resent = true;
		conn->resent_lately = true;
		flight->lost -= run->count;
		conn->rudp->stats.resends += run->count;
		if (run->seq == flight->acked)
			note_oldest_resent(conn);
		note_sent(conn, run);
	}
	return true;
}

/* How many of @wanted packets may leave now. */
static uint32_t admit(struct conn *conn, uint32_t wanted)
{
	struct flight *flight = conn->flight;
	uint32_t congestion = congestion_room(conn);
	uint32_t credit = credit_room(conn);
	uint32_t room = MIN(congestion, credit);

	if (likely(room >= wanted)) {
		flight->stalled_on_credit = false;
		return wanted;
	}
	if (congestion <= credit) {
		flight->round.limited = true;
	} else if (!flight->stalled_on_credit) {
		flight->stalled_on_credit = true;
		conn->rudp->stats.credit_stalls++;
	}
	/* A trickle of small batches costs more than waiting for the next ACK. */
	return flight->in_flight && room < effective_window(conn) / 4 ? 0 : room;
}

/* Ask for an ACK four times a window, which the peer cannot see. */
static bool should_prompt(const struct conn *conn, uint32_t count, uint64_t waiting)
{
	uint32_t window = effective_window(conn);
	uint64_t room = MIN(congestion_room(conn), credit_room(conn));

	/* No need while all fits, up to an end that asks for one itself. */
	if (conn->last_msg->flags & LINK_CONFIRM &&
	    waiting <= room * (conn->datagram_size - WIRE_HEADER_SIZE))
		return false;
	return conn->flight->unprompted + count >= MIN(window, MAX(window / 4, 2));
}

/* Send the next @bytes of @waiting as @count packets. Returns whether to go on. */
static bool send_new(struct conn *conn, uint32_t count, uint32_t bytes, uint64_t waiting)
{
	struct flight *flight = conn->flight;
	struct run *run = pool_get(&conn->rudp->runs);

	if (unlikely(!run)) {
		/* ACKs will return runs to the pool, if any are due. */
		if (TAILQ_EMPTY(&flight->runs))
			rudp_conn_doom(conn, LINK_BROKEN);
		return false;
	}
	*run = (struct run){
		.msg = flight->unsent,
		.offset = flight->sent_offset,
		.bytes = bytes,
		.seq = conn->send_next,
		.count = (uint16_t)count,
		.packet_bytes = conn->datagram_size - WIRE_HEADER_SIZE,
	};

	bool prompt = should_prompt(conn, count, waiting);
	int ret = rudp_output_run(conn, run, bytes < waiting ? WIRE_MORE : 0,
				  prompt ? WIRE_ACK_SOON : 0);

	if (unlikely(ret)) {
		pool_put(&conn->rudp->runs, run);
		return survive(conn, ret);
	}
	TAILQ_INSERT_TAIL(&flight->runs, run, entry);
	conn->replies |= conn->rudp->prompted == conn;
	conn->send_next += count;
	flight->sent_offset += bytes;
	flight->unsent = bytes < waiting ? rudp_msg_at(flight->unsent, flight->sent_offset) : NULL;
	flight->unprompted = prompt ? 0 : flight->unprompted + count;
	note_sent(conn, run);
	return true;
}

bool rudp_transmit(struct conn *conn, bool whole_batches)
{
	if (unlikely(!conn->first_msg || conn->state != CONN_OPEN))
		return false;
	if (unlikely(conn->peer_closing)) {
		if (conn->probe_at == NEVER)
			rudp_expect_answer(conn);
		return false;
	}
	if (!conn->flight && unlikely(!start_flight(conn))) {
		rudp_conn_doom(conn, LINK_BROKEN);
		return false;
	}

	struct flight *flight = conn->flight;
	uint64_t end = conn->last_msg->cursor + conn->last_msg->length;

	if (unlikely(flight->lost) && !resend(conn))
		return false;
	while (flight->unsent) {
		uint64_t waiting = end - flight->sent_offset;
		uint32_t packet_bytes = conn->datagram_size - WIRE_HEADER_SIZE;
		uint32_t batch = MIN(conn->rudp->config.max_segments,
				     (uint32_t)RUDP_BATCH_BYTES / conn->datagram_size);
		uint32_t batch_bytes = batch * packet_bytes;

		if (whole_batches && waiting < batch_bytes)
			return true;

		uint32_t bytes = (uint32_t)MIN(waiting, batch_bytes);
		uint32_t count = admit(conn, howmany(bytes, packet_bytes));

		if (!count || !send_new(conn, count, MIN(bytes, count * packet_bytes), waiting))
			break;
	}
	return false;
}
