/* SPDX-License-Identifier: BSD-2-Clause */
/* The rules that depend on the caller's API version. */
#include "test/info/fixture.h"
#include "usnic/info/names.h"

#define VIC_MR (FI_MR_LOCAL | FI_MR_ALLOCATED)
#define BASIC_BITS (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

static int first_entry(uint32_t version, const struct fi_info *hints,
		       const struct usd_device_attrs *device, struct fi_info **info)
{
	struct query query = mock_query(version, hints);
	struct candidate candidate = { .device = device };

	*info = NULL;
	return query_answer(&query, &candidate, 1, info);
}

static void names_follow_the_version(void **state)
{
	static const struct {
		uint32_t version;
		const char *address, *fabric, *domain;
	} rows[] = {
		{ V(1, 4), "10.1.3.7/24", "10.1.3.0/24", "usnic_0" },
		{ V(1, 4), "10.1.3.7/0", "0.0.0.0/0", "usnic_0" },
		{ V(1, 4), "10.1.3.7/23", "10.1.2.0/23", "usnic_0" },
		{ V(1, 4), "10.1.3.7/31", "10.1.3.6/31", "usnic_0" },
		{ V(1, 4), "10.1.3.7/32", "10.1.3.7/32", "usnic_0" },
		{ V(2, 6), "192.168.255.254/17", "192.168.128.0/17", "usnic_0" },
		{ V(0, 0), "10.1.3.7/24", "10.1.3.0/24", "usnic_0" },
		{ V(1, 3), "10.1.3.7/24", "usnic_0", NULL },
		{ V(1, 0), "10.1.3.7/24", "usnic_0", NULL },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct usd_device_attrs device = mock_device("usnic_0", "eth0", rows[i].address);
		struct fi_info *info;

		check_row(i, first_entry(rows[i].version, NULL, &device, &info) == 0);
		check_row(i, same_text(info->fabric_attr->name, rows[i].fabric));
		check_row(i, same_text(info->domain_attr->name, rows[i].domain));
		check_row(i, !info->fabric_attr->prov_name);
		fi_freeinfo(info);
	}
}

static void name_hints_need_the_form_of_their_version(void **state)
{
	static const struct {
		char *fabric, *domain;
		uint32_t version;
		int ret;
	} rows[] = {
		{ "10.1.3.0/24", NULL, V(1, 4), 0 },
		{ "10.1.3.0/24", "usnic_0", V(1, 4), 0 },
		{ NULL, "usnic_0", V(0, 0), 0 },
		{ "usnic_0", NULL, V(1, 4), -FI_ENODATA },
		{ "10.1.3.7/24", NULL, V(1, 4), -FI_ENODATA },
		{ "10.1.3.0/2", NULL, V(1, 4), -FI_ENODATA },
		{ NULL, "usnic_1", V(1, 4), -FI_ENODATA },
		{ NULL, "usnic_", V(1, 4), -FI_ENODATA },
		{ "usnic_0", NULL, V(1, 3), 0 },
		{ "10.1.3.0/24", NULL, V(1, 3), -FI_ENODATA },
		{ "usnic_0", "usnic_0", V(1, 3), -FI_ENODATA },
	};
	struct usd_device_attrs device = mock_device("usnic_0", "eth0", "10.1.3.7/24");

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct fi_info hints = { FABRIC(.name = rows[i].fabric),
					 DOMAIN(.name = rows[i].domain) };
		struct fi_info *info;

		check_row(i, first_entry(rows[i].version, &hints, &device, &info) == rows[i].ret);
		check_row(i, !rows[i].ret || strstr(logged_info(), "_attr->name"));
		fi_freeinfo(info);
	}
}

static void opening_judges_names_by_their_form(void **state)
{
	static const struct {
		char *fabric, *domain, *source, *ifaces;
		int picked;
	} rows[] = {
		{ "10.0.0.0/24", NULL, NULL, NULL, 1 },
		{ "10.0.0.0/24", "usnic_2", NULL, NULL, 2 },
		{ "10.0.0.0/24", "usnic_0", NULL, NULL, 0 },
		{ "10.0.0.0/24", NULL, "10.0.0.3:0", NULL, 2 },
		{ "10.0.0.0/24", NULL, "0.0.0.0:99", NULL, 1 },
		{ "10.0.0.0/24", NULL, NULL, "eth2", 2 },
		{ "usnic_2", NULL, NULL, NULL, 2 },
		{ "usnic_2", "usnic_2", NULL, NULL, 2 },
		{ "usnic_2", "usnic_1", NULL, NULL, -FI_EINVAL },
		{ "10.0.0.0/24", "usnic_3", NULL, NULL, -FI_EINVAL },
		{ "10.0.0.0/24", NULL, "10.0.0.9:0", NULL, -FI_EINVAL },
		{ "10.0.1.0/24", NULL, NULL, NULL, -FI_ENODEV },
		{ "usnic_4", NULL, NULL, NULL, -FI_ENODEV },
		{ "usnic_2", NULL, NULL, "eth1", -FI_ENODEV },
		{ NULL, NULL, NULL, NULL, -FI_EINVAL },
	};
	struct usd_device_attrs devices[] = {
		mock_device("usnic_0", "eth0", "10.0.0.1/24"),
		mock_device("usnic_1", "eth1", "10.0.0.2/24"),
		mock_device("usnic_2", "eth2", "10.0.0.3/24"),
		mock_device("usnic_3", "eth3", "10.9.0.1/24"),
		mock_vic("usnic_4", "eth4", "0.0.0.0/0"),
	};

	devices[0].link_up = false;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct usnic_settings settings = { .ifaces = rows[i].ifaces };
		struct fi_info info = { .addr_format = FI_ADDR_STR,
					.src_addr = rows[i].source,
					.src_addrlen = SIZE_MAX,
					DOMAIN(.name = rows[i].domain) };

		log_clear();
		check_row(i, pick_device(devices, ARRAY_SIZE(devices), &settings, rows[i].fabric,
					 &info) == rows[i].picked);
		check_row(i, (rows[i].picked < 0) == (logged_warnings()[0] != '\0'));
	}
}

