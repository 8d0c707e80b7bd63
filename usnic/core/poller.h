/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Polls the engines under one guard, and puts threads to sleep on them. A domain
 * has a poller, and so has an EQ. Calls need that guard.
 */
#ifndef USNIC_CORE_POLLER_H
#define USNIC_CORE_POLLER_H

#include "usnic/core/engine.h"
#include "usnic/core/guard.h"
#include "usnic/core/waker.h"
#include "usnic/core/watchdog.h"

/* Every so many polls also visit the reliable engines that the application neglects. */
#define POLLER_SWEEP_INTERVAL 64

struct feed_entry {
	struct engine *engine;
	size_t users;
};

/* The distinct engines that write to one CQ, counter or EQ. */
struct feed {
	struct feed_entry *entries;
	size_t count;
	size_t regions; /* bound memory regions, which any reliable engine may write */
};

int feed_add(struct feed *feed, struct engine *engine);

/* Returns true if that was the engine's last user. */
bool feed_remove(struct feed *feed, const struct engine *engine);

struct poller {
	struct guard *guard;
	/* The helper thread reads the first two and sets the third without the guard. */
	atomic_uint polls;	 /* by the application */
	atomic_uint reminded_at; /* their number at the last progress_remind() */
	atomic_bool sweep_due;
	struct watchdog watchdog;      /* open while there is a helper */
	struct waker *helper_waker;    /* while the helper may be asleep for long */
	struct waker_list wakers;      /* of all who sleep on its engines */
	unsigned int watchers;	       /* application threads asleep on every reliable engine */
	TAILQ_HEAD(, engine) reliable; /* attached engines */
	SLIST_HEAD(, sleeper) sleepers;
	pid_t opener; /* see fork.h */
};

void poller_init(struct poller *poller, struct guard *guard);
void poller_fini(struct poller *poller);

void poller_wake_helper(struct poller *poller);
void poller_sweep(struct poller *poller);

/* Returns the number of polls so far. */
static inline unsigned int poller_note_poll(struct poller *poller)
{
	unsigned int polls = atomic_load_explicit(&poller->polls, memory_order_relaxed) + 1;

	atomic_store_explicit(&poller->polls, polls, memory_order_relaxed);
	/* A poll undoes the arming that the helper's sleep relies on. */
	if (unlikely(poller->helper_waker))
		poller_wake_helper(poller);
	return polls;
}

/* The application polls @feed. With @all, every reliable engine gets its turn too. */
static inline void poller_poll(struct poller *poller, const struct feed *feed, bool all)
{
	unsigned int polls = poller_note_poll(poller);

	for (size_t i = 0; i < feed->count; i++) {
		struct engine *engine = feed->entries[i].engine;

		engine->polled = true;
		engine->ops->poll(engine);
	}
	if (unlikely(all || polls % POLLER_SWEEP_INTERVAL == 0 ||
		     atomic_load_explicit(&poller->sweep_due, memory_order_relaxed)))
		poller_sweep(poller);
}

/*
 * Arm @feed's engines and, with @all, every reliable one; append their descriptors
 * to @watched. Returns false if one wants to be polled first.
 */
bool poller_arm(struct poller *poller, const struct feed *feed, bool all, struct fd_list *watched,
		uint64_t *deadline);

/* A sleeper for the calling thread, which clears in_use when done. Logs its error. */
int poller_get_sleeper(struct poller *poller, struct sleeper **sleeper);

/* Return only when no sleeper holds an engine's descriptors. */
void poller_wake_sleepers(struct poller *poller);

struct poller_wait {
	const struct feed *feed;
	struct waker_list *news; /* who writes what @done tests; NULL to look every 2 ms */
	bool (*done)(void *arg);
	void *arg;
	uint64_t deadline;
	bool yields; /* never sleep */
};

/*
 * Poll and sleep by turns, releasing the guard in between. Returns 0 once done,
 * -FI_ETIMEDOUT, -FI_EINTR after a signal handler, or why it cannot sleep.
 */
int poller_wait(struct poller *poller, const struct poller_wait *wait);

#endif
