/* SPDX-License-Identifier: BSD-2-Clause */
/* An application of the linked provider, whose calls the input chooses. */
#ifndef TEST_FUZZ_APPLICATION_H
#define TEST_FUZZ_APPLICATION_H

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>

#include "test/fuzz/far_end.h"

struct application {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq; /* new for each input */
};

/* Register the regions and open the CQ. All calls in a process name one @type. */
const struct application *application_begin(enum fi_ep_type type);

/* Post or cancel an operation on @ep, close a region, or read the CQ. */
void application_step(struct fid_ep *ep);

/* With every connection over, no send, RMA or atomic may be left without a completion. */
void application_check_settled(void);

/* The caller has closed its endpoints. Returns whether a peer changed any region. */
bool application_end(void);

#endif
