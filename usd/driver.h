/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The table that every driver fills, and the objects that drivers extend.
 * Operations keep the contracts of the usd.h calls of the same names.
 */
#ifndef USD_DRIVER_H
#define USD_DRIVER_H

#include <stdatomic.h>
#include <usd.h>

#include "usd/resolve.h"

struct usd_routes;

struct usd_driver_ops {
	enum usd_driver id;
	int (*probe)(const struct usd_device_attrs *attrs, char reason[USD_REASON_SIZE]);
	/* Optional: set up and release device->state. */
	int (*open)(struct usd_device *device);
	void (*close)(struct usd_device *device);
	/* Allocates a queue that embeds struct usd_queue, and fills all of that. */
	int (*queue_open)(struct usd_device *device, const struct usd_queue_params *params,
			  struct usd_queue **queue);
};

struct usd_queue_ops {
	/*
	 * Gets at least one entry, and only entries within USD_MAX_IOV, USD_MAX_BATCH_BYTES
	 * and the queue's max_payload and max_segments, for a nonzero address and port.
	 */
	int (*send)(struct usd_queue *queue, const struct usd_tx *tx, unsigned int count);
	/* @max is at least 1. */
	int (*recv)(struct usd_queue *queue, struct usd_rx *rx, unsigned int max);
	int (*arm)(struct usd_queue *queue);
	int (*fds)(const struct usd_queue *queue, int fds[USD_QUEUE_MAX_FDS]);
	void (*stats)(struct usd_queue *queue, struct usd_queue_stats *stats);
	void (*close)(struct usd_queue *queue);
};

struct usd_device {
	struct usd_device_attrs attrs;
	enum usd_driver asked_driver;
	const struct usd_driver_ops *driver;
	void *state; /* the driver's */
	struct usd_routes *routes;
	struct usd_resolver resolver;
	atomic_uint open_queues;
};

struct usd_queue {
	const struct usd_queue_ops *ops;
	struct usd_device *device;
	struct usd_queue_info info;
};

extern const struct usd_driver_ops usd_sock_driver;
extern const struct usd_driver_ops usd_vic_driver;
extern const struct usd_driver_ops usd_xdp_driver;

#endif
