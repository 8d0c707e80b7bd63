/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>
#include <usnic/fi_ext_usnic.h>

#include "test/core/rig.h"

static void assert_holds(struct fid_av *av, fi_addr_t index, const char *host, uint16_t port)
{
	struct sockaddr_in expected = rig_address(host, port);
	struct sockaddr_in found;
	size_t size = sizeof(found);

	assert_ok(fi_av_lookup(av, index, &found, &size));
	assert_int_equal(size, sizeof(found));
	assert_memory_equal(&found, &expected, sizeof(found));
}

static void both_types_grow_past_their_count(void **state)
{
	enum {
		COUNT = 50000
	};
	struct sockaddr_in *addrs = calloc(COUNT, sizeof(*addrs));
	fi_addr_t *indices = calloc(COUNT, sizeof(*indices));

	for (int i = 0; i < COUNT; i++)
		addrs[i] = rig_address("127.0.0.9", (uint16_t)(i + 1));
	for (enum fi_av_type type = FI_AV_MAP; type <= FI_AV_TABLE; type++) {
		struct fid_av *av = rig_av(*state, (struct fi_av_attr){ .type = type, .count = 4 });

		assert_int_equal(fi_av_insert(av, addrs, COUNT, indices, 0, NULL), COUNT);
		for (int i = 0; i < COUNT; i += 97)
			assert_holds(av, indices[i], "127.0.0.9", (uint16_t)(i + 1));
	}
	assert_int_equal(indices[COUNT - 1], COUNT - 1);
	free(addrs);
	free(indices);
}

static void removed_indices_are_reused_lowest_first(void **state)
{
	const struct rig *rig = *state;
	fi_addr_t removed[] = { 150, 3, 70 };
	fi_addr_t reused[4];
	size_t size = 0;

	assert_int_equal(fi_av_insertsym(rig->av, "127.0.0.1", 1, "1", 200, NULL, FI_MORE, NULL),
			 200);
	assert_ok(fi_av_remove(rig->av, removed, 3, 0));
	assert_refused(fi_av_lookup(rig->av, 3, NULL, &size), -FI_EINVAL, "3 is not in the AV");
	assert_refused(fi_av_remove(rig->av, removed, 1, 0), -FI_EINVAL, "150 is not in the AV");

	assert_int_equal(fi_av_insertsym(rig->av, "127.0.0.2", 1, "1", 4, reused, 0, NULL), 4);
	assert_memory_equal(reused, ((fi_addr_t[]){ 3, 70, 150, 200 }), sizeof(reused));
	assert_holds(rig->av, 70, "127.0.0.2", 2);
}

static void bad_addresses_fail_alone(void **state)
{
	const struct rig *rig = *state;
	struct sockaddr_in addrs[] = { rig_address("127.0.0.1", 1), rig_address("127.0.0.1", 2),
				       rig_address("0.0.0.0", 3), rig_address("127.0.0.1", 4) };
	fi_addr_t indices[4];
	int errors[] = { -1, -1, -1, -1 };

	addrs[1].sin_family = AF_UNIX;
	assert_int_equal(fi_av_insert(rig->av, addrs, 4, indices, FI_SYNC_ERR, errors), 2);
	assert_memory_equal(errors, ((int[]){ 0, FI_EINVAL, FI_EADDRNOTAVAIL, 0 }), sizeof(errors));
	assert_memory_equal(indices, ((fi_addr_t[]){ 0, FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL, 1 }),
			    sizeof(indices));
	assert_refused(fi_av_insert(rig->av, &addrs[1], 1, NULL, 0, NULL), 0, "malformed");
	assert_refused(fi_av_insert(rig->av, addrs, 1, NULL, FI_PEEK, NULL), -FI_EBADFLAGS,
		       "flags");
}

static void names_are_inserted_services_first(void **state)
{
	struct fid_av *av = ((struct rig *)*state)->av;
	fi_addr_t index;

	assert_int_equal(fi_av_insertsym(av, "127.0.0.255", 2, "5000", 2, NULL, 0, NULL), 4);
	assert_holds(av, 1, "127.0.0.255", 5001);
	assert_holds(av, 2, "127.0.1.0", 5000);
	assert_int_equal(fi_av_insertsvc(av, "localhost", "77", &index, 0, NULL), 1);
	assert_holds(av, index, "127.0.0.1", 77);
	assert_int_equal(fi_av_insertsvc(av, "fi_sockaddr_in://127.0.0.3:9", NULL, &index, 0, NULL),
			 1);
	assert_holds(av, index, "127.0.0.3", 9);

	assert_refused(fi_av_insertsvc(av, "127.0.0.1", "65536", &index, 0, NULL), 0,
		       "out of range");
	assert_int_equal(index, FI_ADDR_NOTAVAIL);
	assert_refused(fi_av_insertsym(av, "127.0.0.1", 1, "65535", 2, NULL, 0, NULL), 1, "65535");
	assert_refused(fi_av_insertsym(av, "localhost", 2, "1", 1, NULL, 0, NULL), 1,
		       "end in a number");
	assert_refused(fi_av_insertsym(av, "127.0.0.1", SIZE_MAX, "1", 2, NULL, 0, NULL),
		       -FI_EINVAL, "at most");
}

