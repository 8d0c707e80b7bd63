/* SPDX-License-Identifier: BSD-2-Clause */
/* An xdp queue: a port's rings, and beside them the kernel socket that holds the port. */
#ifndef USD_XDP_QUEUE_H
#define USD_XDP_QUEUE_H

#include "usd/frame.h"
#include "usd/xdp/nic.h"

/* Packets that came in several frames are joined in this many buffers. */
#define XDP_JOIN_BUFFERS 16

struct xdp_queue {
	struct usd_queue base;
	struct xdp_port port;
	struct usd_queue *companion;
	struct usd_neighbour_cache *neighbours;
	struct usd_frame_source source;
	struct usd_queue_stats stats; /* of the rings alone */
	uint64_t earlier_overflow;    /* the channel's, under other ports */

	/* Why the send ring is not empty: 0, -EAGAIN, -ENETDOWN or -ENODEV. */
	int stalled;
	bool device_gone;

	uint64_t rings_answered;  /* of the doorbell */
	uint32_t fruitless_looks; /* at the companion since then */
	bool look_anyway;	  /* whatever the doorbell says */
	bool companion_went_last;
	uint32_t busy_polls;
	uint64_t last_tick_ms;
	char *join_buffers;
};

static inline struct xdp_queue *xdp_queue_of(struct usd_queue *base)
{
	return (struct xdp_queue *)base;
}

int usd_xdp_queue_open(struct usd_device *device, const struct usd_queue_params *params,
		       struct usd_queue **opened);
int usd_xdp_send(struct usd_queue *base, const struct usd_tx *tx, unsigned int count);
int usd_xdp_recv(struct usd_queue *base, struct usd_rx *rx, unsigned int max);
int usd_xdp_arm(struct usd_queue *base);

/* Have the kernel send what is in the ring. Sets and returns queue->stalled. */
int usd_xdp_flush(struct xdp_queue *queue);

#endif
