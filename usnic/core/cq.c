/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/core/cq.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "usnic/core/domain.h"
#include "usnic/core/fabric.h"
#include "usnic/core/fork.h"
#include "usnic/core/unsupported.h"
#include "usnic/log.h"

#define DEFAULT_SIZE (USNIC_DEFAULT_TX_SIZE + USNIC_DEFAULT_RX_SIZE)
#define MIN_SLOTS 64
/* A larger request is met by growing when the time comes. */
#define MAX_FIRST_SLOTS (2 * USNIC_MAX_QUEUE_SIZE)
/* Reads that the ring can satisfy skip the poll, but only so many in a row. */
#define MAX_UNPOLLED_READS 32
#define MAX_SHORTCUTS 128

static_assert(offsetof(struct usnic_cq, wait) == WAITABLE_OFFSET, "see waitable_of()");

struct cq_error_data {
	STAILQ_ENTRY(cq_error_data) entry;
	struct err_data data;
};

static struct usnic_cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct usnic_cq, fid);
}

static size_t cq_filled(const struct usnic_cq *cq)
{
	return cq->tail - cq->head;
}

bool cq_grow(struct usnic_cq *cq)
{
	size_t size = cq->mask + 1;
	size_t filled = cq_filled(cq);
	struct cq_slot *slots = reallocarray(NULL, 2 * size, sizeof(*slots));

	if (!slots)
		return false;
	for (size_t i = 0; i < filled; i++)
		slots[i] = cq->slots[(cq->head + i) & cq->mask];
	free(cq->slots);
	cq->slots = slots;
	cq->mask = 2 * size - 1;
	cq->head = 0;
	cq->tail = filled;
	cq->room += size;
	return true;
}

void cq_write_error(struct usnic_cq *cq, const struct fi_cq_tagged_entry *entry,
		    const struct cq_error *error)
{
	/* Out of memory, the error still arrives, without its data. */
	struct cq_error_data *kept = error->data_size ? pool_get(&cq->data_pool) : NULL;

	if (kept) {
		err_data_set(&kept->data, error->data, error->data_size, error->data_is_text);
		STAILQ_INSERT_TAIL(&cq->error_data, kept, entry);
	}
	cq->slots[cq->tail++ & cq->mask] = (struct cq_slot){
		.entry = *entry,
		.olen = error->olen,
		.err = error->err,
		.has_data = kept != NULL,
		.data_is_text = kept && error->data_is_text,
	};
	cq->errors++;
	waitable_wake(&cq->wait);
}

static void consume(struct usnic_cq *cq, size_t count)
{
	cq->head += count;
	cq->room += count;
	/* A queue that keeps up then lives in a few cache lines. */
	if (cq->head == cq->tail)
		cq->head = cq->tail = 0;
	while (unlikely(!LIST_EMPTY(&cq->reliefs)) && cq_filled(cq) < CQ_CROWD / 2)
		LIST_FIRST(&cq->reliefs)->relieved(LIST_FIRST(&cq->reliefs));
}

/* Every format is the start of the tagged one. */
static inline size_t copy_out(const struct usnic_cq *cq, char *buf, size_t count,
			      fi_addr_t *sources, size_t entry_size)
{
	size_t done;

	for (done = 0; done < count; done++) {
		const struct cq_slot *slot = &cq->slots[(cq->head + done) & cq->mask];

		if (unlikely(slot->err))
			break;
		memcpy(buf + done * entry_size, &slot->entry, entry_size);
		if (sources)
			sources[done] = slot->source;
	}
	return done;
}

static inline ssize_t take(struct usnic_cq *cq, void *buf, size_t count, fi_addr_t *sources)
{
	size_t filled = cq_filled(cq);

	if (!filled)
		return -FI_EAGAIN;
	if (unlikely(cq->slots[cq->head & cq->mask].err))
		return -FI_EAVAIL;

	count = MIN(count, filled);
	if (cq->format == FI_CQ_FORMAT_TAGGED)
		count = copy_out(cq, buf, count, sources, sizeof(struct fi_cq_tagged_entry));
	else if (cq->format == FI_CQ_FORMAT_CONTEXT)
		count = copy_out(cq, buf, count, sources, sizeof(struct fi_cq_entry));
	else if (cq->format == FI_CQ_FORMAT_DATA)
		count = copy_out(cq, buf, count, sources, sizeof(struct fi_cq_data_entry));
	else
		count = copy_out(cq, buf, count, sources, sizeof(struct fi_cq_msg_entry));
	consume(cq, count);
	return (ssize_t)count;
}

