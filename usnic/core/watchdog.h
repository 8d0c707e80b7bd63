/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The timer that the helper naps on. An application that keeps polling pushes it back, which
 * costs less than waking the helper on its core. Even that costs a virtual machine tens of
 * microseconds if no other timer comes sooner, so a long run of polls pushes it further:
 * until there is work that cannot wait.
 */
#ifndef USNIC_CORE_WATCHDOG_H
#define USNIC_CORE_WATCHDOG_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "usnic/util/base.h"

/* This, a retry of the guard and the wake-up fit the 2 ms that progress_remind() promises. */
#define WATCHDOG_PERIOD (1400 * USEC)
#define WATCHDOG_LONGEST (10 * MSEC)
#define WATCHDOG_MARGIN (200 * USEC)

/* The helper uses @expiry and @calm_since without the guard; a race only costs it a wake-up. */
struct watchdog {
	_Atomic uint64_t expiry;     /* 0 unless the helper naps on it */
	_Atomic uint64_t calm_since; /* no urgent work, and no pause in the polls */
	bool is_urgent;		     /* since it was last pushed back */
	bool is_distant;	     /* by more than a period */
	int fd;			     /* readable from the expiry on */
};

/* Logs its error. */
int watchdog_open(struct watchdog *watchdog);
void watchdog_close(struct watchdog *watchdog);

/* For the helper: expire one period from now. */
void watchdog_start(struct watchdog *watchdog);

/* These need the guard. */
void watchdog_push_back(struct watchdog *watchdog, uint64_t now);
void watchdog_pull_in(struct watchdog *watchdog);

/* There is work for the helper to do within a period, if no poll does it. */
static inline void watchdog_urge(struct watchdog *watchdog)
{
	watchdog->is_urgent = true;
	if (unlikely(watchdog->is_distant))
		watchdog_pull_in(watchdog);
}

static inline void watchdog_stop(struct watchdog *watchdog)
{
	atomic_store_explicit(&watchdog->expiry, 0, memory_order_relaxed);
}

static inline bool watchdog_is_near(const struct watchdog *watchdog, uint64_t now)
{
	uint64_t expiry = atomic_load_explicit(&watchdog->expiry, memory_order_relaxed);

	return expiry > now && expiry - now < WATCHDOG_MARGIN;
}

#endif
