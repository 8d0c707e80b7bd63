/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Probing for answers that do not come. Silence counts only while we probe, so a
 * process that was itself stopped condemns nobody when it resumes.
 */
#include "usnic/rudp/internal.h"

#define SILENCE_UNIT (16 * USEC)
#define FIRST_PROBE_INTERVAL MSEC /* until the round trip is known */
#define LONGEST_PROBE_INTERVAL (200 * MSEC)
#define PROBES_IN_TIMEOUT 32
#define MAX_BACKOFF 20

/* A run this long after the last one may have an answer waiting behind it. */
#define ABSENCE (25 * USEC)
#define DEFERRAL (5 * USEC)

/* Past this, answers to probes no longer excuse a peer that acknowledges nothing. */
#define MAX_VAIN_RESENDS 64

#define SWEEPS_IN_TIMEOUT 16
#define SWEEP_SLICE 128

static uint64_t longest_interval(const struct rudp *rudp)
{
	uint64_t interval = rudp->config.peer_timeout / PROBES_IN_TIMEOUT;

	return MIN(MAX(interval, RUDP_ACK_DELAY), LONGEST_PROBE_INTERVAL);
}

static uint64_t probe_interval(const struct conn *conn)
{
	uint64_t interval = conn->smooth_rtt ?
				    conn->smooth_rtt + 4ULL * conn->rtt_variation + RUDP_ACK_DELAY :
				    FIRST_PROBE_INTERVAL;

	return MIN(interval << conn->backoff, longest_interval(conn->rudp));
}

static void set_probe(struct conn *conn, uint64_t after)
{
	conn->probe_at = conn->rudp->now + after;
	rudp_timer_need(conn, conn->probe_at);
}

void rudp_expect_answer(struct conn *conn)
{
	if (conn->backoff && conn->probe_at != NEVER)
		return;
	conn->probe_deferred = false;
	set_probe(conn, probe_interval(conn));
}

void rudp_note_progress(struct conn *conn)
{
	conn->silence = 0;
	conn->backoff = 0;
	conn->probe_at = NEVER;
	if (conn->flight)
		rudp_expect_answer(conn);
}

void rudp_note_heard(struct conn *conn)
{
	conn->heard = true;
	if (unlikely(conn->closing))
		return;
	if (!conn->first_msg)
		rudp_note_progress(conn);
	else if (!conn->flight || conn->flight->vain_resends < MAX_VAIN_RESENDS)
		conn->silence = 0;
}

static void add_silence(struct conn *conn, uint64_t time)
{
	conn->silence = (uint32_t)MIN(conn->silence + time / SILENCE_UNIT, UINT32_MAX);
}

static void send_probe(struct conn *conn)
{
	if (conn->state == CONN_OPEN)
		rudp_output_ping(conn);
	else if (conn->state == CONN_CLOSE_SENT)
		rudp_output_close(conn, false);
	else
		rudp_handshake_send(conn);
}

void rudp_probe(struct conn *conn)
{
	struct rudp *rudp = conn->rudp;

	add_silence(conn, MIN(rudp->now - conn->probe_at, longest_interval(rudp)));
	if (!conn->probe_deferred && rudp->now - rudp->last_run > ABSENCE) {
		conn->probe_deferred = true;
		set_probe(conn, DEFERRAL);
		return;
	}
	conn->probe_deferred = false;
	add_silence(conn, probe_interval(conn));
	if (conn->silence * SILENCE_UNIT >= rudp->config.peer_timeout ||
	    conn->silence == UINT32_MAX) {
		conn->probe_at = NEVER;
		rudp_conn_doom(conn, LINK_TIMED_OUT);
		return;
	}
	rudp->stats.timeouts++;
	send_probe(conn);
	conn->backoff = MIN(conn->backoff + 1, MAX_BACKOFF);
	set_probe(conn, probe_interval(conn));
}

/* Visit a slice of the connections, and probe the idle ones that something is awaited from. */
void rudp_sweep(struct rudp *rudp)
{
	uint64_t period = MIN(MAX(rudp->config.peer_timeout / SWEEPS_IN_TIMEOUT, MSEC), SEC);
	size_t slices = howmany(rudp->by_id.count, SWEEP_SLICE);

	/* A pass keeps its pace, or it would slow down with every dead peer that it finds. */
	rudp->sweep_slices = rudp->sweep_next ? MAX(rudp->sweep_slices, slices) : slices;
	rudp->sweep_at = slices ? rudp->now + period / rudp->sweep_slices : NEVER;
	if (!rudp->sweep_next)
		rudp->sweep_next = table_next(&rudp->by_id, NULL);
	for (int i = 0; i < SWEEP_SLICE && rudp->sweep_next; i++) {
		struct conn *conn = container_of(rudp->sweep_next, struct conn, by_id);

		rudp->sweep_next = table_next(&rudp->by_id, rudp->sweep_next);
		if (conn->link.awaited && !conn->heard && conn->probe_at == NEVER &&
		    !conn->doomed) {
			add_silence(conn, period);
			send_probe(conn);
			rudp_expect_answer(conn);
		}
		conn->heard = false;
	}
}
