/* SPDX-License-Identifier: BSD-2-Clause */
/* CQs, EQs and counters, read without blocking for long. */
#include "test/core/rig.h"

#define LEGACY_LOCAL_MR (1ULL << 55)

static void each_format_writes_its_own_size(void **state)
{
	static const size_t sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};

	for (enum fi_cq_format format = 0; format <= FI_CQ_FORMAT_TAGGED; format++) {
		struct fid_cq *cq = rig_cq(*state, (struct fi_cq_attr){ .format = format });
		struct port port = rig_port(*state, cq, NULL);
		size_t words = sizes[format] / sizeof(uint64_t);
		uint64_t read[32];

		memset(read, 0xff, sizeof(read));
		assert_ok(fi_send(port.ep, "a", 1, NULL, port.addr, CONTEXT(1)));
		assert_ok(fi_send(port.ep, "b", 1, NULL, port.addr, CONTEXT(2)));
		assert_int_equal(fi_cq_read(cq, NULL, 0), 0);
		assert_int_equal(fi_cq_read(cq, read, 4), 2);
		assert_int_equal(read[0], (uintptr_t)CONTEXT(1));
		assert_int_equal(read[words], (uintptr_t)CONTEXT(2));
		if (words > 1)
			assert_int_equal(read[words + 1], FI_MSG | FI_SEND);
		assert_int_equal(read[2 * words], UINT64_MAX);
		assert_int_equal(fi_cq_read(cq, read, 4), -FI_EAGAIN);
	}
}

