/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The congestion window. Each lost packet takes one packet off it and each
 * delivered one adds a small fraction, so it shrinks only while the share lost
 * exceeds that fraction. Stray loss costs nothing; a full queue settles at a few
 * percent however many senders fill it. A standing queue shrinks it without loss.
 */
#include "usnic/rudp/internal.h"

#define FIRST_WINDOW 10
#define LEAST_WINDOW 2

/* A round trip this far above the least means that packets queue somewhere. */
#define SOME_QUEUE (250 * USEC)
#define LONG_QUEUE MSEC
/* Delay alone goes no lower, or senders that see it would starve beside those that do not. */
#define LEAST_WINDOW_FOR_DELAY 32

/* A loss adds this to the score and a delivery takes 1 off: it climbs above 1 loss in 16. */
#define LOSS_WEIGHT 16
#define SUSTAINED_LOSS (3 * LOSS_WEIGHT)

void rudp_congestion_init(struct conn *conn)
{
	conn->window = FIRST_WINDOW * WINDOW_UNIT;
	conn->peak_window = FIRST_WINDOW;
	conn->least_rtt = UINT32_MAX;
	conn->slow_start = true;
}

void rudp_congestion_start_round(struct conn *conn)
{
	conn->flight->round = (struct round){
		.last_serial = conn->serial + 1,
		.least_window = MAX(conn->window / 4, LEAST_WINDOW * WINDOW_UNIT),
		.least_rtt = NEVER,
	};
}

void rudp_congestion_rtt(struct conn *conn, uint64_t rtt)
{
	struct round *round = &conn->flight->round;
	/* One sample may span an outage or a descheduled peer; it must not slow later probes. */
	uint64_t believable = conn->smooth_rtt ? 4ULL * conn->smooth_rtt + 100 * USEC : 10 * MSEC;
	uint32_t sample = (uint32_t)MAX(MIN(MIN(rtt, believable), SEC), 1);

	round->least_rtt = MIN(round->least_rtt, rtt);
	conn->least_rtt = (uint32_t)MIN(conn->least_rtt, rtt);
	if (!conn->smooth_rtt) {
		conn->smooth_rtt = sample;
		conn->rtt_variation = sample / 2;
		return;
	}

	uint32_t error = MAX(sample, conn->smooth_rtt) - MIN(sample, conn->smooth_rtt);

	conn->rtt_variation = conn->rtt_variation - conn->rtt_variation / 4 + error / 4;
	conn->smooth_rtt = conn->smooth_rtt - conn->smooth_rtt / 8 + sample / 8;
}

static bool has_some_queue(const struct conn *conn)
{
	return conn->smooth_rtt >= conn->least_rtt + SOME_QUEUE;
}

/* What one delivered packet adds to the window, which is also the share of loss tolerated. */
static uint32_t gain(const struct conn *conn)
{
	if (conn->slow_start)
		return has_some_queue(conn) ? WINDOW_UNIT / 4 : WINDOW_UNIT;
	if (!has_some_queue(conn))
		return WINDOW_UNIT / 38;
	/* Small windows gain faster, which evens out the senders that share a queue. */
	return MIN(WINDOW_UNIT / 64 + WINDOW_UNIT / 2 * WINDOW_UNIT / conn->window,
		   WINDOW_UNIT / 44);
}

/*
 * A descheduled host delays packets too, and a smaller window would only make that
 * worse. It shows as a pause in the ACKs, whereas a queue drains steadily.
 */
static bool has_long_queue(const struct conn *conn)
{
	const struct flight *flight = conn->flight;
	uint64_t pause = MAX(flight->round.longest_pause, flight->previous_round.longest_pause);

	return flight->round.least_rtt != NEVER &&
	       flight->round.least_rtt > conn->least_rtt + pause + LONG_QUEUE;
}

static void end_round(struct conn *conn)
{
	struct flight *flight = conn->flight;
	uint32_t least = LEAST_WINDOW_FOR_DELAY * WINDOW_UNIT;

	if (has_long_queue(conn)) {
		conn->slow_start = false;
		if (conn->window > least)
			conn->window = MAX(conn->window - conn->window / 8, least);
		else /* The queue is not ours, or the path has grown longer. */
			conn->least_rtt += LONG_QUEUE / 8;
	}
	flight->previous_round = flight->round;
	rudp_congestion_start_round(conn);
}

void rudp_congestion_acked(struct conn *conn, uint32_t count, uint32_t serial)
{
	struct flight *flight = conn->flight;
	uint64_t now = conn->rudp->now;
	bool limited = flight->round.limited || flight->previous_round.limited;
	/* A window that is not used earns nothing new, but does make up for stray losses. */
	uint32_t ceiling = (limited ? WIRE_MAX_WINDOW : conn->peak_window) * WINDOW_UNIT;

	if (conn->window < ceiling) {
		conn->window = MIN(conn->window + count * gain(conn), ceiling);
		conn->peak_window = (uint16_t)MAX(conn->peak_window, conn->window / WINDOW_UNIT);
	}
	conn->loss_score = (uint8_t)(conn->loss_score - MIN(conn->loss_score, count));
	flight->round.longest_pause = MAX(flight->round.longest_pause, now - flight->acked_at);
	flight->acked_at = now;
	if (!seq_before(serial, flight->round.last_serial))
		end_round(conn);
}

void rudp_congestion_lost(struct conn *conn, uint32_t count)
{
	struct flight *flight = conn->flight;
	uint32_t spare = conn->window - MIN(conn->window, flight->round.least_window);

	conn->window -= MIN(count * WINDOW_UNIT, spare);
	conn->loss_score = (uint8_t)MIN(conn->loss_score + count * LOSS_WEIGHT, UINT8_MAX);
	if (has_some_queue(conn))
		conn->slow_start = false;
	if (conn->loss_score > SUSTAINED_LOSS) {
		/* Taking packets off a window far above what is in use would change nothing. */
		uint32_t in_use = MAX(flight->most_in_flight, FIRST_WINDOW);

		conn->window = MIN(conn->window, in_use * WINDOW_UNIT);
		conn->slow_start = false;
	}
}
