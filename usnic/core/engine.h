/* SPDX-License-Identifier: BSD-2-Clause */
/* An engine is anything that needs polling; progress.h says who polls it. */
#ifndef USNIC_CORE_ENGINE_H
#define USNIC_CORE_ENGINE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#define ENGINE_MAX_FDS 12

struct engine;

struct engine_ops {
	/* Do a bounded amount of the work that waits, without blocking. */
	void (*poll)(struct engine *engine);
	/*
	 * Get ready for a sleep on fds. Returns false to be polled first. May lower
	 * *@deadline, a clock_now() time at which to poll regardless. Neither call
	 * may detach an engine.
	 */
	bool (*arm)(struct engine *engine, uint64_t *deadline);
};

struct engine {
	const struct engine_ops *ops;
	bool reliable; /* has duties while the application is away */
	bool muted;    /* arm() may set it: this sleep is not to watch fds */
	bool polled;   /* the poller's */
	int fd_count;
	int unwatched_count;	 /* further fds, which only hold the engine's address */
	int fds[ENGINE_MAX_FDS]; /* fixed while attached */
	TAILQ_ENTRY(engine) entry;
	LIST_ENTRY(engine) withheld; /* from forked children */
};

#endif
