/* SPDX-License-Identifier: BSD-2-Clause */
/* What send and receive queues have in common: starting, stopping and fetching descriptors. */
#include <inttypes.h>

#include "test/model/model.h"

#define POSTED_INDEX_MASK 0xfff /* a prefetch hint may lie above it */
#define SLOW_STOP_TIME (2 * MILLISECOND)

const char *queue_name(const struct queue *queue)
{
	static char name[64];

	snprintf(name, sizeof(name), "the %s of QP %u", queue->side == SEND ? "WQ" : "RQ",
		 ntohs(queue->qp->address.sin_port));
	return name;
}

static reg32 *error_status(const struct queue *queue)
{
	return &queue->regs[queue->side == SEND ? WQ_ERROR : RQ_ERROR];
}

void queue_init(struct queue *queue, struct qp *qp, enum side side)
{
	enum resource_type type = side == SEND ? RESOURCE_WQ : RESOURCE_RQ;
	bool left_running = card.options.choice[CHOICE_SLOW_STOP] || card.faults.stuck;

	*queue = (struct queue){ .qp = qp, .side = side, .index = vf_take(qp->vf, type) };
	queue->regs = bar_block(qp->vf, type, queue->index);
	if (card.faults.bar == BAR_ENDLESS_TABLE)
		return;
	queue->regs[QUEUE_ENABLE] = left_running;
	queue->regs[QUEUE_RUNNING] = left_running;
}

static void stop(struct queue *queue)
{
	queue->running = false;
	queue->stop_time = 0;
	queue->regs[QUEUE_RUNNING] = card.faults.stuck;
}

void queue_fail(struct queue *queue)
{
	queue->failed = true;
	*error_status(queue) = 1 + random_below(15);
	stop(queue);
}

void queue_switch(struct queue *queue, bool on)
{
	if (card.vanished)
		return;
	queue->regs[QUEUE_ENABLE] = on;
	if (!on)
		stop(queue);
}

struct ring ring_read(const reg32 *regs)
{
	return (struct ring){
		.address = (uint64_t)regs[RING_ADDRESS + 1] << 32 | regs[RING_ADDRESS],
		.entries = regs[RING_ENTRIES],
	};
}

bool ring_is_valid(struct ring ring, uint32_t max_entries)
{
	return ring.address % 512 == 0 && ring.entries % 32 == 0 && ring.entries &&
	       ring.entries <= max_entries;
}

bool ring_is_unchanged(struct ring ring, const reg32 *regs)
{
	struct ring now = ring_read(regs);

	return now.address == ring.address && now.entries == ring.entries;
}

static void start(struct queue *queue)
{
	/* Either the driver sees that we are running, or we see that it has changed its mind. */
	queue->regs[QUEUE_RUNNING] = 1;
	if (!queue->regs[QUEUE_ENABLE])
		return;
	queue->ring = ring_read(queue->regs);
	queue->fetch = queue->regs[QUEUE_FETCH];
	queue->cq_index = queue->regs[QUEUE_CQ];
	if (!ring_is_valid(queue->ring, MAX_QUEUE_ENTRIES) || queue->fetch >= queue->ring.entries ||
	    *error_status(queue))
		violation("bad registers: %s has %u entries at %#" PRIx64
			  ", fetch index %u and error status %u",
			  queue_name(queue), queue->ring.entries, queue->ring.address, queue->fetch,
			  (uint32_t)*error_status(queue));
	else
		queue->running = completion_attach(queue);
	if (!queue->running)
		queue_fail(queue);
}

static void follow_disable(struct queue *queue)
{
	if (!queue->stop_time)
		queue->stop_time =
			card.now + (card.options.choice[CHOICE_SLOW_STOP] ? SLOW_STOP_TIME : 0);
	if (card.now >= queue->stop_time && !card.faults.stuck)
		stop(queue);
}

static void check_unchanged(struct queue *queue)
{
	if (ring_is_unchanged(queue->ring, queue->regs) &&
	    ring_is_unchanged(queue->cq_ring, completion_registers(queue)) &&
	    queue->regs[QUEUE_FETCH] == queue->fetch && queue->regs[QUEUE_CQ] == queue->cq_index)
		return;
	violation("illegal state change: %s or its CQ was set up again while running",
		  queue_name(queue));
	queue_fail(queue);
}

bool queue_ready(struct queue *queue)
{
	const struct qp *qp = queue->qp;

	if (card.vanished || qp->object.context->dead)
		return false;
	if (queue->failed && !*error_status(queue))
		queue->failed = false;
	if (queue->running)
		check_unchanged(queue);
	if (queue->regs[QUEUE_ENABLE]) {
		queue->stop_time = 0;
		if (!queue->running && !queue->failed &&
		    (qp->state == QP_RTR || qp->state == QP_RTS))
			start(queue);
	} else if (queue->running || queue->regs[QUEUE_RUNNING]) {
		follow_disable(queue);
	}
	return queue->running;
}

int queue_outstanding(struct queue *queue)
{
	unsigned int posted = queue->regs[QUEUE_POSTED] & POSTED_INDEX_MASK;

	if (posted < queue->ring.entries)
		return (posted + queue->ring.entries - queue->fetch) % queue->ring.entries;
	violation("bad registers: %s has %u entries and posted index %u", queue_name(queue),
		  queue->ring.entries, posted);
	queue_fail(queue);
	return -1;
}

bool queue_read(struct queue *queue, unsigned int ahead, void *descriptor)
{
	unsigned int slot = (queue->fetch + ahead) % queue->ring.entries;

	return dma_read(queue->qp->pd, "a descriptor", queue->ring.address + slot * ENTRY_BYTES,
			descriptor, ENTRY_BYTES);
}

void queue_advance(struct queue *queue, unsigned int count)
{
	queue->fetch = (queue->fetch + count) % queue->ring.entries;
	queue->regs[QUEUE_FETCH] = queue->fetch;
}
