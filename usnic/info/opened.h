/* SPDX-License-Identifier: BSD-2-Clause */
/* The open fabrics and domains, which hints may point at and results do. Thread-safe. */
#ifndef USNIC_INFO_OPENED_H
#define USNIC_INFO_OPENED_H

#include <rdma/fi_domain.h>
#include <sys/queue.h>
#include <usd.h>

/* Embedded in a fabric or domain. */
struct opened {
	struct fid_fabric *fabric;
	struct fid_domain *domain; /* NULL for a fabric itself */
	const char *name;	   /* the fabric's, or that of the domain's device */
	TAILQ_ENTRY(opened) entry;
};

/* @name must stay valid until opened_remove(). */
void opened_add(struct opened *opened, struct fid_fabric *fabric, struct fid_domain *domain,
		const char *name);

/* Does nothing to a zeroed record that was never added. */
void opened_remove(struct opened *opened);

/* Copy the name of an open fabric or domain; false if @fid is none of this provider's. */
bool opened_name(const void *fid, char name[USD_NAME_SIZE]);

/* Point @info at the open objects in @hints or else at the first ones with its names. */
void opened_link(struct fi_info *info, const struct fi_info *hints);

#endif
