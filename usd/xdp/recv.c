/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "usd/base.h"
#include "usd/xdp/queue.h"

/* The doorbell rings a moment early, and for datagrams that the socket then drops. */
#define MAX_FRUITLESS_LOOKS 32
#define BUSY_POLLS_PER_CLOCK_READ 32

/* Take one packet's frames off the ring. Returns their count: 0 if no whole packet waits. */
static unsigned int take_packet(struct xdp_queue *queue, struct iovec pieces[XDP_MAX_PIECES])
{
	struct xdp_channel *channel = queue->port.channel;
	const struct xdp_pool *pool = queue->port.pool;
	unsigned int count = 0;
	uint32_t slot;

	while (xsk_ring_cons__peek(&channel->rx, 1, &slot)) {
		const struct xdp_desc *desc = xsk_ring_cons__rx_desc(&channel->rx, slot);

		channel->spent[channel->spent_count + count] =
			(uint32_t)desc->addr & -pool->frame_size;
		pieces[count++] = (struct iovec){ pool->area + desc->addr, desc->len };
		if (!(desc->options & XDP_PKT_CONTD) || count == XDP_MAX_PIECES) {
			channel->spent_count += count;
			return count;
		}
	}
	xsk_ring_cons__cancel(&channel->rx, count);
	return 0;
}

static void join_payload(char *buffer, const struct iovec *pieces, unsigned int count,
			 const struct usd_frame *frame)
{
	size_t skip = frame->payload_offset;
	size_t left = frame->payload_length;

	for (unsigned int i = 0; i < count && left; i++, skip = 0) {
		size_t part = MIN(left, pieces[i].iov_len - skip);

		buffer = mempcpy(buffer, (const char *)pieces[i].iov_base + skip, part);
		left -= part;
	}
}

static bool accept_packet(struct xdp_queue *queue, const struct iovec *pieces, unsigned int count,
			  struct usd_frame *frame)
{
	unsigned int flags = queue->port.is_veth ? USD_FRAME_PARTIAL_CHECKSUM : 0;
	enum usd_frame_verdict verdict = usd_frame_parse(pieces, count, flags, frame);

	if (verdict == USD_FRAME_BAD_CHECKSUM) {
		queue->stats.rx_bad_checksum++;
		return false;
	}
	if (verdict != USD_FRAME_GOOD ||
	    frame->payload_length + USD_IP_UDP_HEADERS > queue->port.mtu) {
		queue->stats.rx_malformed++;
		return false;
	}
	/* A late packet for the channel's last port can still turn up. */
	return usd_addr_equal(frame->to, queue->source.addr);
}

static int recv_from_ring(struct xdp_queue *queue, struct usd_rx *rx, unsigned int max)
{
	struct xdp_channel *channel = queue->port.channel;
	unsigned int frames = 0;
	unsigned int joined = 0;
	unsigned int taken = 0;

	if (channel->spent_count >= XDP_RECYCLE_BATCH)
		usd_xdp_pool_recycle(queue->port.pool, channel);
	while (taken < max && frames < XDP_RECV_BATCH && joined < XDP_JOIN_BUFFERS) {
		struct iovec pieces[XDP_MAX_PIECES];
		unsigned int count = take_packet(queue, pieces);
		struct usd_frame frame;
		char *payload;

		if (!count)
			break;
		frames += count;
		if (!accept_packet(queue, pieces, count, &frame))
			continue;
		if (count == 1) {
			payload = (char *)pieces[0].iov_base + frame.payload_offset;
		} else {
			payload = queue->join_buffers + (size_t)joined++ * queue->port.mtu;
			join_payload(payload, pieces, count, &frame);
		}
		rx[taken++] = (struct usd_rx){ .data = payload,
					       .length = frame.payload_length,
					       .from = frame.from };
	}
	if (frames) {
		xsk_ring_cons__release(&channel->rx, frames);
		queue->stats.rx_datagrams += taken;
	}
	return (int)taken;
}

static uint64_t doorbell_rings(const struct xdp_queue *queue)
{
	return atomic_load_explicit(queue->port.doorbell, memory_order_relaxed);
}

static bool companion_is_due(const struct xdp_queue *queue)
{
	return queue->look_anyway || doorbell_rings(queue) != queue->rings_answered;
}

static int recv_from_companion(struct xdp_queue *queue, struct usd_rx *rx, unsigned int max)
{
	uint64_t rings_before = doorbell_rings(queue);
	int taken = queue->companion->ops->recv(queue->companion, rx, max);
	bool unannounced = false;

	for (int i = 0; i < taken; i++) {
		if (!rx[i].error && queue->rings_answered != doorbell_rings(queue))
			queue->rings_answered++;
		else
			unannounced = true;
	}
	/* More may wait behind an entry that rang no bell. */
	queue->look_anyway = unannounced;
	if (taken > 0) {
		queue->fruitless_looks = 0;
	} else if (rings_before != queue->rings_answered &&
		   ++queue->fruitless_looks == MAX_FRUITLESS_LOOKS) {
		queue->fruitless_looks = 0;
		queue->rings_answered = rings_before;
	}
	queue->companion_went_last = taken > 0;
	queue->device_gone = taken == -ENODEV;
	return taken;
}

/* A NIC that ran out of frames waits to be told of new ones. */
static void wake_nic(struct xdp_queue *queue)
{
	if (queue->port.pool->zero_copy && xsk_ring_prod__needs_wakeup(&queue->port.pool->fill)) {
		queue->stats.rx_syscalls++;
		syscall(SYS_recvfrom, queue->port.channel->fd, NULL, 0L, MSG_DONTWAIT, NULL, NULL);
	}
}

/* Once in each kernel tick, see to what no doorbell announces: ICMP errors, a lost device. */
static void watch_clock(struct xdp_queue *queue)
{
	uint64_t now = usd_coarse_ms();

	if (now == queue->last_tick_ms)
		return;
	queue->last_tick_ms = now;
	queue->look_anyway = true;
	if (queue->stalled)
		usd_xdp_flush(queue);
}

int usd_xdp_recv(struct usd_queue *base, struct usd_rx *rx, unsigned int max)
{
	struct xdp_queue *queue = xdp_queue_of(base);
	bool companion_first;
	int taken;

	if (queue->port.inherited || queue->device_gone)
		return -ENODEV;
	if (queue->stalled == -EAGAIN)
		usd_xdp_flush(queue);

	/* When both have arrivals they take turns. */
	companion_first = !queue->companion_went_last && companion_is_due(queue);
	if (companion_first) {
		taken = recv_from_companion(queue, rx, max);
		if (taken)
			return taken;
	}
	queue->companion_went_last = false;
	taken = recv_from_ring(queue, rx, max);
	if (taken && ++queue->busy_polls % BUSY_POLLS_PER_CLOCK_READ)
		return taken;

	wake_nic(queue);
	watch_clock(queue);
	if (!taken && !companion_first && companion_is_due(queue))
		return recv_from_companion(queue, rx, max);
	return taken;
}

int usd_xdp_arm(struct usd_queue *base)
{
	struct xdp_queue *queue = xdp_queue_of(base);

	if (queue->port.inherited || queue->device_gone)
		return -EAGAIN;
	queue->look_anyway = true;
	queue->companion_went_last = false;
	/* Nothing would wake us to finish a send. */
	if (queue->stalled && usd_xdp_flush(queue) == -EAGAIN)
		return -EAGAIN;
	if (xsk_cons_nb_avail(&queue->port.channel->rx, 1))
		return -EAGAIN;
	wake_nic(queue);
	return queue->companion->ops->arm(queue->companion);
}
