/* SPDX-License-Identifier: BSD-2-Clause */
/* A binary of libfabric's first ABI tells fi_fabric() no version, whatever it told fi_getinfo(). */
#include <stdlib.h>

#include "test/core/rig.h"

__asm__(".symver fi_getinfo, fi_getinfo@FABRIC_1.0");
__asm__(".symver fi_dupinfo, fi_dupinfo@FABRIC_1.0");
__asm__(".symver fi_freeinfo, fi_freeinfo@FABRIC_1.0");
__asm__(".symver fi_fabric, fi_fabric@FABRIC_1.0");

#define LEGACY_LOCAL_MR (1ULL << 55)

static void open_and_use(uint32_t version, const char *fabric_name, const char *domain_name)
{
	struct fi_info *hints = fi_allocinfo();
	struct rig *rig = calloc(1, sizeof(*rig));

	assert_non_null(rig);
	hints->caps = FI_MSG;
	hints->mode = LEGACY_LOCAL_MR;
	hints->ep_attr->type = FI_EP_DGRAM;
	assert_ok(fi_getinfo(version, NULL, NULL, 0, hints, &rig->info));
	fi_freeinfo(hints);
	assert_string_equal(rig->info->fabric_attr->name, fabric_name);
	if (domain_name)
		assert_string_equal(rig->info->domain_attr->name, domain_name);
	else
		assert_null(rig->info->domain_attr->name);

	assert_ok(fi_fabric(rig->info->fabric_attr, &rig->fabric, NULL));
	rig_own(rig, rig->fabric);
	assert_int_equal(rig->fabric->api_version, FI_VERSION(1, 0));
	assert_ok(fi_domain(rig->fabric, rig->info, &rig->domain, NULL));
	rig_own(rig, rig->domain);
	rig->av = rig_av(rig, (struct fi_av_attr){ .type = FI_AV_MAP });

	struct port port = rig_port(rig, NULL, NULL);

	rig_echo(&port, CONTEXT(1));
	assert_ptr_equal(rig_completion(port.rx, NULL).op_context, CONTEXT(1));
	rig_close(rig);
}

/* The newer names tell what this machine calls its loopback device. */
static int find_device_name(void **state)
{
	struct rig *rig = rig_open(RIG_VERSION, rig_hints());

	*state = strdup(rig->info->domain_attr->name);
	rig_close(rig);
	return 0;
}

static int free_device_name(void **state)
{
	free(*state);
	return 0;
}

static void the_fabric_may_be_named_for_its_device(void **state)
{
	open_and_use(FI_VERSION(1, 0), *state, NULL);
	open_and_use(FI_VERSION(1, 3), *state, NULL);
}

static void the_fabric_may_be_named_for_its_network(void **state)
{
	open_and_use(FI_VERSION(1, 4), "127.0.0.0/8", *state);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_fabric_may_be_named_for_its_device),
		cmocka_unit_test(the_fabric_may_be_named_for_its_network),
	};

	rig_set_environment();
	return cmocka_run_group_tests(tests, find_device_name, free_device_name);
}
