/* SPDX-License-Identifier: BSD-2-Clause */
/* Does an offer meet what an application asks? Pure. */
#ifndef USNIC_INFO_MATCH_H
#define USNIC_INFO_MATCH_H

#include "usnic/info/offer.h"

/* The first reason for a refusal; empty while there is none. */
struct refusal {
	char why[256];
};

/* Record a reason unless there is one already. */
__attribute__((format(printf, 2, 3))) void refuse(struct refusal *refusal, const char *format, ...);

static inline bool is_refused(const struct refusal *refusal)
{
	return refusal->why[0];
}

/* @info or NULL, with zeroed attributes in place of missing ones. It borrows from @info. */
struct fi_info info_with_all_attrs(const struct fi_info *info);

/* These compare limits and capabilities. @asked has all its attributes. */
void match_endpoint(const struct offer *offer, const struct fi_info *asked,
		    struct refusal *refusal);
void match_domain(const struct offer *offer, const struct fi_domain_attr *asked,
		  struct refusal *refusal);

/* What the application must do for the provider. */
struct duties {
	uint64_t mode;
	int mr_mode;
};

/* Apply the rules that depend on @version. Returns 0, -FI_ENODATA or -FI_EBADFLAGS. */
int match_version_rules(uint32_t version, const struct offer *offer, const struct fi_info *asked,
			struct duties *duties, struct refusal *refusal);

#endif
