/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What CQs, counters and EQs share: the engines that feed them, and the ways to
 * wait for them. Calls need the poller's guard unless they say otherwise.
 */
#ifndef USNIC_CORE_WAITABLE_H
#define USNIC_CORE_WAITABLE_H

#include <rdma/fi_eq.h>

#include "usnic/core/poller.h"

struct waitable;

enum news_reader {
	NEWS_FOR_WAIT,
	NEWS_FOR_POLL_SET,
	NEWS_READERS,
};

/* Should @reader send the application to look? May count that as having told it. */
typedef bool waitable_has_news(struct waitable *waitable, enum news_reader reader);

struct waitable {
	struct poller *poller;
	struct feed feed;
	struct waker_list wakers;
	struct fid *fid;
	waitable_has_news *has_news;
	enum fi_wait_obj kind;
	size_t users;		 /* bindings and poll sets; closing needs 0 */
	struct wait_fd *wait_fd; /* made on first use */
	struct wait_set *set;
	TAILQ_ENTRY(waitable) set_entry;
};

/* Each of the three starts with its fid_cq, fid_cntr or fid_eq, and then its waitable. */
#define WAITABLE_OFFSET sizeof(struct fid_cq)

/* These three take the guard themselves, and log their errors. */
int waitable_init(struct waitable *waitable, struct poller *poller, struct fid *fid,
		  waitable_has_news *has_news, enum fi_wait_obj kind, struct fid_wait *set);

/* Returns -FI_EBUSY, and changes nothing, while it has users. */
int waitable_fini(struct waitable *waitable);

/* fi_control() of a CQ, counter or EQ: FI_GETWAIT and FI_GETWAITOBJ. */
int waitable_control(struct fid *fid, int command, void *arg);

/* The waitable behind a CQ, counter or EQ of this provider, else NULL. Needs no guard. */
struct waitable *waitable_of(struct fid *fid);

int waitable_add_engine(struct waitable *waitable, struct engine *engine);
void waitable_remove_engine(struct waitable *waitable, struct engine *engine);

static inline void waitable_poll(struct waitable *waitable)
{
	poller_poll(waitable->poller, &waitable->feed, waitable->feed.regions != 0);
}

static inline void waitable_wake(struct waitable *waitable)
{
	if (unlikely(!LIST_EMPTY(&waitable->wakers)))
		wakers_wake(&waitable->wakers);
}

/* The clock_now() time that is @timeout ms away; a negative one never comes. */
uint64_t wait_deadline(int timeout);

/* As poller_wait(). A CQ or EQ opened with FI_WAIT_NONE gives -FI_ENOSYS. */
int waitable_wait(struct waitable *waitable, bool (*done)(void *arg), void *arg, uint64_t deadline);

/* The descriptor that FI_GETWAIT gives, or a negative error. */
int waitable_fd(struct waitable *waitable);

/*
 * As fi_trywait(), but -FI_EAGAIN means news, and -FI_EBUSY that an engine has more
 * to do before anyone sleeps. Takes the guard itself.
 */
int waitable_trywait(struct waitable *waitable);

#endif
