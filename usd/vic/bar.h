/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding a QP's registers in the BAR of its virtual function. */
#ifndef USD_VIC_BAR_H
#define USD_VIC_BAR_H

#include "usd/vic/uverbs.h"

#define VIC_BAR_MAPPINGS 4

struct vic_bar {
	/* Blocks of VIC_BLOCK_SIZE bytes */
	void *wq;
	void *rq;
	void *send_cq;
	void *recv_cq;
	struct iovec mappings[VIC_BAR_MAPPINGS];
	unsigned int mapping_count;
};

/* Logs its error under the device's @name. */
int vic_bar_map(struct vic_bar *bar, const struct vic_context *context,
		const struct vic_grant *grant, const char *name);

/* Call before the QP is destroyed. */
void vic_bar_unmap(struct vic_bar *bar);

#endif
