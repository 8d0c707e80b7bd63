/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The one descriptor that an application sleeps on by itself: an epoll instance
 * over a waker, a timer and the engines' descriptors. Calls need the poller's guard.
 */
#ifndef USNIC_CORE_WAIT_FD_H
#define USNIC_CORE_WAIT_FD_H

#include "usnic/core/poller.h"

struct wait_fd {
	int epoll_fd;
	int timer_fd;
	uint64_t deadline; /* that the timer is set to */
	struct waker waker;
	struct fd_list watched; /* the engines' descriptors that the epoll instance has */
	struct fd_list wanted;
};

/* Logs its error. It watches no engine until armed, for that slows every arrival. */
int wait_fd_open(struct wait_fd **opened);
void wait_fd_close(struct wait_fd *wait_fd);

/* Watch @feed's engines. Returns -FI_EBUSY if they want to be polled first. */
int wait_fd_arm(struct wait_fd *wait_fd, struct poller *poller, const struct feed *feed);

/* Be unreadable until there is news from the engines or on the @news list. */
void wait_fd_listen(struct wait_fd *wait_fd, struct poller *poller, struct waker_list *news);

/* Let go of the engines' descriptors, some of which are about to close. */
void wait_fd_forget(struct wait_fd *wait_fd);

#endif