static void a_small_cq_grows_and_keeps_its_order(void **state)
{
	struct fid_cq *cq = rig_cq(*state, (struct fi_cq_attr){ .size = 1 });
	struct port port = rig_port(*state, cq, NULL);
	struct fi_cq_entry entry;
	int read = 0;

	/* Reading one in three keeps the ring wrapped while it grows. */
	for (int sent = 0; read < 3000; sent++) {
		if (sent < 3000)
			assert_ok(fi_send(port.ep, "", 0, NULL, port.addr, CONTEXT(sent)));
		if (sent % 3 == 2 || sent >= 3000) {
			assert_int_equal(fi_cq_read(cq, &entry, 1), 1);
			assert_ptr_equal(entry.op_context, CONTEXT(read++));
		}
	}
	assert_int_equal(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
}

static void errors_keep_their_place(void **state)
{
	struct fid_cq *cq = rig_cq(*state, (struct fi_cq_attr){ 0 });
	struct port port = rig_port(*state, cq, cq);
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_entry entries[4];

	assert_ok(fi_send(port.ep, "", 0, NULL, port.addr, CONTEXT(1)));
	assert_ok(fi_recv(port.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
	assert_ok(fi_cancel(&port.ep->fid, CONTEXT(2)));
	assert_ok(fi_send(port.ep, "", 0, NULL, port.addr, CONTEXT(3)));

	assert_int_equal(fi_cq_readerr(cq, &error, 0), -FI_EAGAIN);
	assert_int_equal(fi_cq_read(cq, entries, 4), 1);
	assert_int_equal(fi_cq_read(cq, entries, 4), -FI_EAVAIL);
	assert_int_equal(fi_cq_readerr(cq, &error, 0), 1);
	assert_ptr_equal(error.op_context, CONTEXT(2));
	assert_string_equal(fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0),
			    fi_strerror(FI_ECANCELED));
	assert_int_equal(fi_cq_read(cq, entries, 4), 1);
	assert_ptr_equal(entries[0].op_context, CONTEXT(3));
}

/* Truncate a datagram, and read the error into @error. */
static void read_truncation(const struct port *port, struct fi_cq_err_entry *error)
{
	struct fi_cq_msg_entry entry;

	assert_ok(fi_recv(port->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	assert_ok(fi_inject(port->ep, "four", 4, port->addr));
	assert_int_equal(fi_cq_sread(port->rx, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
	assert_int_equal(fi_cq_readerr(port->rx, error, 0), 1);
	assert_int_equal(error->err, FI_ETRUNC);
}

static void error_data_is_copied_cut_or_lent(void **state)
{
	struct port port = rig_port(*state, NULL, NULL);
	char mine[16] = "xxxxxxxxxxxxxxx";
	struct fi_cq_err_entry error = { .err_data = mine, .err_data_size = 11 };
	char text[128];

	read_truncation(&port, &error);
	assert_ptr_equal(error.err_data, mine);
	assert_int_equal(error.err_data_size, 11);
	assert_memory_equal(mine, "a datagram\0xxxx", sizeof(mine));

	error.err_data_size = 0;
	read_truncation(&port, &error);
	assert_ptr_not_equal(error.err_data, mine);
	fi_cq_strerror(port.rx, error.prov_errno, error.err_data, text, sizeof(text));
	assert_int_equal(error.err_data_size, strlen(text) + 1);
	assert_non_null(strstr(text, "4 bytes from 127.0.0.1:"));
}

static void old_error_entries_end_before_err_data_size(void **state)
{
	struct fi_info *hints = rig_hints();
	char mine[8] = "mine";
	struct fi_cq_err_entry error = { .err_data = mine, .err_data_size = sizeof(mine) };

	hints->mode = LEGACY_LOCAL_MR;

	struct rig *rig = rig_open(FI_VERSION(1, 4), hints);
	struct port port = rig_port(rig, NULL, NULL);

	read_truncation(&port, &error);
	assert_non_null(strstr(error.err_data, "4 bytes"));
	assert_string_equal(mine, "mine");
	assert_int_equal(error.err_data_size, sizeof(mine));
	rig_close(rig);
}

static void unsupported_attributes_are_named(void **state)
{
	const struct rig *rig = *state;
	struct fi_cq_attr mutex = { .wait_obj = FI_WAIT_MUTEX_COND };
	struct fi_cq_attr no_set = { .wait_obj = FI_WAIT_SET };
	struct fi_cq_attr flags = { .flags = FI_PEEK };
	struct fid_cq *cq = rig_cq(*state, (struct fi_cq_attr){ .wait_obj = FI_WAIT_NONE });
	struct fi_cq_entry entry;
	int fd;

	assert_refused(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_ENOSYS, "FI_WAIT_NONE");
	assert_refused(fi_control(&cq->fid, FI_GETWAIT, &fd), -FI_ENODATA, "FI_WAIT_FD");
	assert_refused(fi_cq_open(rig->domain, &mutex, &cq, NULL), -FI_ENOSYS, "wait object");
	assert_refused(fi_cq_open(rig->domain, &no_set, &cq, NULL), -FI_EINVAL, "wait set");
	assert_refused(fi_cq_open(rig->domain, &flags, &cq, NULL), -FI_EBADFLAGS, "flags");
}

static void an_eq_grows_and_can_be_peeked(void **state)
{
	struct fid_eq *eq = rig_eq(*state, (struct fi_eq_attr){ .size = 2, .flags = FI_WRITE });
	struct fid_eq *read_only = rig_eq(*state, (struct fi_eq_attr){ 0 });
	struct fi_eq_entry entry = { 0 };
	struct fi_eq_err_entry error = { 0 };
	uint32_t event;

	assert_refused(fi_eq_write(read_only, FI_NOTIFY, &entry, sizeof(entry), 0), -FI_EINVAL,
		       "FI_WRITE");
	for (entry.data = 0; entry.data < 100; entry.data++)
		assert_int_equal(fi_eq_write(eq, 7, &entry, sizeof(entry), 0), sizeof(entry));
	assert_int_equal(fi_eq_readerr(eq, &error, 0), -FI_EAGAIN);
	assert_refused(fi_eq_read(eq, &event, &entry, 8, 0), -FI_ETOOSMALL, "24 bytes");
	/* The last is left for closing to free. */
	for (uint64_t i = 0; i < 99; i++) {
		assert_int_equal(fi_eq_read(eq, &event, &entry, sizeof(entry), FI_PEEK),
				 sizeof(entry));
		assert_int_equal(entry.data, i);
		assert_int_equal(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), sizeof(entry));
		assert_int_equal(entry.data, i);
		assert_int_equal(event, 7);
	}
	assert_int_equal(fi_eq_read(read_only, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
}

static void a_counter_keeps_two_values(void **state)
{
	struct fid_cntr *cntr =
		rig_cntr(*state, (struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC });

	assert_ok(fi_cntr_set(cntr, 1ULL << 40));
	assert_ok(fi_cntr_add(cntr, 2));
	assert_ok(fi_cntr_seterr(cntr, 5));
	assert_ok(fi_cntr_adderr(cntr, 1));
	assert_int_equal(fi_cntr_read(cntr), (1ULL << 40) + 2);
	assert_int_equal(fi_cntr_readerr(cntr), 6);
	assert_ok(fi_cntr_wait(cntr, 1ULL << 40, 0));
	assert_int_equal(fi_cntr_wait(cntr, 1ULL << 41, 1), -FI_ETIMEDOUT);
}

static void an_unread_failure_ends_a_counter_wait_once(void **state)
{
	struct fid_cntr *cntr =
		rig_cntr(*state, (struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC });
	struct port port = rig_port_begin(*state, NULL, NULL, 0);

	assert_ok(fi_ep_bind(port.ep, &cntr->fid, FI_RECV));
	rig_port_enable(*state, &port);
	assert_ok(fi_recv(port.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
	assert_ok(fi_cancel(&port.ep->fid, CONTEXT(1)));
	assert_int_equal(fi_cntr_wait(cntr, 1, PATIENCE_MS), -FI_EAVAIL);
	assert_int_equal(fi_cntr_wait(cntr, 1, 0), -FI_ETIMEDOUT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(each_format_writes_its_own_size),
		rig_test(a_small_cq_grows_and_keeps_its_order),
		rig_test(errors_keep_their_place),
		rig_test(error_data_is_copied_cut_or_lent),
		cmocka_unit_test(old_error_entries_end_before_err_data_size),
		rig_test(unsupported_attributes_are_named),
		rig_test(an_eq_grows_and_can_be_peeked),
		rig_test(a_counter_keeps_two_values),
		rig_test(an_unread_failure_ends_a_counter_wait_once),
	};

	rig_set_environment();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
