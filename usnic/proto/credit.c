/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Of the budget, 1/4 can be promised to peers as windows. Once 1/4 holds messages,
 * they are to travel as headers alone; once 7/8 is held or promised, credit stops.
 * That leaves 1/8 for each peer's first credit and the tables.
 */
#include "usnic/proto/credit.h"

#include "usnic/log.h"
#include "usnic/proto/parcel.h"

#define WIDE_WINDOW (32 * KIB) /* for any peer that keeps sending */
#define MAX_WINDOW (2 * MIB)
#define WINDOW_GROWTH 4

static bool is_tight(const struct budget *budget)
{
	return budget->stored >= budget->limit / 4;
}

static bool is_full(const struct budget *budget)
{
	return budget->stored + budget->promised >= budget->limit / 8 * 7;
}

void budget_init(struct budget *budget, size_t limit)
{
	*budget = (struct budget){ .limit = limit };
	LIST_INIT(&budget->peers);
}

static void set_window(struct budget *budget, struct peer *peer, uint32_t window)
{
	budget->wide_peers -= peer->window > FIRST_CREDIT;
	budget->wide_peers += window > FIRST_CREDIT;
	budget->promised = budget->promised - peer->window + window;
	peer->window = window;
}

static void set_starved(struct budget *budget, struct peer *peer, bool starved)
{
	budget->starved_peers = budget->starved_peers - peer->starved + starved;
	peer->starved = starved;
}

void credit_join(struct peer *peer)
{
	peer->granted = peer->window = FIRST_CREDIT;
	LIST_INSERT_HEAD(&peer->ep->rx->budget.peers, peer, sharing);
}

void credit_leave(struct peer *peer)
{
	struct budget *budget = &peer->ep->rx->budget;

	set_window(budget, peer, FIRST_CREDIT);
	set_starved(budget, peer, false);
	LIST_REMOVE(peer, sharing);
	budget_release(budget, 0, NULL);
}

/* Half of a fair share, so that peers who come later find something left. */
static size_t widest_window(const struct budget *budget, const struct peer *peer)
{
	size_t pool = budget->limit / 4;
	size_t share = pool / 2 / (budget->wide_peers + (peer->window == FIRST_CREDIT));
	size_t available = peer->window + (pool - budget->promised);
	size_t most = is_tight(budget) ? MIN(budget->limit / 256, MAX_WINDOW) : MAX_WINDOW;

	return MAX(MIN(MIN(share, available), most), FIRST_CREDIT);
}

/* The largest payload that fits a window of @window bytes. */
static size_t eager_limit(const struct budget *budget, size_t window)
{
	size_t blocks = window / COST_UNIT - 1;

	return is_tight(budget) ? COST_FREE_BYTES : MIN(blocks * COST_BLOCK_BYTES, EAGER_MAX);
}

static void grant(struct budget *budget, struct peer *peer, uint32_t amount, size_t widest)
{
	struct frame frame;

	set_starved(budget, peer, false);
	peer->granted += amount;
	peer->knows_tight = is_tight(budget);
	frame_start(&frame, FRAME_CREDIT, 0);
	frame_add(&frame, amount);
	frame_add(&frame, eager_limit(budget, widest));
	peer_tell(peer, &frame, NULL);
}

static void fill_window(struct budget *budget, struct peer *peer, size_t wanted)
{
	size_t widest = widest_window(budget, peer);

	/* Credit cannot be taken back, so a window shrinks only as it is spent. */
	set_window(budget, peer, (uint32_t)MAX(MIN(wanted, widest), peer->granted));
	grant(budget, peer, peer->window - peer->granted, widest);
}

void credit_top_up(struct peer *peer, uint32_t matched)
{
	struct budget *budget = &peer->ep->rx->budget;

	/* A full budget must not stop a peer whose messages take none of it. */
	if (!is_full(budget))
		fill_window(budget, peer, MAX(peer->window, WIDE_WINDOW));
	else if (matched)
		grant(budget, peer, matched, FIRST_CREDIT);
}

bool credit_wanted(struct peer *peer, const struct frame *frame)
{
	struct budget *budget = &peer->ep->rx->budget;
	uint64_t cost = frame->words[0];

	if (cost > message_cost(EAGER_MAX))
		return false;
	if (!is_full(budget)) {
		fill_window(budget, peer, WINDOW_GROWTH * MAX(MAX(peer->window, cost), 8 * KIB));
	} else {
		/* Its header alone may fit the credit that it has, and match. */
		if (!peer->knows_tight)
			grant(budget, peer, 0, FIRST_CREDIT);
		set_starved(budget, peer, true);
		if (!budget->has_warned)
			log_warn(
				EP_DATA,
				"messages that no receive has matched fill FI_USNIC_UNEXPECTED_LIMIT (%zu bytes): their senders wait until some are received",
				budget->limit);
		budget->has_warned = true;
	}
	peer_push(peer);
	return true;
}

void budget_release(struct budget *budget, uint32_t cost, struct peer *sender)
{
	struct peer *peer;

	budget->stored -= cost;
	/* Or each message that came a moment early would use up its sender's credit for good. */
	if (sender && unlikely(sender->granted < sender->window / 2) &&
	    sender->state == PEER_OPEN) {
		credit_top_up(sender, cost);
		peer_push(sender);
	}
	if (likely(!budget->starved_peers) || is_full(budget))
		return;
	LIST_FOREACH(peer, &budget->peers, sharing) {
		if (peer->starved) {
			credit_top_up(peer, 0);
			peer_push(peer);
		}
	}
}
