/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/info/opened.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, opened) all = TAILQ_HEAD_INITIALIZER(all);

void opened_add(struct opened *opened, struct fid_fabric *fabric, struct fid_domain *domain,
		const char *name)
{
	*opened = (struct opened){ .fabric = fabric, .domain = domain, .name = name };
	pthread_mutex_lock(&lock);
	TAILQ_INSERT_TAIL(&all, opened, entry);
	pthread_mutex_unlock(&lock);
}

void opened_remove(struct opened *opened)
{
	if (!opened->fabric)
		return;
	pthread_mutex_lock(&lock);
	TAILQ_REMOVE(&all, opened, entry);
	pthread_mutex_unlock(&lock);
}

static const struct opened *find_by_fid(const void *fid)
{
	const struct opened *opened;

	TAILQ_FOREACH(opened, &all, entry) {
		if (opened->domain ? fid == opened->domain : fid == opened->fabric)
			return opened;
	}
	return NULL;
}

/* With @fabric, a domain of it. */
static const struct opened *find_by_name(const struct fid_fabric *fabric, const char *name)
{
	const struct opened *opened;

	TAILQ_FOREACH(opened, &all, entry) {
		if ((opened->domain ? opened->fabric : NULL) == fabric &&
		    !strcmp(opened->name, name))
			return opened;
	}
	return NULL;
}

bool opened_name(const void *fid, char name[USD_NAME_SIZE])
{
	pthread_mutex_lock(&lock);
	const struct opened *opened = find_by_fid(fid);

	if (opened)
		snprintf(name, USD_NAME_SIZE, "%s", opened->name);
	pthread_mutex_unlock(&lock);
	return opened;
}

void opened_link(struct fi_info *info, const struct fi_info *hints)
{
	const char *fabric_name = info->fabric_attr->name;
	const char *device_name = info->domain_attr->name ? info->domain_attr->name : fabric_name;

	pthread_mutex_lock(&lock);
	const struct opened *domain = find_by_fid(hints->domain_attr->domain);
	const struct opened *fabric = domain ? domain : find_by_fid(hints->fabric_attr->fabric);

	if (!fabric)
		fabric = find_by_name(NULL, fabric_name);
	if (fabric && !domain)
		domain = find_by_name(fabric->fabric, device_name);
	info->fabric_attr->fabric = fabric ? fabric->fabric : NULL;
	info->domain_attr->domain = domain ? domain->domain : NULL;
	pthread_mutex_unlock(&lock);
}
