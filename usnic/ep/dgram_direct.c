/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lending pinned buffers to a VIC. A lent operation is nothing but its context, so it has
 * to be one that reports its success. It gets its slot of the CQ only when it is taken back.
 * Any other send is copied. Any other receive makes the endpoint take its buffers back and
 * copy from then on.
 */
#include <assert.h>

#include "usnic/address.h"
#include "usnic/core/av.h"
#include "usnic/core/cq.h"
#include "usnic/ep/dgram.h"
#include "usnic/log.h"
#include "usnic/util/clock.h"

#define BATCH 32
/* No descriptor tells that a send is done. */
#define SEND_CHECK (50 * USEC)
#define PREFIX USNIC_DGRAM_PREFIX_SIZE

static_assert(PREFIX >= USD_HEADROOM, "the prefix holds a frame's headers");
static_assert(USNIC_IOV_LIMIT <= USD_POST_MAX_IOV, "any operation can be posted");

static struct dgram_ep *dgram_of(struct fid_ep *fid)
{
	return container_of(fid, struct dgram_ep, base.fid);
}

static void add_lent(struct dgram_ep *ep, struct dgram_side *side, struct usnic_cq *cq)
{
	cq_unreserve(cq);
	if (!side->lent++)
		progress_remind(ep->base.domain);
}

/* Completions */

static bool make_room(struct usnic_cq *cq, size_t count)
{
	while (unlikely(cq->room < count))
		if (!cq_grow(cq))
			return false;
	return true;
}

/* The CQ has room. */
static void settle_arrival(struct dgram_ep *ep, const struct usd_arrival *arrival)
{
	ep->rx.lent--;
	ep->base.rx.cq->room--;
	if (unlikely(arrival->error == ECANCELED)) {
		dgram_repost_recv(ep, arrival->context, arrival->iov, arrival->iov_count);
		return;
	}

	struct dgram_op op;

	op.context = arrival->context;
	op.reports = true;
	op.length = arrival->error ? arrival->room : arrival->length;
	dgram_report_recv(ep, &op, arrival->length, address_from_usd(arrival->from));
}

int dgram_recall_recvs(struct dgram_ep *ep, const char *cause)
{
	struct usd_arrival arrival;

	if (ep->rx.lent && !make_room(ep->base.rx.cq, ep->rx.lent))
		return -FI_ENOMEM;
	log_info(EP_DATA, "a DGRAM endpoint copies what it receives from now on: %s", cause);
	ep->rx.lends = false;
	ep->rx.quick_limit = 0;
	usd_recall_recvs(ep->queue);
	while (usd_poll_recv(ep->queue, &arrival) > 0)
		settle_arrival(ep, &arrival);
	return 0;
}

/* @result, which is not 0, and @arrival are from usd_poll_recv(). The CQ has room. */
static void __attribute__((noinline))
settle_poll(struct dgram_ep *ep, int result, const struct usd_arrival *arrival)
{
	if (likely(result > 0))
		settle_arrival(ep, arrival);
	else /* if this fails, the next poll has the same result */
		dgram_recall_recvs(ep, result == -EXDEV ? "a datagram came through the kernel" :
							  "the card is gone");
}

static void poll_sends(struct dgram_ep *ep)
{
	struct usnic_cq *cq = ep->base.tx.cq;
	struct dgram_op op;

	op.reports = true;
	for (int i = 0;
	     i < BATCH && ep->tx.lent && make_room(cq, 1) && usd_poll_send(ep->queue, &op.context);
	     i++) {
		ep->tx.lent--;
		cq->room--;
		dgram_report_send(ep, &op, 0);
	}
}

static void direct_poll(struct engine *engine)
{
	struct dgram_ep *ep = container_of(engine, struct dgram_ep, engine);
	struct usd_arrival arrival;

	poll_sends(ep);
	for (int i = 0; i < BATCH && ep->rx.lent && make_room(ep->base.rx.cq, 1); i++) {
		int result = usd_poll_recv(ep->queue, &arrival);

		if (!result)
			break;
		settle_poll(ep, result, &arrival);
	}
	if (ep->tx.posted_count || ep->rx.posted_count)
		dgram_copy_poll(engine);
}

static bool direct_arm(struct engine *engine, uint64_t *deadline)
{
	struct dgram_ep *ep = container_of(engine, struct dgram_ep, engine);

	if (ep->tx.lent)
		*deadline = MIN(*deadline, clock_now() + SEND_CHECK);
	return dgram_copy_arm(engine, deadline);
}

/*
 * Reading one completion, without its passing through the CQ's ring. Like the quick posts
 * below, this takes the guard without yielding to waiters: it soon takes the ordinary way.
 */

static inline ssize_t hand_over(struct usnic_cq *cq, struct fi_cq_msg_entry *entry, void *context,
				uint64_t kind, size_t length)
{
	entry->op_context = context;
	if (cq->format == FI_CQ_FORMAT_MSG) {
		entry->flags = FI_MSG | kind;
		entry->len = length;
	}
	guard_release(&cq->domain->guard);
	return 1;
}

