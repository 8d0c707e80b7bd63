/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "usd/gather.h"
#include "usd/neighbour.h"
#include "usd/xdp/queue.h"

#define KERNEL_SEND_BUDGET 32 /* frames for each call in copy mode */

int usd_xdp_flush(struct xdp_queue *queue)
{
	struct xdp_channel *channel = queue->port.channel;
	bool zero_copy = queue->port.pool->zero_copy;
	unsigned int refusals = 0;

	queue->stalled = 0;
	if (zero_copy && !xsk_ring_prod__needs_wakeup(&channel->tx))
		return 0;
	for (unsigned int calls = 0; calls < 2 * XDP_SEND_RING; calls++) {
		queue->stats.tx_syscalls++;
		/* sendto() is a cancellation point, which costs two atomic operations. */
		if (syscall(SYS_sendto, channel->fd, NULL, 0L, MSG_DONTWAIT, NULL, 0) >= 0)
			return 0;
		if (errno == ENETDOWN)
			return queue->stalled = -ENETDOWN;
		if (errno == ENXIO && !zero_copy)
			return queue->stalled = -ENODEV;
		if (errno == EBUSY && !zero_copy)
			queue->stats.tx_dropped++;
		else if (zero_copy || ++refusals > XDP_SEND_RING / KERNEL_SEND_BUDGET)
			break; /* not the budget, then, but a NIC that is behind */
	}
	return queue->stalled = -EAGAIN;
}

static uint32_t frames_for(const struct xdp_pool *pool, uint32_t payload)
{
	return pool->pieces == 1 ? 1 : howmany(USD_FRAME_HEADERS + payload, pool->frame_size);
}

static uint32_t frames_for_entry(const struct xdp_pool *pool, const struct usd_tx *tx,
				 uint32_t datagrams)
{
	uint32_t largest = usd_tx_largest(tx);

	return (datagrams - 1) * frames_for(pool, largest) +
	       frames_for(pool, tx->length - (datagrams - 1) * largest);
}

/* Returns the ring's next slot. */
static uint32_t write_datagram(struct xdp_queue *queue, uint32_t slot, const uint8_t *mac,
			       struct usd_addr to, struct usd_gather *gather, uint32_t length)
{
	struct xdp_channel *channel = queue->port.channel;
	const struct xdp_pool *pool = queue->port.pool;
	struct iovec pieces[XDP_MAX_PIECES];
	uint32_t headers = USD_FRAME_HEADERS;
	uint32_t left = length;
	unsigned int count = 0;

	do {
		uint32_t frame = channel->blank[--channel->blank_count];
		uint32_t part = MIN(left, pool->frame_size - headers);

		usd_gather_copy(gather, pool->area + frame + headers, part);
		left -= part;
		pieces[count++] = (struct iovec){ pool->area + frame, headers + part };
		*xsk_ring_prod__tx_desc(&channel->tx, slot++) = (struct xdp_desc){
			.addr = frame, .len = headers + part, .options = left ? XDP_PKT_CONTD : 0
		};
		headers = 0;
	} while (left);
	usd_frame_write_headers(pieces[0].iov_base, &queue->source, mac, to, length);
	usd_frame_write_checksums(pieces, count);
	return slot;
}

/* Put all of an entry in the ring, or none of it. */
static bool write_entry(struct xdp_queue *queue, const struct usd_tx *tx, const uint8_t *mac)
{
	struct xdp_channel *channel = queue->port.channel;
	struct usd_gather gather = { .iov = tx->iov };
	uint32_t datagrams = usd_tx_datagrams(tx);
	uint32_t frames = frames_for_entry(queue->port.pool, tx, datagrams);
	uint32_t largest = usd_tx_largest(tx);
	uint32_t slot;

	if (channel->blank_count < frames)
		usd_xdp_pool_borrow(queue->port.pool, channel);
	if (channel->blank_count < frames || !xsk_ring_prod__reserve(&channel->tx, frames, &slot))
		return false;
	for (uint32_t i = 0; i < datagrams; i++)
		slot = write_datagram(queue, slot, mac, tx->to, &gather,
				      MIN(largest, tx->length - i * largest));
	xsk_ring_prod__submit(&channel->tx, frames);
	queue->stats.tx_datagrams += datagrams;
	return true;
}

/* NULL if the entry has to go through the kernel. */
static const uint8_t *next_hop(struct xdp_queue *queue, const struct usd_tx *tx)
{
	uint32_t largest = usd_tx_largest(tx);

	if (largest + USD_IP_UDP_HEADERS > queue->port.mtu)
		return NULL;
	return usd_neighbour_lookup(queue->neighbours, tx->to.ipaddr_be, largest);
}

/* A ring that is merely behind is a full queue, not an error. */
static int refusal(const struct xdp_queue *queue)
{
	return queue->stalled == -EAGAIN ? 0 : queue->stalled;
}

/* Returns 1, 0 if there is no room for now, or an error. */
static int send_entry(struct xdp_queue *queue, const struct usd_tx *tx, bool *unflushed)
{
	const uint8_t *mac = next_hop(queue, tx);

	if (!mac || !write_entry(queue, tx, mac)) {
		/* That makes room, and keeps the kernel's datagrams from overtaking ours. */
		if (mac || *unflushed)
			usd_xdp_flush(queue);
		*unflushed = false;
		if (!mac)
			return queue->companion->ops->send(queue->companion, tx, 1);
		if (!write_entry(queue, tx, mac))
			return refusal(queue);
	}
	*unflushed = true;
	return 1;
}

int usd_xdp_send(struct usd_queue *base, const struct usd_tx *tx, unsigned int count)
{
	struct xdp_queue *queue = xdp_queue_of(base);
	bool unflushed = false;
	unsigned int taken;
	int ret = 0;

	if (queue->port.inherited || queue->device_gone)
		return -ENODEV;
	if (queue->stalled && usd_xdp_flush(queue))
		return refusal(queue);
	for (taken = 0; taken < count; taken++) {
		ret = send_entry(queue, &tx[taken], &unflushed);
		if (ret <= 0)
			break;
	}
	if (unflushed)
		usd_xdp_flush(queue);
	return taken ? (int)taken : ret;
}
