/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues, as endpoints see them. Calls need the domain's guard. */
#ifndef USNIC_CORE_CQ_H
#define USNIC_CORE_CQ_H

#include <rdma/fi_eq.h>
#include <stdbool.h>

struct usnic_cq;

/*
 * No completion is ever lost: an operation reserves its slot when it is posted,
 * which grows the queue if need be. False when out of memory.
 */
bool cq_reserve(struct usnic_cq *cq);

/* Give back a slot that will not be written. */
void cq_unreserve(struct usnic_cq *cq);

/* Fill a reserved slot, and wake whoever waits. */
void cq_write(struct usnic_cq *cq, const struct fi_cq_tagged_entry *entry, fi_addr_t source);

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

#endif
