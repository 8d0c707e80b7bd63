/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues, as endpoints see them. Calls need the domain's guard. */
#ifndef USNIC_CORE_CQ_H
#define USNIC_CORE_CQ_H

#include <rdma/fi_eq.h>
#include <stdbool.h>

#include "usnic/core/err_data.h"
#include "usnic/core/waitable.h"
#include "usnic/util/pool.h"

struct cq_slot {
	struct fi_cq_tagged_entry entry;
	union {
		fi_addr_t source;
		size_t olen; /* of an error */
	};
	int err;
	bool has_data; /* an error's data is on the queue's list */
	bool data_is_text;
};

/* So many unread entries make a CQ crowded, until half of them are read. */
#define CQ_CROWD 65536

/* Someone who waits for that. The call must take it off the list. */
struct cq_relief {
	LIST_ENTRY(cq_relief) entry;
	void (*relieved)(struct cq_relief *relief);
};

struct usnic_cq {
	struct fid_cq fid;
	struct waitable wait;
	struct cq_slot *slots;
	size_t mask; /* the ring's size, a power of two, less one */
	size_t head;
	size_t tail;
	size_t room;   /* slots neither filled nor reserved */
	size_t errors; /* among the filled slots */
	LIST_HEAD(, cq_relief) reliefs;
	unsigned int unpolled_reads;
	enum fi_cq_format format;
	bool has_threshold;
	unsigned int signals;
	unsigned int signals_seen;
	struct usnic_domain *domain;
	struct pool data_pool;
	STAILQ_HEAD(, cq_error_data) error_data;
	struct err_data loan;
	void *shortcut;	    /* its owner; may be NULL */
	int shortcuts_left; /* until an ordinary read, which polls every engine */
	struct fi_ops_cq ops;
};

static inline bool cq_is_crowded(const struct usnic_cq *cq)
{
	return cq->tail - cq->head >= CQ_CROWD;
}

/* Double the ring; false when out of memory. */
bool cq_grow(struct usnic_cq *cq);

/*
 * No completion is ever lost: an operation reserves its slot when it is posted,
 * which grows the queue if need be. False when out of memory.
 */
static inline bool cq_reserve(struct usnic_cq *cq)
{
	if (unlikely(!cq->room) && !cq_grow(cq))
		return false;
	cq->room--;
	return true;
}

/* Give back a slot that will not be written. */
static inline void cq_unreserve(struct usnic_cq *cq)
{
	cq->room++;
}

/* Fill a reserved slot, and wake whoever waits. */
static inline void cq_write(struct usnic_cq *cq, const struct fi_cq_tagged_entry *entry,
			    fi_addr_t source)
{
	struct cq_slot *slot = &cq->slots[cq->tail++ & cq->mask];

	/* A copy of the whole would read the caller's narrow stores with wide loads, and stall. */
	slot->entry.op_context = entry->op_context;
	slot->entry.flags = entry->flags;
	slot->entry.len = entry->len;
	slot->entry.buf = entry->buf;
	slot->entry.data = entry->data;
	slot->entry.tag = entry->tag;
	slot->source = source;
	slot->err = 0;
	waitable_wake(&cq->wait);
}

struct cq_error {
	int err;     /* positive */
	size_t olen; /* bytes cut off */
	/*
	 * The entry's err_data; copied, and at most USNIC_MAX_ERR_DATA bytes. Either
	 * a line that fi_cq_strerror() gives back, or a sender's address.
	 */
	const void *data;
	size_t data_size;
	bool data_is_text;
};

void cq_write_error(struct usnic_cq *cq, const struct fi_cq_tagged_entry *entry,
		    const struct cq_error *error);

/*
 * A shortcut is an endpoint's own fi_cq_read(), which can give a completion straight to the
 * application. The first offer holds until it is withdrawn. Another thread may be about to
 * run @read at any time after that, so the CQ takes later offers only of the same one.
 */
void cq_offer_shortcut(struct usnic_cq *cq, void *owner,
		       ssize_t (*read)(struct fid_cq *fid, void *buf, size_t count));
void cq_withdraw_shortcut(struct usnic_cq *cq, const void *owner);

static inline bool cq_may_take_shortcut(struct usnic_cq *cq)
{
	return !cq->tail && --cq->shortcuts_left >= 0; /* an empty ring is rewound */
}

/* The ordinary fi_cq_read(), which takes the guard itself; and its rest, for a shortcut. */
ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count);
ssize_t cq_read_one_and_release(struct usnic_cq *cq, void *buf);

/* fi_cq_open(). Takes the guard itself. */
int usnic_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
		  void *context);

#endif