static ssize_t __attribute__((noinline)) read_nothing(struct usnic_cq *cq, void *entry)
{
	const struct dgram_ep *ep = cq->shortcut;

	if (ep->tx.posted_count || ep->rx.posted_count || cq->wait.feed.count > 1)
		return cq_read_one_and_release(cq, entry);
	guard_release(&cq->domain->guard);
	return -FI_EAGAIN;
}

static inline __attribute__((always_inline)) ssize_t read_quickly(struct fid_cq *fid, void *entry,
								  size_t count, uint64_t kinds)
{
	struct usnic_cq *cq = container_of(fid, struct usnic_cq, fid);

	if (unlikely(count != 1 || !guard_try(&cq->domain->guard)))
		return cq_read(fid, entry, count);
	if (unlikely(!cq_may_take_shortcut(cq) || ((kinds & FI_RECV) && !cq->room)))
		return cq_read_one_and_release(cq, entry);

	struct dgram_ep *ep = cq->shortcut;
	struct usd_arrival arrival;

	if ((kinds & FI_SEND) && usd_poll_send(ep->queue, &arrival.context)) {
		ep->tx.lent--;
		return hand_over(cq, entry, arrival.context, FI_SEND, 0);
	}

	int result = kinds & FI_RECV ? usd_poll_recv(ep->queue, &arrival) : 0;

	if (result > 0 && likely(!arrival.error)) {
		ep->rx.lent--;
		return hand_over(cq, entry, arrival.context, FI_RECV, ep->prefix + arrival.length);
	}
	if (!result)
		return read_nothing(cq, entry);
	settle_poll(ep, result, &arrival);
	return cq_read_one_and_release(cq, entry);
}

static ssize_t read_send(struct fid_cq *fid, void *entry, size_t count)
{
	return read_quickly(fid, entry, count, FI_SEND);
}

static ssize_t read_recv(struct fid_cq *fid, void *entry, size_t count)
{
	return read_quickly(fid, entry, count, FI_RECV);
}

static ssize_t read_either(struct fid_cq *fid, void *entry, size_t count)
{
	return read_quickly(fid, entry, count, FI_SEND | FI_RECV);
}

static bool suits_shortcut(const struct usnic_cq *cq)
{
	return cq && (cq->format == FI_CQ_FORMAT_CONTEXT || cq->format == FI_CQ_FORMAT_MSG);
}

static void offer_shortcuts(struct dgram_ep *ep)
{
	const struct endpoint *base = &ep->base;

	if (base->cntrs[EP_CNTR_SEND] || base->cntrs[EP_CNTR_RECV] || (base->caps & FI_SOURCE_ERR))
		return;
	if (suits_shortcut(base->tx.cq))
		cq_offer_shortcut(base->tx.cq, ep,
				  base->tx.cq == base->rx.cq ? read_either : read_send);
	if (suits_shortcut(base->rx.cq))
		cq_offer_shortcut(base->rx.cq, ep, read_recv);
}

/* Lending any operation */

static bool is_pinned(struct dgram_ep *ep, enum pin_use use, const struct fi_msg *msg)
{
	for (size_t i = 0; i < msg->iov_count; i++) {
		const struct iovec *piece = &msg->msg_iov[i];

		if (piece->iov_len &&
		    !pins_cover(&ep->base.domain->pins, use, piece->iov_base, piece->iov_len))
			return false;
	}
	return true;
}

/* NULL unless the whole payload follows the prefix in one piece. */
static char *payload_with_headroom(const struct dgram_ep *ep, const struct fi_msg *msg)
{
	return ep->prefix && msg->iov_count == 1 ? (char *)msg->msg_iov->iov_base + PREFIX : NULL;
}

int dgram_lend_send(struct dgram_ep *ep, const struct dgram_op *op, const struct fi_msg *msg)
{
	if (!op->reports || !is_pinned(ep, PIN_SEND, msg))
		return -FI_EAGAIN;

	struct usd_addr to = address_to_usd(op->to);
	char *payload = payload_with_headroom(ep, msg);
	int ret = payload ? usd_post_send(ep->queue, payload, op->length, to, op->context) :
			    usd_post_sendv(ep->queue, op->iov, op->iov_count, to, op->context);

	if (!ret)
		add_lent(ep, &ep->tx, ep->base.tx.cq);
	return ret;
}

int dgram_lend_recv(struct dgram_ep *ep, const struct dgram_op *op, const struct fi_msg *msg)
{
	char *payload = payload_with_headroom(ep, msg);
	const char *obstacle;

	if (!op->reports) {
		obstacle = "a receive asks for no completion";
	} else if (!is_pinned(ep, PIN_RECV, msg)) {
		obstacle = "a buffer is not registered";
	} else if (payload ? usd_post_recv(ep->queue, payload, op->length, op->context) :
			     usd_post_recvv(ep->queue, op->iov, op->iov_count, op->context)) {
		obstacle = "the card's ring cannot hold so many buffers";
	} else {
		add_lent(ep, &ep->rx, ep->base.rx.cq);
		if (!payload && (ep->prefix || op->iov_count > 1)) {
			ep->has_lent_pieces = true;
			ep->rx.quick_limit = 0;
		}
		return 0;
	}
	return dgram_recall_recvs(ep, obstacle) ? -FI_ENOMEM : -FI_EAGAIN;
}

