/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The timer that the helper naps on. An application that keeps polling pushes it back: one
 * system call in a millisecond, where waking the helper would take its core for many times as long.
 */
#ifndef USNIC_CORE_WATCHDOG_H
#define USNIC_CORE_WATCHDOG_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "usnic/util/base.h"

/* This, a retry of the guard and the wake-up fit the 2 ms that progress_remind() promises. */
#define WATCHDOG_PERIOD (1400 * USEC)
#define WATCHDOG_MARGIN (200 * USEC)

struct watchdog {
	_Atomic uint64_t expiry; /* 0 unless the helper naps on it */
	int fd;			 /* readable from the expiry on */
};

/* Logs its error. */
int watchdog_open(struct watchdog *watchdog);
void watchdog_close(struct watchdog *watchdog);

/* Expire one period after @now. Any thread may call it; a race only moves that a moment. */
void watchdog_wind(struct watchdog *watchdog, uint64_t now);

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
