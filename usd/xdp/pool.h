/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The frames (UMEM) of one NIC queue, and the AF_XDP sockets that share them.
 *
 * Each port has a channel: a socket with receive and send rings of its own, so
 * it polls and sleeps alone. A channel brings enough frames to fill its receive
 * ring, so one that nobody reads cannot starve the others. Only the fill and
 * completion rings are common, and channels visit those a batch at a time.
 *
 * The caller serialises opening, closing, taking and parking. Recycling and
 * borrowing are for any thread.
 */
#ifndef USD_XDP_POOL_H
#define USD_XDP_POOL_H

#include <pthread.h>
#include <usd.h>
#include <xdp/xsk.h>

#include "usd/xdp/maps.h"

/* From Linux 6.6, whose headers we may not have. */
#ifndef XDP_USE_SG
#define XDP_USE_SG (1 << 4)
#endif
#ifndef XDP_PKT_CONTD
#define XDP_PKT_CONTD (1 << 0)
#endif

#define XDP_MAX_MTU 16000 /* longer packets go through the kernel */
#define XDP_MAX_PIECES 8  /* frames of one packet */
#define XDP_SEND_RING 256
#define XDP_SEND_FRAMES 64 /* what a channel may keep for sending: the largest batch */
#define XDP_RECV_BATCH 64
#define XDP_RECYCLE_BATCH 32
#define XDP_SPENT_FRAMES (XDP_RECYCLE_BATCH + XDP_RECV_BATCH + XDP_MAX_PIECES)

struct xdp_channel {
	struct xsk_ring_cons rx;
	struct xsk_ring_prod tx;
	int fd;
	uint32_t index;
	bool taken;
	struct xsk_socket *socket;
	uint32_t blank_count;
	uint32_t spent_count;
	uint32_t blank[XDP_SEND_FRAMES];  /* ready to be written and sent */
	uint32_t spent[XDP_SPENT_FRAMES]; /* received, and not yet back in the fill ring */
};

struct xdp_pool {
	char *area; /* frames go by their offsets in it */
	uint32_t frame_size;
	uint32_t frame_count;
	uint32_t mtu;
	uint32_t pieces; /* frames that a packet of that MTU arrives in */
	uint32_t nic_queue;
	bool zero_copy;
	char ifname[USD_IFNAME_SIZE];
	struct xsk_umem *umem;
	uint32_t unpromised; /* frames that new channels can have */
	uint32_t channel_count;
	struct xdp_channel *channels[XDP_MAX_CHANNELS];

	pthread_mutex_t lock; /* for what follows */
	struct xsk_ring_prod fill;
	struct xsk_ring_cons completions;
	uint32_t spare_count;
	uint32_t *spare;
};

/* The least memory that a pool for @mtu locks. */
size_t usd_xdp_pool_min_size(uint32_t mtu);

int usd_xdp_pool_open(struct xdp_pool *pool, const struct usd_device_attrs *attrs,
		      uint32_t nic_queue);
void usd_xdp_pool_close(struct xdp_pool *pool);

/* In the child of a fork(), which has none of the mappings: close the descriptors. */
void usd_xdp_pool_disown(struct xdp_pool *pool);

/*
 * A channel that holds @depth packets, or fewer when frames run short. @nic_ring is
 * the length of the NIC's receive ring. Logs nothing for -EUSERS (no frames left)
 * and -EBUSY (another socket stays bound to the NIC queue).
 */
int usd_xdp_pool_take(struct xdp_pool *pool, uint32_t depth, uint32_t nic_ring,
		      struct xdp_channel **channel);

/*
 * Keep a channel for the next port. Closing it would lose the frames of packets
 * that the kernel is still delivering to it.
 */
void usd_xdp_pool_park(struct xdp_pool *pool, struct xdp_channel *channel);

/* Hand channel->spent back to the kernel. */
void usd_xdp_pool_recycle(struct xdp_pool *pool, struct xdp_channel *channel);

/* Top up channel->blank, as far as earlier sends have completed. */
void usd_xdp_pool_borrow(struct xdp_pool *pool, struct xdp_channel *channel);

#endif
