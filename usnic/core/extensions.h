/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_open_ops() on a fabric and an AV: the tables of <usnic/fi_ext_usnic.h>. Thread-safe. */
#ifndef USNIC_CORE_EXTENSIONS_H
#define USNIC_CORE_EXTENSIONS_H

#include <rdma/fabric.h>

int fabric_extension_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			  void *context);
int av_extension_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

#endif
