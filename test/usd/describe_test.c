/* SPDX-License-Identifier: BSD-2-Clause */
/* How usd_devinfo shows a VIC, here one with no address. */
#include "usd/tools/describe.h"

#include <json_pointer.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/usd/support.h"

static const struct usd_device_attrs vic = {
	.name = "usnic_0",
	.ifname = "eth4",
	.mac = { 0x58, 0xac, 0x78, 0xf2, 0x8b, 0xde },
	.is_vic = true,
	.speed_mbps = 40000,
	.vic = {
		.vendor_id = 0x1137,
		.device_id = 0x14d,
		.model = "VIC 1385",
		.product_id = "UCSC-PCIE-C40Q-03",
		.firmware = "4.1(1d)",
		.num_vf = 64,
		.cq_per_vf = 4,
		.capabilities = 1 << 1 | 1 << 4,
	},
};

static void expect_output(void (*describe)(const struct usd_device_attrs *),
			  const struct usd_device_attrs *device, const char *wanted)
{
	FILE *saved = stdout;
	char *text;
	size_t size;

	stdout = open_memstream(&text, &size);
	describe(device);
	fclose(stdout);
	stdout = saved;
	if (!strstr(text, wanted))
		fail_msg("\"%s\" is not in:\n%s", wanted, text);
	free(text);
}

static void the_long_form_has_the_cards_fields(void **state)
{
	static const char *const lines[] = {
		"\tIP Address:              <IP not set>\n",
		"\tNetmask:                 <netmask not set>\n",
		"\tBandwidth:               40 Gb/s\n",
		"\tDevice ID:               UCSC-PCIE-C40Q-03 [VIC 1385] [0x014d]\n",
		"\tVendor ID:               4407\n",
		"\tMax CQ:                  256\n",
		"\t  Map per res:           yes\n",
		"\t  PIO sends:             no\n",
		"\t  CQ interrupts:         yes\n",
		"\t  sock:                  not usable: eth4 has no IPv4 address",
	};

	for (size_t i = 0; i < USD_COUNT(lines); i++)
		expect_output(describe_in_full, &vic, lines[i]);
}

static void a_card_without_a_model_goes_by_its_product_id(void **state)
{
	struct usd_device_attrs nameless = vic;

	expect_output(describe_briefly, &vic,
		      "usnic_0: eth4 58:ac:78:f2:8b:de <IP not set> VIC 1385 4.1(1d) DOWN\n");
	nameless.vic.model[0] = '\0';
	expect_output(describe_briefly, &nameless, "> UCSC-PCIE-C40Q-03 4.1(1d) DOWN\n");
	expect_output(describe_in_full, &nameless, " UCSC-PCIE-C40Q-03 [0x014d]\n");
}

static void json_has_the_card_and_null_for_what_is_unset(void **state)
{
	static const char *const fields[][2] = {
		{ "/ip_address", "null" },  { "/fabric", "null" },
		{ "/speed_mbps", "40000" }, { "/vic/firmware", "\"4.1(1d)\"" },
		{ "/vic/vfs", "64" },	    { "/vic/pio_sends", "false" },
	};
	json_object *object = json_object_new_object(), *value;

	describe_as_json(&vic, object);
	for (size_t i = 0; i < USD_COUNT(fields); i++) {
		assert_int_equal(json_pointer_get(object, fields[i][0], &value), 0);
		assert_string_equal(json_object_to_json_string(value), fields[i][1]);
	}
	json_object_put(object);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_long_form_has_the_cards_fields),
		cmocka_unit_test(a_card_without_a_model_goes_by_its_product_id),
		cmocka_unit_test(json_has_the_card_and_null_for_what_is_unset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
