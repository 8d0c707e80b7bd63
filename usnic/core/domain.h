/* SPDX-License-Identifier: BSD-2-Clause */
/* A domain is one open device. Its guard covers everything opened on it. */
#ifndef USNIC_CORE_DOMAIN_H
#define USNIC_CORE_DOMAIN_H

#include <rdma/fi_domain.h>
#include <sys/queue.h>
#include <usd.h>

#include "usnic/core/guard.h"
#include "usnic/settings.h"

struct usnic_fabric;

struct usnic_domain {
	struct fid_domain fid;
	struct guard guard;
	struct usnic_fabric *fabric;
	uint32_t api_version;
	struct usnic_settings settings; /* job_key: from the domain's auth_key, if it has one */
	struct usd_device_attrs attrs;
	struct usd_device *device;
	unsigned int users;			  /* open objects; closing the domain needs 0 */
	LIST_HEAD(, transport) shared_transports; /* those of its MSG endpoints */
};

/* Reduce an auth_key of any allowed size to a job key. Logs and gives -FI_EINVAL otherwise. */
int job_key_from_auth_key(const uint8_t *auth_key, size_t size, uint8_t key[LINK_JOB_KEY_SIZE]);

/*
 * A domain that only the provider sees, on the device of @fabric that @info names,
 * for a passive endpoint's handshakes. It takes none of the device's hardware
 * queues. fi_close() closes it.
 */
int usnic_domain_open_private(struct usnic_fabric *fabric, const struct fi_info *info,
			      struct usnic_domain **domain);

#endif
