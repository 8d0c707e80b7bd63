/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A DGRAM endpoint. dgram.c is its life cycle, dgram_msg.c posts operations and
 * dgram_complete.c completes them. None moves a byte: that is the job of a
 * dgram_path, of which dgram_copy.c is the one for libusd's copying queues.
 *
 * Calls need the domain's guard.
 */
#ifndef USNIC_EP_DGRAM_H
#define USNIC_EP_DGRAM_H

#include "usnic/core/endpoint.h"
#include "usnic/limits.h"
#include "usnic/util/pool.h"

/* A posted send or receive. */
struct dgram_op {
	TAILQ_ENTRY(dgram_op) entry;
	void *context;
	bool reports; /* its success goes to the CQ */
	uint32_t iov_count;
	size_t length;			   /* of iov */
	link_addr to;			   /* of a send */
	void *copy;			   /* of an injected send that had to wait */
	struct iovec iov[USNIC_IOV_LIMIT]; /* without the prefix */
};

TAILQ_HEAD(dgram_ops, dgram_op);

/* One direction's operations, all allocated at the start. */
struct dgram_side {
	struct dgram_ops posted; /* oldest first */
	size_t posted_count;
	struct dgram_ops spare;
	struct dgram_op *all;
	size_t fresh; /* operations of @all from here on were never used */
};

struct dgram_ep {
	struct endpoint base;
	struct engine engine;
	const struct dgram_path *path;
	struct usd_queue *queue; /* NULL until the port is bound */
	struct dgram_side tx;
	struct dgram_side rx;
	size_t prefix; /* bytes */
	size_t max_msg_size;
	size_t inject_size;
	struct pool copies;
	unsigned int recv_batch; /* the path's */
};

struct dgram_path {
	/* Polling sends what is posted and fills what receives are posted, oldest first. */
	struct engine_ops engine;

	/* Bind the port of base.name; set queue and the engine's descriptors. Logs its error. */
	int (*open)(struct dgram_ep *ep);

	/*
	 * Offer @op while no other send is posted. Returns 1 if it is done with, 0 to
	 * have it posted, or an error, logged, for the caller.
	 */
	int (*send_now)(struct dgram_ep *ep, const struct dgram_op *op);

	/* Start on the posted sends. */
	void (*flush)(struct dgram_ep *ep);
};

extern const struct dgram_path dgram_copy_path;

/* A path hands back a posted operation through one of these. @error is 0 or negative. */
void dgram_sent(struct dgram_ep *ep, struct dgram_op *op, int error);
void dgram_received(struct dgram_ep *ep, struct dgram_op *op, size_t datagram_length,
		    link_addr from);
void dgram_recv_failed(struct dgram_ep *ep, struct dgram_op *op, int error);

/* Complete a send without taking it off a list. */
void dgram_report_send(struct dgram_ep *ep, const struct dgram_op *op, int error);

/* Returns -FI_ENOMEM; dgram_sides_fini() must follow either way. It reports nothing. */
int dgram_sides_init(struct dgram_ep *ep);
void dgram_sides_fini(struct dgram_ep *ep);

/* The application's calls, which take the guard themselves. */
extern struct fi_ops_msg dgram_msg_ops;
extern struct fi_ops_ep dgram_ep_ops;

#endif
