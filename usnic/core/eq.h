/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues, as their writers see them. Thread-safe; a domain's guard may be held. */
#ifndef USNIC_CORE_EQ_H
#define USNIC_CORE_EQ_H

#include <rdma/fi_eq.h>

struct usnic_eq;

/* The EQ behind @fid, held open until eq_release(); NULL if it is not one of ours. */
struct usnic_eq *eq_hold(struct fid *fid);

/* Also drops the unread events of @owner, which is closing. */
void eq_release(struct usnic_eq *eq, const struct fid *owner);

/*
 * Queue a connection event. On success @info, which may be NULL, passes to the
 * reader, or is freed with an unread event. Returns -FI_ENOMEM.
 */
int eq_write_cm(struct usnic_eq *eq, uint32_t event, struct fid *fid, struct fi_info *info,
		const void *data, size_t size);

/* Queue an error; its err_data, of err_data_size bytes, is copied. Returns -FI_ENOMEM. */
int eq_write_error(struct usnic_eq *eq, const struct fi_eq_err_entry *error);

#endif