static const struct mode_row {
	uint32_t version;
	bool on_vic;
	uint64_t mode, rx_mode;
	int mr_mode;
	int ret;
	uint64_t got_mode;
	int got_mr_mode;
} mode_rows[] = {
	{ V(1, 4), false, 0, 0, 0, 0, API_LOCAL_MR, API_MR_BASIC },
	{ V(1, 4), false, API_LOCAL_MR | FI_CONTEXT, 0, API_MR_BASIC, 0, API_LOCAL_MR,
	  API_MR_BASIC },
	{ V(1, 4), true, FI_CONTEXT, API_LOCAL_MR, 0, 0, API_LOCAL_MR, API_MR_BASIC },
	{ V(1, 4), false, API_LOCAL_MR, 0, API_MR_SCALABLE, -FI_ENODATA, 0, 0 },
	{ V(1, 4), false, API_LOCAL_MR, 0, FI_MR_LOCAL, -FI_ENODATA, 0, 0 },
	{ V(1, 4), false, FI_CONTEXT, 0, 0, -FI_ENODATA, 0, 0 },
	{ V(1, 4), false, 0, FI_CONTEXT, 0, -FI_ENODATA, 0, 0 },

	{ V(1, 5), false, 0, 0, 0, 0, 0, 0 },
	{ V(0, 0), false, FI_CONTEXT, 0, 0, 0, 0, 0 },
	{ V(1, 5), false, API_LOCAL_MR, 0, 0, 0, 0, 0 },
	{ V(1, 5), false, 0, 0, ~(API_MR_BASIC | API_MR_SCALABLE), 0, 0, 0 },
	{ V(1, 5), true, 0, 0, 0, -FI_ENODATA, 0, 0 },
	{ V(1, 5), true, 0, 0, FI_MR_LOCAL, -FI_ENODATA, 0, 0 },
	{ V(1, 5), true, 0, 0, FI_MR_ALLOCATED, -FI_ENODATA, 0, 0 },
	{ V(1, 5), true, 0, 0, FI_MR_LOCAL | BASIC_BITS, 0, 0, VIC_MR },
	{ V(1, 5), true, API_LOCAL_MR, 0, FI_MR_ALLOCATED, 0, 0, VIC_MR },
	{ V(1, 5), true, API_LOCAL_MR, 0, 0, 0, API_LOCAL_MR, 0 },

	{ V(1, 5), false, 0, 0, API_MR_BASIC, 0, 0, API_MR_BASIC },
	{ V(1, 5), false, API_LOCAL_MR, 0, API_MR_SCALABLE, 0, 0, API_MR_SCALABLE },
	{ V(1, 5), false, 0, 0, API_MR_BASIC | FI_MR_LOCAL, -FI_ENODATA, 0, 0 },
	{ V(1, 5), false, 0, 0, API_MR_BASIC | API_MR_SCALABLE, -FI_ENODATA, 0, 0 },
	{ V(1, 5), true, API_LOCAL_MR, 0, API_MR_SCALABLE, -FI_ENODATA, 0, 0 },
	{ V(1, 5), true, 0, 0, API_MR_BASIC, -FI_ENODATA, 0, 0 },
	{ V(1, 5), true, API_LOCAL_MR, 0, API_MR_BASIC, 0, API_LOCAL_MR, API_MR_BASIC },

	{ V(1, 0), false, API_LOCAL_MR | FI_MSG_PREFIX, 0, 0, 0, API_LOCAL_MR, API_MR_BASIC },
	{ V(1, 1), false, API_LOCAL_MR | FI_MSG_PREFIX, 0, 0, 0, API_LOCAL_MR | FI_MSG_PREFIX,
	  API_MR_BASIC },
	{ V(1, 17), false, FI_MSG_PREFIX, 0, 0, 0, FI_MSG_PREFIX, 0 },
	{ V(1, 17), false, FI_MSG_PREFIX, FI_CONTEXT, 0, 0, 0, 0 },
};

