/* SPDX-License-Identifier: BSD-2-Clause */
/* The path through libusd's queues, which copy each datagram in and out. */
#include "usnic/address.h"
#include "usnic/ep/dgram.h"
#include "usnic/util/clock.h"
#include "usnic/util/iov.h"

#define BATCH 32
/* A queue has no descriptor that tells of room to send. */
#define SEND_RETRY (100 * USEC)

static struct dgram_ep *dgram_of(struct engine *engine)
{
	return container_of(engine, struct dgram_ep, engine);
}

/* Never a segmented batch: that can reach a receiver as one long datagram. */
static struct usd_tx describe(const struct dgram_op *op)
{
	return (struct usd_tx){
		.iov = op->iov,
		.iov_count = op->iov_count,
		.length = (uint32_t)op->length,
		.to = address_to_usd(op->to),
	};
}

static int copy_send_now(struct dgram_ep *ep, const struct dgram_op *op)
{
	struct usd_tx tx = describe(op);

	return usd_send(ep->queue, &tx, 1);
}

static void copy_flush(struct dgram_ep *ep)
{
	while (ep->tx.posted_count) {
		struct usd_tx batch[BATCH];
		unsigned int count = 0;

		for (const struct dgram_op *op = TAILQ_FIRST(&ep->tx.posted); op && count < BATCH;
		     op = TAILQ_NEXT(op, entry))
			batch[count++] = describe(op);

		int taken = usd_send(ep->queue, batch, count);

		if (!taken)
			return;
		if (taken < 0)
			dgram_sent(ep, TAILQ_FIRST(&ep->tx.posted), taken);
		for (int i = 0; i < taken; i++)
			dgram_sent(ep, TAILQ_FIRST(&ep->tx.posted), 0);
	}
}

/* Takes no more than is posted: the rest waits in the queue. */
static void receive(struct dgram_ep *ep)
{
	struct usd_rx arrivals[BATCH];
	unsigned int wanted = (unsigned int)MIN(ep->rx.posted_count, ep->recv_batch);
	int count = usd_recv(ep->queue, arrivals, wanted);

	/* Asking for one spares a lone datagram the search for a second. */
	ep->recv_batch = count > 0 ? BATCH : 1;
	for (int i = 0; i < count; i++) {
		const struct usd_rx *rx = &arrivals[i];
		struct dgram_op *op = TAILQ_FIRST(&ep->rx.posted);

		iov_scatter(op->iov, op->iov_count, 0, rx->data, rx->length);
		dgram_received(ep, op, rx->length, address_from_usd(rx->from));
	}
	while (unlikely(count < 0) && ep->rx.posted_count)
		dgram_recv_failed(ep, TAILQ_FIRST(&ep->rx.posted), count);
}

static void copy_poll(struct engine *engine)
{
	struct dgram_ep *ep = dgram_of(engine);

	if (ep->tx.posted_count)
		copy_flush(ep);
	if (ep->rx.posted_count)
		receive(ep);
}

static bool copy_arm(struct engine *engine, uint64_t *deadline)
{
	struct dgram_ep *ep = dgram_of(engine);

	if (ep->tx.posted_count)
		*deadline = MIN(*deadline, clock_now() + SEND_RETRY);
	/* A datagram that no receive is posted for would end every sleep at once. */
	engine->muted = !ep->rx.posted_count;
	return engine->muted || usd_queue_arm(ep->queue) == 0;
}

static int copy_open(struct dgram_ep *ep)
{
	const struct usnic_domain *domain = ep->base.domain;
	const struct usd_queue_params params = {
		.port_be = address_to_usd(ep->base.name).port_be,
		.send_depth = (uint32_t)MIN(ep->base.tx.size, domain->attrs.max_send_depth),
		.recv_depth = (uint32_t)MIN(ep->base.rx.size, domain->attrs.max_recv_depth),
		.recv_buffer = domain->settings.rcvbuf,
	};
	int ret = usd_queue_open(domain->device, &params, &ep->queue);

	if (ret)
		return ret;
	ep->engine.fd_count = usd_queue_fds(ep->queue, ep->engine.fds);
	ep->recv_batch = 1;
	return 0;
}

const struct dgram_path dgram_copy_path = {
	.engine = { copy_poll, copy_arm },
	.open = copy_open,
	.send_now = copy_send_now,
	.flush = copy_flush,
};
