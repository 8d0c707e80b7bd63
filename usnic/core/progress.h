/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who drives the endpoints. An engine is anything that needs polling. Reading a
 * CQ or counter polls the engines that feed it, and now and then all the domain's
 * reliable ones. While the application is away, the domain's helper thread polls
 * the reliable engines instead, and sleeps on their descriptors.
 *
 * Calls and engine operations run with the domain's guard held.
 */
#ifndef USNIC_CORE_PROGRESS_H
#define USNIC_CORE_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "usnic/core/domain.h"

/* Starts the helper thread with the first reliable engine. */
int progress_attach(struct usnic_domain *domain, struct engine *engine);

/* The engine's descriptors may be closed on return. */
void progress_detach(struct usnic_domain *domain, struct engine *engine);

/*
 * An engine now has a deadline that its last arm() did not know of. If nobody polls, the
 * helper acts within WATCHDOG_LONGEST; threads asleep in the domain look again. Costs
 * little unless somebody sleeps.
 */
static inline void progress_remind_later(struct usnic_domain *domain)
{
	struct poller *poller = &domain->poller;

	atomic_store_explicit(&poller->reminded_at,
			      atomic_load_explicit(&poller->polls, memory_order_relaxed),
			      memory_order_relaxed);
	if (unlikely(!LIST_EMPTY(&poller->wakers)))
		wakers_wake(&poller->wakers);
}

/* The same for work that others wait for, such as a burst held back: within 2 ms. */
static inline void progress_remind(struct usnic_domain *domain)
{
	watchdog_urge(&domain->poller.watchdog);
	progress_remind_later(domain);
}

/* An engine that is polled has read the clock anyway: spare the helper its next wake-up. */
static inline void progress_note_time(struct usnic_domain *domain, uint64_t now)
{
	struct poller *poller = &domain->poller;

	if (unlikely(watchdog_is_near(&poller->watchdog, now))) {
		watchdog_push_back(&poller->watchdog, now);
		atomic_store_explicit(&poller->sweep_due, true, memory_order_relaxed);
	}
}

/*
 * Poll the domain and sleep by turns until @done, or until the clock_now() time
 * @deadline. Releases the guard while asleep. Polls only reliable engines.
 * Returns the last answer of @done.
 */
bool progress_until(struct usnic_domain *domain, bool (*done)(void *arg), void *arg,
		    uint64_t deadline);

#endif
