/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "usnic/rudp/internal.h"

bool rudp_timer_reserve(struct rudp *rudp)
{
	if (rudp->by_id.count < rudp->timer_room)
		return true;

	size_t room = rudp->timer_room + rudp->timer_room / 2 + 16;
	struct conn **timers = reallocarray(rudp->timers, room, sizeof(struct conn *));

	if (!timers)
		return false;
	rudp->timers = timers;
	rudp->timer_room = room;
	return true;
}

static void place(struct conn *conn, size_t index)
{
	conn->rudp->timers[index] = conn;
	conn->timer_index = (uint32_t)index;
}

/* Put @conn where it belongs in the heap, starting from the vacant @index. */
static void sift(struct conn *conn, size_t index)
{
	struct conn **timers = conn->rudp->timers;
	size_t count = conn->rudp->timer_count;

	while (index && conn->timer_at < timers[(index - 1) / 2]->timer_at) {
		place(timers[(index - 1) / 2], index);
		index = (index - 1) / 2;
	}
	for (size_t child = 2 * index + 1; child < count; child = 2 * index + 1) {
		if (child + 1 < count && timers[child + 1]->timer_at < timers[child]->timer_at)
			child++;
		if (conn->timer_at <= timers[child]->timer_at)
			break;
		place(timers[child], index);
		index = child;
	}
	place(conn, index);
}

void rudp_timer_advance(struct conn *conn, uint64_t at)
{
	size_t index = conn->timer_at == NEVER ? conn->rudp->timer_count++ : conn->timer_index;

	conn->timer_at = at;
	sift(conn, index);
}

void rudp_timer_cancel(struct conn *conn)
{
	struct rudp *rudp = conn->rudp;

	if (conn->timer_at == NEVER)
		return;
	conn->timer_at = NEVER;

	struct conn *last = rudp->timers[--rudp->timer_count];

	if (last != conn)
		sift(last, conn->timer_index);
}
