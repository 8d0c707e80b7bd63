/* SPDX-License-Identifier: BSD-2-Clause */
/* From fi_getinfo's node, service and address hints to a source and a destination. */
#ifndef USNIC_INFO_RESOLVE_H
#define USNIC_INFO_RESOLVE_H

#include "usnic/info/query.h"

/* Fill in the addresses of @query, or refuse. A host name may take a name server's time. */
void query_resolve(struct query *query, const char *node, const char *service, uint64_t flags,
		   struct refusal *refusal);

#endif
