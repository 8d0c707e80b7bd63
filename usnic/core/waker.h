/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Waking a thread that sleeps in poll(). Before it releases its guard, the thread
 * lists its waker with those who may have news for it. They test their list for
 * emptiness, so news costs a system call only when somebody sleeps.
 *
 * The guard that covers the lists covers these calls.
 */
#ifndef USNIC_CORE_WAKER_H
#define USNIC_CORE_WAKER_H

#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

enum waker_role {
	WAKER_POLLER, /* news of the engines */
	WAKER_OBJECT, /* news of the CQ, counter or EQ */
	WAKER_ROLES,
};

struct waker_link {
	struct waker *waker; /* NULL unless listed */
	LIST_ENTRY(waker_link) entry;
};

LIST_HEAD(waker_list, waker_link);

struct waker {
	int fd; /* readable from waker_wake() until waker_drain() */
	struct waker_link links[WAKER_ROLES];
};

/* Logs its error. */
int waker_init(struct waker *waker);
void waker_fini(struct waker *waker);

void waker_list(struct waker *waker, enum waker_role role, struct waker_list *list);
void waker_unlist(struct waker *waker);

static inline bool waker_is_listed(const struct waker *waker)
{
	return waker->links[WAKER_POLLER].waker != NULL;
}

/* Waking also takes a waker off every list. */
void waker_wake(struct waker *waker);
void wakers_wake(struct waker_list *list);

/* These two need no guard. */
void waker_signal(const struct waker *waker);
void waker_drain(const struct waker *waker);

/* Descriptors to poll for input. */
struct fd_list {
	struct pollfd *fds;
	size_t count;
	size_t capacity;
};

/* False when out of memory. */
bool fd_list_add(struct fd_list *list, const int *fds, size_t count);

/* What one thread needs to sleep. */
struct sleeper {
	struct waker waker;
	struct fd_list watched; /* the waker's descriptor comes first */
	atomic_bool asleep;	/* the kernel may hold the watched descriptors */
	bool in_use;
	SLIST_ENTRY(sleeper) entry;
};

/*
 * Sleep, without the guard, on the first @count descriptors until the clock_now()
 * time @deadline. Returns -FI_EINTR if a signal handler ran, else 0.
 */
int sleeper_sleep(struct sleeper *sleeper, size_t count, uint64_t deadline);

#endif
