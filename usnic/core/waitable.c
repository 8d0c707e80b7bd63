/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/core/waitable.h"

#include <stdlib.h>

#include "usnic/core/wait_fd.h"
#include "usnic/core/wait_set.h"
#include "usnic/log.h"
#include "usnic/util/clock.h"

static void destroy(struct waitable *waitable)
{
	guard_take(waitable->poller->guard);
	if (waitable->wait_fd)
		wait_fd_close(waitable->wait_fd);
	guard_release(waitable->poller->guard);
	free(waitable->feed.entries);
}

int waitable_init(struct waitable *waitable, struct poller *poller, struct fid *fid,
		  waitable_has_news *has_news, enum fi_wait_obj kind, struct fid_wait *set)
{
	*waitable = (struct waitable){
		.poller = poller,
		.fid = fid,
		.has_news = has_news,
		.kind = kind,
	};
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD ||
	    kind == FI_WAIT_YIELD)
		return 0;
	if (kind != FI_WAIT_SET)
		return log_error(
			-FI_ENOSYS, CORE,
			"wait object %d is not supported: use FI_WAIT_NONE, _UNSPEC, _FD, _YIELD or _SET",
			kind);

	int ret = wait_set_join(set, waitable);

	if (ret)
		destroy(waitable);
	return ret;
}

int waitable_fini(struct waitable *waitable)
{
	guard_take(waitable->poller->guard);

	size_t users = waitable->users;

	guard_release(waitable->poller->guard);
	if (users)
		return log_error(-FI_EBUSY, CORE,
				 "cannot close a queue or counter that is still bound %zu times",
				 users);
	if (waitable->set)
		wait_set_leave(waitable);
	destroy(waitable);
	return 0;
}

struct waitable *waitable_of(struct fid *fid)
{
	if (!fid || !fid->ops || fid->ops->control != waitable_control)
		return NULL;
	return (struct waitable *)((char *)fid + WAITABLE_OFFSET);
}

int waitable_fd(struct waitable *waitable)
{
	if (!waitable->wait_fd) {
		int ret = wait_fd_open(&waitable->wait_fd);

		if (ret)
			return ret;
		/* Applications older than fi_trywait() expect the first event to show. */
		wait_fd_listen(waitable->wait_fd, waitable->poller, &waitable->wakers);
	}
	return waitable->wait_fd->epoll_fd;
}

static bool gives_fd(const struct waitable *waitable)
{
	return waitable->kind == FI_WAIT_FD || waitable->kind == FI_WAIT_UNSPEC;
}

int waitable_control(struct fid *fid, int command, void *arg)
{
	struct waitable *waitable = waitable_of(fid);

	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!arg)
		return log_error(-FI_EINVAL, CORE, "fi_control needs a place for its answer");
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)arg = gives_fd(waitable) ? FI_WAIT_FD : waitable->kind;
		return 0;
	}
	if (!gives_fd(waitable))
		return log_error(-FI_ENODATA, CORE,
				 "FI_GETWAIT needs an object opened with FI_WAIT_FD");

	guard_take(waitable->poller->guard);

	int fd = waitable_fd(waitable);

	guard_release(waitable->poller->guard);
	if (fd < 0)
		return fd;
	*(int *)arg = fd;
	return 0;
}

int waitable_add_engine(struct waitable *waitable, struct engine *engine)
{
	int ret = feed_add(&waitable->feed, engine);

	if (!ret)
		waitable_wake(waitable);
	return ret;
}

void waitable_remove_engine(struct waitable *waitable, struct engine *engine)
{
	if (!feed_remove(&waitable->feed, engine) || !waitable->wait_fd ||
	    !waitable->wait_fd->watched.count)
		return;
	wait_fd_forget(waitable->wait_fd);
	waitable_wake(waitable);
}

uint64_t wait_deadline(int timeout)
{
	return timeout < 0 ? NEVER : clock_now() + (uint64_t)timeout * MSEC;
}

int waitable_wait(struct waitable *waitable, bool (*done)(void *arg), void *arg, uint64_t deadline)
{
	const struct poller_wait wait = {
		.feed = &waitable->feed,
		.news = &waitable->wakers,
		.done = done,
		.arg = arg,
		.deadline = deadline,
		.yields = waitable->kind == FI_WAIT_YIELD,
	};

	/* Applications wait on counters with the default attributes, which costs us nothing. */
	if (waitable->kind == FI_WAIT_NONE && waitable->fid->fclass != FI_CLASS_CNTR)
		return log_error(-FI_ENOSYS, CORE,
				 "cannot block on a queue opened with FI_WAIT_NONE");
	return poller_wait(waitable->poller, &wait);
}

static int prepare_sleep(struct waitable *waitable)
{
	int ret = waitable_fd(waitable);

	if (ret < 0)
		return ret;
	waitable_poll(waitable);
	if (waitable->has_news(waitable, NEWS_FOR_WAIT))
		return -FI_EAGAIN;
	ret = wait_fd_arm(waitable->wait_fd, waitable->poller, &waitable->feed);
	if (ret)
		return ret;
	/* Arming may flush, and so complete something. */
	if (waitable->has_news(waitable, NEWS_FOR_WAIT))
		return -FI_EAGAIN;
	wait_fd_listen(waitable->wait_fd, waitable->poller, &waitable->wakers);
	return 0;
}

int waitable_trywait(struct waitable *waitable)
{
	if (!gives_fd(waitable) && !waitable->set)
		return log_error(-FI_EINVAL, CORE,
				 "fi_trywait needs an object opened with FI_WAIT_FD");

	guard_take(waitable->poller->guard);

	int ret = prepare_sleep(waitable);

	guard_release(waitable->poller->guard);
	return ret;
}
