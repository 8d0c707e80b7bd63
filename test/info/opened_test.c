/* SPDX-License-Identifier: BSD-2-Clause */
/* Open fabrics and domains in hints and results, through the loaded module, on loopback. */
#include <rdma/fi_domain.h>
#include <stdlib.h>

#include "test/info/fixture.h"

static int ask(struct fid_fabric *fabric, struct fid_domain *domain, struct fi_info **info)
{
	struct fi_info *hints = fi_allocinfo();

	hints->ep_attr->type = FI_EP_DGRAM;
	hints->fabric_attr->fabric = fabric;
	hints->domain_attr->domain = domain;

	int ret = fi_getinfo(V(1, 17), NULL, NULL, 0, hints, info);

	fi_freeinfo(hints);
	return ret;
}

static void expect(struct fid_fabric *fabric_hint, struct fid_domain *domain_hint,
		   struct fid_fabric *fabric, struct fid_domain *domain)
{
	struct fi_info *info;

	assert_int_equal(ask(fabric_hint, domain_hint, &info), 0);
	assert_ptr_equal(info->fabric_attr->fabric, fabric);
	assert_ptr_equal(info->domain_attr->domain, domain);
	fi_freeinfo(info);
}

static void results_point_at_the_hinted_objects_or_the_first_open_ones(void **state)
{
	struct fid_fabric *fabrics[2];
	struct fid_domain *domains[2];
	struct fi_info *info;

	assert_int_equal(ask(NULL, NULL, &info), 0);
	expect(NULL, NULL, NULL, NULL);
	for (int i = 0; i < 2; i++)
		assert_int_equal(fi_fabric(info->fabric_attr, &fabrics[i], NULL), 0);
	expect(NULL, NULL, fabrics[0], NULL);
	for (int i = 0; i < 2; i++)
		assert_int_equal(fi_domain(fabrics[i], info, &domains[i], NULL), 0);
	expect(NULL, NULL, fabrics[0], domains[0]);
	expect(fabrics[1], NULL, fabrics[1], domains[1]);
	expect(NULL, domains[1], fabrics[1], domains[1]);

	for (int i = 0; i < 2; i++) {
		assert_int_equal(fi_close(&domains[i]->fid), 0);
		assert_int_equal(fi_close(&fabrics[i]->fid), 0);
	}
	expect(NULL, NULL, NULL, NULL);
	fi_freeinfo(info);
}

static void objects_of_another_provider_match_nothing(void **state)
{
	struct fid_fabric fabric = { 0 };
	struct fid_domain domain = { 0 };
	struct fi_info *info;

	assert_int_equal(ask(&fabric, NULL, &info), -FI_ENODATA);
	assert_int_equal(ask(NULL, &domain, &info), -FI_ENODATA);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(results_point_at_the_hinted_objects_or_the_first_open_ones),
		cmocka_unit_test(objects_of_another_provider_match_nothing),
	};

	setenv("FI_PROVIDER", "usnic", 1);
	setenv("FI_USNIC_IFACE", "lo", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
