/* SPDX-License-Identifier: BSD-2-Clause */
/* Poll sets: several CQs and counters of a domain, polled in one call. */
#ifndef USNIC_CORE_POLL_SET_H
#define USNIC_CORE_POLL_SET_H

#include <rdma/fi_domain.h>

/* fi_poll_open(). */
int poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **opened);

#endif
