/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues and their interrupts. */
#include "test/model/model.h"

#define MAX_CQ_ENTRIES 65536
#define INDEX_MASK 0x0fff
#define BYTES_MASK 0x3fff
#define COLOUR 0x80

_Static_assert(sizeof(struct completion) == ENTRY_BYTES, "a completion entry");

reg32 *completion_registers(const struct queue *queue)
{
	return bar_block(queue->qp->vf, RESOURCE_CQ, queue->cq_index);
}

/* Adds up a measure of the running queues that complete into the same CQ as this one. */
static unsigned int sum_over_feeders(const struct queue *queue,
				     unsigned int (*measure)(const struct queue *feeder))
{
	const struct qp *qp;
	unsigned int sum = 0;

	LIST_FOREACH(qp, &card.qps, entry)
		for (const struct queue *other = qp->queues; other < qp->queues + 2; other++)
			if (qp->vf == queue->qp->vf && other->cq_index == queue->cq_index &&
			    (other->running || other == queue))
				sum += measure(other);
	return sum;
}

static unsigned int credits(const struct queue *queue)
{
	return queue->ring.entries - 1;
}

static bool is_set_up(const struct queue *queue)
{
	const reg32 *regs = completion_registers(queue);

	return ring_is_valid(queue->cq_ring, MAX_CQ_ENTRIES) &&
	       regs[CQ_TAIL] < queue->cq_ring.entries && regs[CQ_TAIL_COLOUR] <= 1 &&
	       regs[CQ_COLOUR_ON] == 1 && regs[CQ_WRITE_ENTRIES] == 1 && !regs[CQ_FLOW_CONTROL] &&
	       !regs[CQ_WRITE_MESSAGES] && regs[CQ_INTERRUPT_ON] <= 1;
}

bool completion_attach(struct queue *queue)
{
	unsigned int most;

	if (queue->cq_index >= QUEUES_PER_VF || !queue->qp->vf->cqs[queue->cq_index]) {
		violation("bad registers: %s uses CQ %u, which the kernel has not given out",
			  queue_name(queue), queue->cq_index);
		return false;
	}
	queue->cq_ring = ring_read(completion_registers(queue));
	if (!is_set_up(queue)) {
		violation("bad registers: %s uses CQ %u, which is not set up", queue_name(queue),
			  queue->cq_index);
		return false;
	}
	most = sum_over_feeders(queue, credits);
	if (card.options.strict && most >= queue->cq_ring.entries) {
		violation("CQ overrun: %u descriptors can complete into the %u entries of CQ %u",
			  most, queue->cq_ring.entries, queue->cq_index);
		return false;
	}
	return true;
}

static unsigned int due(const struct queue *queue)
{
	return queue->due;
}

/*
 * Nothing tells the device how far the driver has read. But the device may complete all that is
 * posted before the driver runs again, so that much has to fit.
 */
bool completion_has_room(struct queue *queue, unsigned int entries)
{
	unsigned int total;

	queue->due = entries;
	total = sum_over_feeders(queue, due);
	if (total <= queue->cq_ring.entries)
		return true;
	violation("CQ overrun: %u completions are due in the %u entries of CQ %u", total,
		  queue->cq_ring.entries, queue->cq_index);
	return false;
}

static bool put(struct queue *queue, struct completion entry)
{
	reg32 *regs = completion_registers(queue);
	uint32_t tail = regs[CQ_TAIL] % queue->cq_ring.entries;
	uint64_t address = queue->cq_ring.address + tail * ENTRY_BYTES;
	size_t last = offsetof(struct completion, type);

	entry.type = (entry.type & ~COLOUR) | (regs[CQ_TAIL_COLOUR] ? COLOUR : 0);
	if (!dma_write(queue->qp->pd, "a completion", address, &entry, last) ||
	    !dma_write(queue->qp->pd, "a completion", address + last, &entry.type, 1))
		return false;
	regs[CQ_TAIL] = (tail + 1) % queue->cq_ring.entries;
	if (!regs[CQ_TAIL])
		regs[CQ_TAIL_COLOUR] ^= 1;
	if (regs[CQ_INTERRUPT_ON])
		queue->qp->vf->pending_interrupts |= 1U << queue->cq_index;
	return true;
}

static struct completion falsify(const struct queue *queue, struct completion entry,
				 enum hostility kind)
{
	switch (kind) {
	case HOSTILE_INDEX:
		entry.index |= INDEX_MASK;
		break;
	case HOSTILE_UNPOSTED:
		entry.index =
			(entry.index & ~INDEX_MASK) | (queue->regs[QUEUE_POSTED] & INDEX_MASK);
		break;
	case HOSTILE_QUEUE:
		entry.queue = 0x3ff;
		break;
	case HOSTILE_TYPE:
		entry.type = 0xd;
		break;
	case HOSTILE_LENGTH:
		entry.bytes |= BYTES_MASK;
		break;
	default:
		random_fill(&entry, sizeof(entry));
	}
	return entry;
}

bool completion_write(struct queue *queue, struct completion entry)
{
	enum hostility hostility = card.faults.hostile[queue->side];

	entry.queue = queue->index;
	card.faults.hostile[queue->side] = HOSTILE_NONE;
	if (hostility && !put(queue, falsify(queue, entry, hostility)))
		return false;
	/* A false length replaces the true entry; the other lies come before it. */
	return hostility == HOSTILE_LENGTH || put(queue, entry);
}

void completion_interrupts(struct qp *qp)
{
	for (enum side side = SEND; side <= RECEIVE; side++) {
		unsigned int index = qp->cq_indices[side];
		uint32_t number = bar_block(qp->vf, RESOURCE_CQ, index)[CQ_INTERRUPT];
		const struct cq *cq = qp->cqs[side];
		reg32 *regs;

		if (!(qp->vf->pending_interrupts >> index & 1) || !qp->pd->reserved ||
		    !cq->channel || number >= QUEUES_PER_VF)
			continue;
		regs = bar_block(qp->vf, RESOURCE_GROUP_INTERRUPT, number);
		if (regs[INTERRUPT_MASK])
			continue;
		if (regs[INTERRUPT_MASK_WHEN_RAISED])
			regs[INTERRUPT_MASK] = 1;
		qp->vf->pending_interrupts &= ~(1U << index);
		send(cq->channel->fd, &cq->cookie, sizeof(cq->cookie), MSG_DONTWAIT | MSG_NOSIGNAL);
	}
}