static inline bool can_skip_poll(struct usnic_cq *cq, size_t count)
{
	if (count && cq_filled(cq) >= count && ++cq->unpolled_reads < MAX_UNPOLLED_READS)
		return true;
	cq->unpolled_reads = 0;
	return false;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources)
{
	struct usnic_cq *cq = cq_of(fid);
	struct guard *guard = &cq->domain->guard;

	guard_take(guard);
	if (!can_skip_poll(cq, count))
		waitable_poll(&cq->wait);

	ssize_t ret = take(cq, buf, count, sources);

	guard_release(guard);
	return ret;
}

ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	return cq_readfrom(fid, buf, count, NULL);
}

ssize_t cq_read_one_and_release(struct usnic_cq *cq, void *buf)
{
	cq->shortcuts_left = cq->shortcut ? MAX_SHORTCUTS : 0;
	if (!can_skip_poll(cq, 1))
		waitable_poll(&cq->wait);

	ssize_t ret = take(cq, buf, 1, NULL);

	guard_release(&cq->domain->guard);
	return ret;
}

void cq_offer_shortcut(struct usnic_cq *cq, void *owner,
		       ssize_t (*read)(struct fid_cq *fid, void *buf, size_t count))
{
	if (cq->ops.read == cq_read)
		__atomic_store_n(&cq->ops.read, read, __ATOMIC_RELAXED);
	if (cq->ops.read == read && !cq->shortcut)
		cq->shortcut = owner;
}

void cq_withdraw_shortcut(struct usnic_cq *cq, const void *owner)
{
	if (cq->shortcut == owner) {
		cq->shortcut = NULL;
		cq->shortcuts_left = 0;
	}
}

static ssize_t take_error(struct usnic_cq *cq, struct fi_cq_err_entry *error)
{
	const struct cq_slot *slot = &cq->slots[cq->head & cq->mask];

	if (!cq_filled(cq) || !slot->err)
		return -FI_EAGAIN;

	cq->loan.size = 0;
	if (slot->has_data) {
		struct cq_error_data *kept = STAILQ_FIRST(&cq->error_data);

		STAILQ_REMOVE_HEAD(&cq->error_data, entry);
		cq->loan = kept->data;
		pool_put(&cq->data_pool, kept);
	}
	/* Field by field: the size of the caller's structure depends on its API version. */
	error->op_context = slot->entry.op_context;
	error->flags = slot->entry.flags;
	error->len = slot->entry.len;
	error->buf = slot->entry.buf;
	error->data = slot->entry.data;
	error->tag = slot->entry.tag;
	error->olen = slot->olen;
	error->err = slot->err;
	error->prov_errno = slot->err | (slot->data_is_text ? ERR_DATA_TEXT : 0);
	err_data_give(&cq->loan, slot->data_is_text, cq->domain->api_version, &error->err_data,
		      &error->err_data_size);
	/* src_addr comes next, in headers that may be newer than ours. */
	if (cq->domain->fabric->fid.api_version >= FI_VERSION(1, 20))
		memcpy((char *)error + offsetof(struct fi_cq_err_entry, err_data_size) +
			       sizeof(error->err_data_size),
		       &(fi_addr_t){ FI_ADDR_NOTAVAIL }, sizeof(fi_addr_t));
	cq->errors--;
	consume(cq, 1);
	return 1;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *error, uint64_t flags)
{
	struct usnic_cq *cq = cq_of(fid);

	guard_take(&cq->domain->guard);

	ssize_t ret = take_error(cq, error);

	guard_release(&cq->domain->guard);
	return ret;
}

struct cq_wait {
	const struct usnic_cq *cq;
	size_t threshold;
	unsigned int signals;
};

static bool wait_is_over(void *arg)
{
	const struct cq_wait *wait = arg;
	const struct usnic_cq *cq = wait->cq;

	return cq_filled(cq) >= wait->threshold || cq->errors || cq->signals != wait->signals;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
			    const void *cond, int timeout)
{
	struct usnic_cq *cq = cq_of(fid);
	/* The condition is the threshold itself, not a pointer to it. */
	size_t threshold = cq->has_threshold ? MIN((uintptr_t)cond, count) : 1;
	struct cq_wait wait = { .cq = cq, .threshold = MAX(threshold, 1) };
	ssize_t ret = 0;

	guard_take(&cq->domain->guard);
	wait.signals = cq->signals_seen;
	if (!can_skip_poll(cq, count))
		ret = waitable_wait(&cq->wait, wait_is_over, &wait, wait_deadline(timeout));
	if (ret == 0 || ret == -FI_ETIMEDOUT || ret == -FI_EINTR) {
		cq->signals_seen = cq->signals;
		ret = take(cq, buf, count, sources);
	}
	guard_release(&cq->domain->guard);
	return ret;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count, const void *cond, int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, cond, timeout);
}

