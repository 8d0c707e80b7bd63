/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/core/guard.h"

#include <sched.h>
#include <time.h>

#define SPINS 256
#define YIELDS 64
#define NAP (50 * USEC)

static void cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

/*
 * A release is a plain store and wakes nobody, so one waiter has to watch for it.
 * Whoever else wants the guard, its last holder included, lines up behind that one.
 */
void guard_take_contended(struct guard *guard)
{
	unsigned int tries = 0;

	atomic_fetch_add_explicit(&guard->waiters, 1, memory_order_relaxed);
	pthread_mutex_lock(&guard->line);
	while (atomic_load_explicit(&guard->held, memory_order_relaxed) || !guard_try(guard)) {
		if (tries >= SPINS + YIELDS)
			nanosleep(&(struct timespec){ .tv_nsec = NAP }, NULL);
		else if (tries++ >= SPINS)
			sched_yield();
		else
			cpu_relax();
	}
	pthread_mutex_unlock(&guard->line);
	atomic_fetch_sub_explicit(&guard->waiters, 1, memory_order_relaxed);
}