static void check_modes(size_t i, const struct mode_row *row, const struct fi_info *info)
{
	check_row(i, info->mode == row->got_mode);
	check_row(i, info->tx_attr->mode == row->got_mode && info->rx_attr->mode == row->got_mode);
	check_row(i, info->domain_attr->mr_mode == row->got_mr_mode);
	check_row(i, info->ep_attr->msg_prefix_size == (row->got_mode & FI_MSG_PREFIX ? 64 : 0));
	check_row(i, info->ep_attr->max_msg_size == 1472);
}

static void dgram_modes_follow_the_version(void **state)
{
	struct usd_device_attrs device = mock_device("usnic_0", "eth0", "10.0.0.1/24");

	for (size_t i = 0; i < ARRAY_SIZE(mode_rows); i++) {
		const struct mode_row *row = &mode_rows[i];
		struct fi_info hints = { .mode = row->mode,
					 RX(.mode = row->rx_mode),
					 EP(.type = FI_EP_DGRAM),
					 DOMAIN(.mr_mode = row->mr_mode) };
		struct fi_info *info;

		device.is_vic = row->on_vic;
		check_row(i, first_entry(row->version, &hints, &device, &info) == row->ret);
		if (info)
			check_modes(i, row, info);
		else
			check_row(i, strstr(logged_info(), "mode"));
		fi_freeinfo(info);
	}
}

static void only_dgram_on_a_vics_queues_needs_registration(void **state)
{
	struct usd_device_attrs vic = mock_vic("usnic_0", "eth0", "10.0.0.1/24");
	struct query query = mock_query(V(1, 5), NULL);
	struct fi_info *info;

	assert_int_equal(first_entry(V(1, 5), NULL, &vic, &info), 0);
	assert_int_equal(info->domain_attr->mr_mode, 0);
	assert_int_equal(info->next->domain_attr->mr_mode, 0);
	assert_int_equal(info->next->next->domain_attr->mr_mode, VIC_MR);
	assert_int_equal(info->next->next->tx_attr->inject_size, 950);
	fi_freeinfo(info);

	query.settings.driver = USD_DRIVER_SOCK;
	assert_int_equal(query_entry(&query, &vic, FI_EP_DGRAM, &info), 0);
	assert_int_equal(info->domain_attr->mr_mode, 0);
	fi_freeinfo(info);
}

static void remote_comm_and_string_addresses_came_with_1_5(void **state)
{
	struct usd_device_attrs device = mock_device("usnic_0", "eth0", "10.0.0.1/24");
	struct fi_info remote = { DOMAIN(.caps = FI_REMOTE_COMM) };
	struct fi_info strings = { .addr_format = FI_ADDR_STR };
	struct fi_info *info;

	assert_int_equal(first_entry(V(1, 4), &remote, &device, &info), -FI_EBADFLAGS);
	assert_int_equal(first_entry(V(1, 4), &strings, &device, &info), -FI_ENODATA);

	assert_int_equal(first_entry(V(1, 4), NULL, &device, &info), 0);
	assert_false((info->caps | info->domain_attr->caps) & FI_REMOTE_COMM);
	assert_int_equal(info->rx_attr->mode, API_LOCAL_MR);
	fi_freeinfo(info);

	assert_int_equal(first_entry(V(1, 5), &remote, &device, &info), 0);
	assert_true(info->caps & info->domain_attr->caps & FI_REMOTE_COMM);
	fi_freeinfo(info);

	assert_int_equal(first_entry(V(1, 5), &strings, &device, &info), 0);
	assert_string_equal(info->src_addr, "fi_sockaddr_in://10.0.0.1:0");
	assert_int_equal(info->src_addrlen, strlen(info->src_addr) + 1);
	fi_freeinfo(info);
}

static void registration_behaves_as_mr_mode_says(void **state)
{
	static const struct {
		uint32_t version;
		int mr_mode, behaviour;
	} rows[] = {
		{ V(1, 4), 0, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY },
		{ V(1, 5), API_MR_BASIC, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY },
		{ V(1, 5), API_MR_SCALABLE, 0 },
		{ V(1, 5), VIC_MR, 0 },
		{ V(1, 5), FI_MR_VIRT_ADDR, FI_MR_VIRT_ADDR },
		{ V(0, 0), 0, 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct fi_info info = { DOMAIN(.mr_mode = rows[i].mr_mode) };

		check_row(i, info_mr_behaviour(rows[i].version, &info) == rows[i].behaviour);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_follow_the_version),
		cmocka_unit_test(name_hints_need_the_form_of_their_version),
		cmocka_unit_test(opening_judges_names_by_their_form),
		cmocka_unit_test(dgram_modes_follow_the_version),
		cmocka_unit_test(only_dgram_on_a_vics_queues_needs_registration),
		cmocka_unit_test(remote_comm_and_string_addresses_came_with_1_5),
		cmocka_unit_test(registration_behaves_as_mr_mode_says),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
