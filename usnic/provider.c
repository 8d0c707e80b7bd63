/* SPDX-License-Identifier: BSD-2-Clause */
/* The module's entry point. */
#include <usd.h>

#include "usnic/core/fabric.h"
#include "usnic/ep/open.h"
#include "usnic/info/info.h"
#include "usnic/log.h"

static void log_for_usd(enum usd_log_level level, const char *line)
{
	static const enum fi_log_level levels[] = {
		[USD_LOG_WARN] = FI_LOG_WARN,
		[USD_LOG_INFO] = FI_LOG_INFO,
		[USD_LOG_DEBUG] = FI_LOG_DEBUG,
	};

	usnic_log(levels[level], DOMAIN, "%s", line);
}

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **result)
{
	log_skip_repeats(true);

	int ret = usnic_getinfo(version, node, service, flags, hints, result);

	log_skip_repeats(false);
	return ret;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	static const struct usnic_constructors constructors = {
		.dgram = dgram_open,
		.rdm = rdm_open,
		.msg = msg_open,
		.passive = passive_open,
		.shared_rx = shared_rx_open,
		.atomic_query = atomic_query,
	};

	return usnic_fabric_open(&constructors, attr, fabric, context);
}

static void unload(void)
{
	usnic_core_cleanup();
	/* An application that links libusd may use it after libfabric's log is gone. */
	usd_set_log_handler(NULL);
}

/* Every libfabric process runs this, so it opens nothing and starts no thread. */
struct fi_provider *fi_prov_ini(void)
{
	/* libfabric hides a provider from applications that ask for a newer API than this. */
	usnic_provider.fi_version = fi_version();
	usnic_provider.getinfo = getinfo;
	usnic_provider.fabric = open_fabric;
	usnic_provider.cleanup = unload;
	usnic_settings_define();
	usd_set_log_handler(log_for_usd);
	return &usnic_provider;
}
