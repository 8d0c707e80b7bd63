/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/core/cntr.h"

#include <assert.h>
#include <stdlib.h>

#include "usnic/core/domain.h"
#include "usnic/core/fork.h"
#include "usnic/core/unsupported.h"
#include "usnic/log.h"

static_assert(offsetof(struct usnic_cntr, wait) == WAITABLE_OFFSET, "see waitable_of()");

/* Returns with the guard held. */
static struct usnic_cntr *enter(struct fid_cntr *fid)
{
	struct usnic_cntr *cntr = container_of(fid, struct usnic_cntr, fid);

	guard_take(&cntr->domain->guard);
	return cntr;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	struct usnic_cntr *cntr = enter(fid);

	waitable_poll(&cntr->wait);

	uint64_t value = cntr->told[NEWS_FOR_WAIT].done = cntr->now.done;

	guard_release(&cntr->domain->guard);
	return value;
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	struct usnic_cntr *cntr = enter(fid);

	waitable_poll(&cntr->wait);

	uint64_t value = cntr->told[NEWS_FOR_WAIT].failed = cntr->failures_read = cntr->now.failed;

	guard_release(&cntr->domain->guard);
	return value;
}

/* The application's own changes wake its waiters, but are no news to a poll set. */
static int change(struct fid_cntr *fid, bool errors, bool adds, uint64_t value)
{
	struct usnic_cntr *cntr = enter(fid);
	uint64_t *changed = errors ? &cntr->now.failed : &cntr->now.done;

	*changed = adds ? *changed + value : value;
	if (errors)
		cntr->failures_read = *changed;
	cntr->told[NEWS_FOR_POLL_SET] = cntr->now;
	waitable_wake(&cntr->wait);
	guard_release(&cntr->domain->guard);
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, true, value);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, false, value);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, true, value);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, false, value);
}

struct cntr_wait {
	const struct usnic_cntr *cntr;
	uint64_t threshold;
	uint64_t failed;
};

static bool wait_is_over(void *arg)
{
	const struct cntr_wait *wait = arg;

	return wait->cntr->now.done >= wait->threshold || wait->cntr->now.failed != wait->failed;
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	uint64_t deadline = wait_deadline(timeout);
	struct usnic_cntr *cntr = enter(fid);
	/* A failure that the helper thread counted just before this call must end it too. */
	struct cntr_wait wait = { cntr, threshold, cntr->failures_read };
	int ret = cntr->now.done >= threshold ? 0 : -FI_EINTR;

	while (ret == -FI_EINTR)
		ret = waitable_wait(&cntr->wait, wait_is_over, &wait, deadline);
	if (!ret && cntr->now.done < threshold) {
		cntr->failures_read = cntr->now.failed;
		ret = -FI_EAVAIL;
	}
	guard_release(&cntr->domain->guard);
	return ret;
}

static bool cntr_has_news(struct waitable *waitable, enum news_reader reader)
{
	struct usnic_cntr *cntr = container_of(waitable, struct usnic_cntr, wait);
	struct cntr_values told = cntr->told[reader];

	cntr->told[reader] = cntr->now;
	return told.done != cntr->now.done || told.failed != cntr->now.failed;
}

static int cntr_close(struct fid *fid)
{
	struct usnic_cntr *cntr = container_of(fid, struct usnic_cntr, fid.fid);

	if (is_inherited(cntr->domain->poller.opener))
		return 0;

	int ret = waitable_fini(&cntr->wait);

	if (ret)
		return ret;
	domain_release(cntr->domain);
	free(cntr);
	return 0;
}

static struct fi_ops cntr_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = cntr_close,
	.bind = no_bind,
	.control = waitable_control,
	.ops_open = no_ops_open,
};

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int usnic_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **opened,
		    void *context)
{
	if (!attr)
		return log_error(-FI_EINVAL, CNTR, "fi_cntr_open needs attributes");
	if (attr->flags)
		return log_error(-FI_EBADFLAGS, CNTR, "a counter takes no flags");
	if (attr->events != FI_CNTR_EVENTS_COMP)
		return log_error(-FI_ENOSYS, CNTR, "counters count only FI_CNTR_EVENTS_COMP");

	struct usnic_cntr *cntr = calloc(1, sizeof(*cntr));

	if (!cntr)
		return -FI_ENOMEM;
	cntr->fid = (struct fid_cntr){ { FI_CLASS_CNTR, context, &cntr_fid_ops }, &cntr_ops };
	cntr->domain = domain_of(domain);

	int ret = waitable_init(&cntr->wait, &cntr->domain->poller, &cntr->fid.fid, cntr_has_news,
				attr->wait_obj, attr->wait_set);

	if (ret) {
		free(cntr);
		return ret;
	}
	domain_hold(cntr->domain);
	*opened = &cntr->fid;
	return 0;
}
