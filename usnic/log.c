/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/log.h"

#include "usnic/info/api.h"

/* fi_prov_ini() adds the entry points, so that code which only logs links none of them. */
struct fi_provider usnic_provider = {
	.name = USNIC_PROVIDER_NAME,
	.version = USNIC_PROVIDER_VERSION,
};
