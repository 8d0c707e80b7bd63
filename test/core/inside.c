/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/core/inside.h"

#include <stdlib.h>

#include "usnic/log.h"

struct rig *inside_open(struct fi_info *hints)
{
	static struct fi_provider *provider;
	struct rig *rig = calloc(1, sizeof(*rig));

	assert_non_null(rig);
	if (!provider) {
		rig_set_environment();
		provider = fi_prov_ini();
	}
	assert_ok(provider->getinfo(RIG_VERSION, NULL, NULL, 0, hints, &rig->info));
	fi_freeinfo(hints);
	rig->info->fabric_attr->api_version = RIG_VERSION;
	assert_ok(provider->fabric(rig->info->fabric_attr, &rig->fabric, NULL));
	rig_own(rig, rig->fabric);
	assert_ok(fi_domain(rig->fabric, rig->info, &rig->domain, NULL));
	rig_own(rig, rig->domain);
	return rig;
}

int inside_setup(void **state)
{
	*state = inside_open(rig_hints());
	return 0;
}