/* fi_send() and fi_recv(), for the usual case alone. The others start again in dgram_msg.c. */

static inline bool may_post_quickly(const struct usnic_domain *domain,
				    const struct dgram_side *side, enum pin_use use,
				    const void *buffer, size_t length, size_t prefix)
{
	return side->lent < side->quick_limit && length >= prefix &&
	       pins_covered_lately(&domain->pins, use, buffer, length) &&
	       LIST_EMPTY(&domain->poller.wakers);
}

static inline __attribute__((always_inline)) ssize_t send_quickly(struct fid_ep *fid,
								  const void *buffer, size_t length,
								  fi_addr_t peer, void *context,
								  size_t prefix)
{
	struct dgram_ep *ep = dgram_of(fid);
	struct usnic_domain *domain = ep->base.domain;

	if (unlikely(!guard_try(&domain->guard)))
		return dgram_send(fid, buffer, length, NULL, peer, context);

	link_addr to = may_post_quickly(domain, &ep->tx, PIN_SEND, buffer, length, prefix) ?
			       av_lookup(ep->base.av, peer) :
			       0;

	if (unlikely(!to || ep->tx.posted_count)) {
		guard_release(&domain->guard);
		return dgram_send(fid, buffer, length, NULL, peer, context);
	}

	int ret = prefix ? usd_post_send(ep->queue, (char *)buffer + prefix, length - prefix,
					 address_to_usd(to), context) :
			   usd_post_sendv(ep->queue, &(struct iovec){ (void *)buffer, length }, 1,
					  address_to_usd(to), context);

	if (likely(!ret))
		ep->tx.lent++;
	guard_release(&ep->base.domain->guard);
	return ret;
}

static inline __attribute__((always_inline)) ssize_t
recv_quickly(struct fid_ep *fid, void *buffer, size_t length, void *context, size_t prefix)
{
	struct dgram_ep *ep = dgram_of(fid);
	struct usnic_domain *domain = ep->base.domain;

	if (unlikely(!guard_try(&domain->guard)))
		return dgram_recv(fid, buffer, length, NULL, FI_ADDR_UNSPEC, context);
	if (unlikely(!may_post_quickly(domain, &ep->rx, PIN_RECV, buffer, length, prefix))) {
		guard_release(&domain->guard);
		return dgram_recv(fid, buffer, length, NULL, FI_ADDR_UNSPEC, context);
	}

	/* The quick limit leaves the ring room for it. */
	int ret = prefix ? usd_post_recv(ep->queue, (char *)buffer + prefix, length - prefix,
					 context) :
			   usd_post_recvv(ep->queue, &(struct iovec){ buffer, length }, 1, context);

	if (likely(!ret))
		ep->rx.lent++;
	guard_release(&ep->base.domain->guard);
	return ret;
}

static ssize_t send_plain(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			  fi_addr_t peer, void *context)
{
	return send_quickly(fid, buffer, length, peer, context, 0);
}

static ssize_t send_prefixed(struct fid_ep *fid, const void *buffer, size_t length,
			     void *descriptor, fi_addr_t peer, void *context)
{
	return send_quickly(fid, buffer, length, peer, context, PREFIX);
}

static ssize_t recv_plain(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			  fi_addr_t source, void *context)
{
	return recv_quickly(fid, buffer, length, context, 0);
}

static ssize_t recv_prefixed(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			     fi_addr_t source, void *context)
{
	return recv_quickly(fid, buffer, length, context, PREFIX);
}

/* Life cycle */

static size_t quick_limit(const struct dgram_ep *ep, const struct ep_side *side, uint64_t direction)
{
	bool is_usual = (ep->base.caps & direction) && ep_side_reports(side, side->op_flags) &&
			!(side->op_flags & FI_INJECT);

	return is_usual ? side->size : 0;
}

void dgram_direct_refresh(struct dgram_ep *ep)
{
	if (!ep->base.enabled || !ep->tx.lends)
		return;
	ep->tx.quick_limit = quick_limit(ep, &ep->base.tx, FI_SEND);
	ep->rx.quick_limit =
		ep->rx.lends && !ep->has_lent_pieces ?
			MIN(quick_limit(ep, &ep->base.rx, FI_RECV),
			    usd_queue_info(ep->queue)->recv_posts / (ep->prefix ? 1 : 2)) :
			0;
	offer_shortcuts(ep);
}

void dgram_direct_init(struct dgram_ep *ep)
{
	static const struct engine_ops engine_ops = { direct_poll, direct_arm };

	ep->engine.ops = &engine_ops;
	ep->queue_flags = USD_QUEUE_POSTING;
	ep->msg_ops = dgram_msg_ops;
	ep->msg_ops.send = ep->prefix ? send_prefixed : send_plain;
	ep->msg_ops.recv = ep->prefix ? recv_prefixed : recv_plain;
	ep->base.fid.msg = &ep->msg_ops;
}