static void short_buffers_get_a_cut_address_and_the_full_size(void **state)
{
	static const char full[] = "fi_sockaddr_in://127.0.0.1:4000";
	struct fid_av *av = ((struct rig *)*state)->av;
	struct sockaddr_in addr = rig_address("127.0.0.1", 4000);
	char text[64];
	size_t size = sizeof(text);

	assert_string_equal(fi_av_straddr(av, &addr, text, &size), full);
	size = 6;
	assert_string_equal(fi_av_straddr(av, &addr, text, &size), "fi_so");
	assert_int_equal(size, sizeof(full));

	assert_int_equal(fi_av_insert(av, &addr, 1, NULL, 0, NULL), 1);
	memset(text, 'x', sizeof(text));
	size = 4;
	assert_ok(fi_av_lookup(av, 0, text, &size));
	assert_int_equal(size, sizeof(addr));
	assert_memory_equal(text, &addr, 4);
	assert_int_equal(text[4], 'x');
}

static void string_addresses_carry_data(void **state)
{
	const char *addrs[] = { "fi_sockaddr_in://127.0.0.1:4000", "127.0.0.1:http://" };
	struct fi_info *hints = rig_hints();
	char text[64];
	size_t size = sizeof(text);

	hints->addr_format = FI_ADDR_STR;

	struct rig *rig = rig_open(RIG_VERSION, hints);

	assert_int_equal(fi_av_insert(rig->av, addrs, 2, NULL, 0, NULL), 1);
	assert_ok(fi_av_lookup(rig->av, 0, text, &size));
	assert_string_equal(text, addrs[0]);

	struct port port = rig_port(rig, NULL, NULL);

	rig_echo(&port, CONTEXT(1));
	assert_ptr_equal(rig_completion(port.rx, NULL).op_context, CONTEXT(1));
	rig_close(rig);
}

static void asynchronous_errors_precede_the_completion(void **state)
{
	struct fid_eq *eq = rig_eq(*state, (struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC });
	struct fid_av *av = rig_av(*state, (struct fi_av_attr){ .flags = FI_EVENT });
	/* Loopback has no route to the second. */
	struct sockaddr_in addrs[] = { rig_address("127.0.0.1", 1), rig_address("192.0.2.1", 2),
				       rig_address("127.0.0.1", 3) };
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_entry entry;
	fi_addr_t indices[3];
	uint32_t event;

	assert_refused(fi_av_insert(av, addrs, 3, indices, 0, NULL), -FI_ENOEQ, "bind an EQ");
	assert_ok(fi_av_bind(av, &eq->fid, 0));
	assert_int_equal(fi_close(&eq->fid), -FI_EBUSY);
	assert_refused(fi_av_insert(av, addrs, 3, indices, 0, CONTEXT(1)), 0, "192.0.2.1");

	assert_int_equal(fi_eq_sread(eq, &event, &entry, sizeof(entry), PATIENCE_MS, 0),
			 -FI_EAVAIL);
	assert_int_equal(fi_eq_readerr(eq, &error, 0), sizeof(error));
	assert_ptr_equal(error.fid, &av->fid);
	assert_ptr_equal(error.context, CONTEXT(1));
	assert_int_equal(error.data, 1);
	assert_int_equal(error.err, FI_EHOSTUNREACH);
	assert_string_equal(fi_eq_strerror(eq, error.prov_errno, error.err_data, NULL, 0),
			    fi_strerror(FI_EHOSTUNREACH));

	assert_int_equal(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), sizeof(entry));
	assert_int_equal(event, FI_AV_COMPLETE);
	assert_ptr_equal(entry.context, CONTEXT(1));
	assert_int_equal(entry.data, 2);
	assert_int_equal(indices[1], FI_ADDR_NOTAVAIL);
	assert_holds(av, indices[2], "127.0.0.1", 3);
	assert_int_equal(fi_av_remove(av, &(fi_addr_t){ 1 }, 1, 0), -FI_EINVAL);

	assert_ok(fi_av_insert(av, addrs, 0, NULL, 0, CONTEXT(2)));
	assert_int_equal(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), sizeof(entry));
	assert_int_equal(entry.data, 0);
}

static void extension_gives_distances(void **state)
{
	struct fid_av *av = ((struct rig *)*state)->av;
	struct sockaddr_in near = rig_address("127.0.0.2", 0);
	struct sockaddr_in nowhere = rig_address("192.0.2.1", 0);
	struct fi_usnic_ops_av *ops;
	int metric;

	assert_int_equal(fi_open_ops(&av->fid, FI_USNIC_FABRIC_OPS_1, 0, (void **)&ops, NULL),
			 -FI_EINVAL);
	assert_ok(fi_open_ops(&av->fid, "av_ops 1", 0, (void **)&ops, NULL));
	assert_ok(ops->get_distance(av, &near, &metric));
	assert_int_equal(metric, 0);
	assert_ok(ops->get_distance(av, &nowhere, &metric));
	assert_int_equal(metric, -1);
}

static void attributes_are_checked_and_completed(void **state)
{
	const struct rig *rig = *state;
	struct fi_av_attr attr = { .name = "shared" };
	struct fid_av *av;

	assert_refused(fi_av_open(rig->domain, &attr, &av, NULL), -FI_ENOSYS, "shared");
	attr.name = NULL;
	assert_ok(fi_av_open(rig->domain, &attr, &av, NULL));
	assert_int_not_equal(attr.type, FI_AV_UNSPEC);
	assert_ok(fi_close(&av->fid));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(both_types_grow_past_their_count),
		rig_test(removed_indices_are_reused_lowest_first),
		rig_test(bad_addresses_fail_alone),
		rig_test(names_are_inserted_services_first),
		rig_test(short_buffers_get_a_cut_address_and_the_full_size),
		cmocka_unit_test(string_addresses_carry_data),
		rig_test(asynchronous_errors_precede_the_completion),
		rig_test(extension_gives_distances),
		rig_test(attributes_are_checked_and_completed),
	};

	rig_set_environment();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