/* Ends every wait in progress or, with none, the next one. */
static int cq_signal(struct fid_cq *fid)
{
	struct usnic_cq *cq = cq_of(fid);

	if (cq->wait.kind == FI_WAIT_NONE)
		return log_error(-FI_ENOSYS, CQ, "cannot signal a CQ opened with FI_WAIT_NONE");
	guard_take(&cq->domain->guard);
	cq->signals++;
	waitable_wake(&cq->wait);
	guard_release(&cq->domain->guard);
	return 0;
}

static bool cq_has_news(struct waitable *waitable, enum news_reader reader)
{
	struct usnic_cq *cq = container_of(waitable, struct usnic_cq, wait);

	if (reader == NEWS_FOR_WAIT && cq->signals != cq->signals_seen) {
		cq->signals_seen = cq->signals;
		return true;
	}
	return cq_filled(cq) != 0;
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return err_data_describe(prov_errno, err_data, buf, len);
}

static void cq_free(struct usnic_cq *cq)
{
	pool_fini(&cq->data_pool);
	free(cq->slots);
	free(cq);
}

static int cq_close(struct fid *fid)
{
	struct usnic_cq *cq = container_of(fid, struct usnic_cq, fid.fid);

	if (is_inherited(cq->domain->poller.opener))
		return 0;

	int ret = waitable_fini(&cq->wait);

	if (ret)
		return ret;
	domain_release(cq->domain);
	cq_free(cq);
	return 0;
}

static struct fi_ops cq_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = cq_close,
	.bind = no_bind,
	.control = waitable_control,
	.ops_open = no_ops_open,
};

static const struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

static int check_attr(const struct fi_cq_attr *attr)
{
	if (!attr)
		return log_error(-FI_EINVAL, CQ, "fi_cq_open needs attributes");
	if (attr->flags & ~FI_AFFINITY)
		return log_error(-FI_EBADFLAGS, CQ, "CQ flags %#" PRIx64 " are not supported",
				 attr->flags);
	if ((unsigned int)attr->format > FI_CQ_FORMAT_TAGGED)
		return log_error(-FI_EINVAL, CQ, "unknown CQ format %d", attr->format);
	if (attr->wait_obj != FI_WAIT_NONE && (unsigned int)attr->wait_cond > FI_CQ_COND_THRESHOLD)
		return log_error(-FI_EINVAL, CQ, "unknown wait condition %d", attr->wait_cond);
	return 0;
}

int usnic_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
		  void *context)
{
	int ret = check_attr(attr);

	if (ret)
		return ret;

	size_t wanted = attr->size ? MIN(attr->size, MAX_FIRST_SLOTS) : DEFAULT_SIZE;
	struct usnic_cq *cq = calloc(1, sizeof(*cq));

	if (!cq)
		return -FI_ENOMEM;
	cq->fid = (struct fid_cq){ { FI_CLASS_CQ, context, &cq_fid_ops }, &cq->ops };
	cq->ops = cq_ops;
	cq->domain = domain_of(domain);
	cq->format = attr->format == FI_CQ_FORMAT_UNSPEC ? FI_CQ_FORMAT_CONTEXT : attr->format;
	cq->has_threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD;
	pool_init(&cq->data_pool, sizeof(struct cq_error_data));
	STAILQ_INIT(&cq->error_data);
	for (cq->room = MIN_SLOTS; cq->room < wanted;)
		cq->room *= 2;
	cq->mask = cq->room - 1;
	cq->slots = reallocarray(NULL, cq->room, sizeof(*cq->slots));
	ret = cq->slots ? waitable_init(&cq->wait, &cq->domain->poller, &cq->fid.fid, cq_has_news,
					attr->wait_obj, attr->wait_set) :
			  -FI_ENOMEM;
	if (ret) {
		cq_free(cq);
		return ret;
	}
	domain_hold(cq->domain);
	attr->format = cq->format;
	*opened = &cq->fid;
	return 0;
}
