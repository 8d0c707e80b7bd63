/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/core/poller.h"

#include <rdma/fi_errno.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "usnic/util/clock.h"

/* The longest sleep of a thread that nobody would wake. */
#define LOOK_AGAIN (2 * MSEC)

static struct feed_entry *feed_find(const struct feed *feed, const struct engine *engine)
{
	for (size_t i = 0; i < feed->count; i++) {
		if (feed->entries[i].engine == engine)
			return &feed->entries[i];
	}
	return NULL;
}

int feed_add(struct feed *feed, struct engine *engine)
{
	struct feed_entry *entry = feed_find(feed, engine);

	if (entry) {
		entry->users++;
		return 0;
	}
	entry = reallocarray(feed->entries, feed->count + 1, sizeof(*entry));
	if (!entry)
		return -FI_ENOMEM;
	feed->entries = entry;
	entry[feed->count++] = (struct feed_entry){ engine, 1 };
	return 0;
}

bool feed_remove(struct feed *feed, const struct engine *engine)
{
	struct feed_entry *entry = feed_find(feed, engine);

	if (--entry->users)
		return false;
	*entry = feed->entries[--feed->count];
	return true;
}

void poller_init(struct poller *poller, struct guard *guard)
{
	*poller = (struct poller){ .guard = guard, .opener = getpid() };
	TAILQ_INIT(&poller->reliable);
}

void poller_fini(struct poller *poller)
{
	struct sleeper *sleeper;

	while ((sleeper = SLIST_FIRST(&poller->sleepers))) {
		SLIST_REMOVE_HEAD(&poller->sleepers, entry);
		waker_fini(&sleeper->waker);
		free(sleeper->watched.fds);
		free(sleeper);
	}
}

void poller_wake_helper(struct poller *poller)
{
	if (waker_is_listed(poller->helper_waker))
		waker_wake(poller->helper_waker);
	poller->helper_waker = NULL;
}

/* Poll the reliable engines that no feed has polled since the last sweep. */
void poller_sweep(struct poller *poller)
{
	struct engine *engine;

	atomic_store_explicit(&poller->sweep_due, false, memory_order_relaxed);
	TAILQ_FOREACH(engine, &poller->reliable, entry) {
		if (!engine->polled)
			engine->ops->poll(engine);
		engine->polled = false;
	}
}

static bool arm_engine(struct engine *engine, struct fd_list *watched, uint64_t *deadline)
{
	engine->muted = false;
	if (!engine->ops->arm(engine, deadline))
		return false;
	if (!engine->muted && !fd_list_add(watched, engine->fds, (size_t)engine->fd_count))
		*deadline = MIN(*deadline, clock_now() + LOOK_AGAIN);
	return true;
}

bool poller_arm(struct poller *poller, const struct feed *feed, bool all, struct fd_list *watched,
		uint64_t *deadline)
{
	struct engine *engine;

	for (size_t i = 0; i < feed->count; i++) {
		engine = feed->entries[i].engine;
		if (!(all && engine->reliable) && !arm_engine(engine, watched, deadline))
			return false;
	}
	if (!all)
		return true;
	TAILQ_FOREACH(engine, &poller->reliable, entry) {
		if (!arm_engine(engine, watched, deadline))
			return false;
	}
	return true;
}

static int add_sleeper(struct poller *poller, struct sleeper **added)
{
	struct sleeper *sleeper = calloc(1, sizeof(*sleeper));

	if (!sleeper)
		return -FI_ENOMEM;

	int ret = waker_init(&sleeper->waker);

	if (ret)
		goto free_sleeper;
	if (!fd_list_add(&sleeper->watched, &sleeper->waker.fd, 1)) {
		ret = -FI_ENOMEM;
		goto fini_waker;
	}
	sleeper->in_use = true;
	SLIST_INSERT_HEAD(&poller->sleepers, sleeper, entry);
	*added = sleeper;
	return 0;
fini_waker:
	waker_fini(&sleeper->waker);
free_sleeper:
	free(sleeper);
	return ret;
}

int poller_get_sleeper(struct poller *poller, struct sleeper **sleeper)
{
	for (struct sleeper *s = SLIST_FIRST(&poller->sleepers); s; s = SLIST_NEXT(s, entry)) {
		if (!s->in_use) {
			s->in_use = true;
			*sleeper = s;
			return 0;
		}
	}
	return add_sleeper(poller, sleeper);
}

/* poll() holds on to a closed socket, and so to its port, until it returns. */
void poller_wake_sleepers(struct poller *poller)
{
	wakers_wake(&poller->wakers);
	for (struct sleeper *s = SLIST_FIRST(&poller->sleepers); s; s = SLIST_NEXT(s, entry)) {
		if (atomic_load_explicit(&s->asleep, memory_order_acquire))
			waker_signal(&s->waker);
		while (atomic_load_explicit(&s->asleep, memory_order_acquire))
			sched_yield();
	}
}

static void let_others_in(struct poller *poller, bool yield)
{
	guard_release(poller->guard);
	if (yield)
		sched_yield();
	guard_take(poller->guard);
}

static int sleep_once(struct poller *poller, const struct poller_wait *wait,
		      struct sleeper *sleeper)
{
	uint64_t deadline = wait->deadline;

	if (!wait->news)
		deadline = MIN(deadline, clock_now() + LOOK_AGAIN);
	sleeper->watched.count = 1;
	/* Arming may flush, and so finish what the caller waits for. */
	if (!poller_arm(poller, wait->feed, true, &sleeper->watched, &deadline) ||
	    wait->done(wait->arg)) {
		let_others_in(poller, false);
		return 0;
	}
	waker_list(&sleeper->waker, WAKER_POLLER, &poller->wakers);
	if (wait->news)
		waker_list(&sleeper->waker, WAKER_OBJECT, wait->news);
	atomic_store_explicit(&sleeper->asleep, true, memory_order_relaxed);
	poller->watchers++;
	guard_release(poller->guard);

	int ret = sleeper_sleep(sleeper, sleeper->watched.count, deadline);

	guard_take(poller->guard);
	poller->watchers--;
	waker_unlist(&sleeper->waker);
	return ret;
}

int poller_wait(struct poller *poller, const struct poller_wait *wait)
{
	struct sleeper *sleeper = NULL;
	int ret = 0;

	for (;;) {
		poller_poll(poller, wait->feed, true);
		if (wait->done(wait->arg)) {
			ret = 0;
			break;
		}
		if (!ret && wait->deadline != NEVER && clock_now() >= wait->deadline)
			ret = -FI_ETIMEDOUT;
		if (!ret && !sleeper && !wait->yields)
			ret = poller_get_sleeper(poller, &sleeper);
		if (ret)
			break;
		if (sleeper)
			ret = sleep_once(poller, wait, sleeper);
		else
			let_others_in(poller, true);
	}
	if (sleeper)
		sleeper->in_use = false;
	return ret;
}
