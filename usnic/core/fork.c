/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/core/fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>

static LIST_HEAD(, engine) engines;
static pthread_mutex_t engines_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_engines(void)
{
	pthread_mutex_lock(&engines_lock);
}

static void unlock_engines(void)
{
	pthread_mutex_unlock(&engines_lock);
}

/* The numbers stay taken, or a call on an inherited endpoint could write to the child's files. */
static void let_go_in_child(void)
{
	int dead = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	const struct engine *engine;

	LIST_FOREACH(engine, &engines, withheld) {
		for (int i = 0; i < engine->fd_count + engine->unwatched_count; i++) {
			if (dup3(dead, engine->fds[i], O_CLOEXEC) < 0 && engine->fds[i] != dead)
				close(engine->fds[i]);
		}
	}
	if (dead >= 0)
		close(dead);
	LIST_INIT(&engines);
	unlock_engines();
}

int fork_withhold(struct engine *engine)
{
	static bool watching;

	lock_engines();

	int error = watching ? 0 : pthread_atfork(lock_engines, unlock_engines, let_go_in_child);

	watching = !error;
	if (!error)
		LIST_INSERT_HEAD(&engines, engine, withheld);
	unlock_engines();
	return -error;
}

void fork_forget(struct engine *engine)
{
	lock_engines();
	LIST_REMOVE(engine, withheld);
	unlock_engines();
}
