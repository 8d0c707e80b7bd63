/* SPDX-License-Identifier: BSD-2-Clause */
/* A queue that is full, and a device that is gone, played by wrappers around libusd's calls. */
#include "test/core/inside.h"

int __real_usd_send(struct usd_queue *queue, const struct usd_tx *tx, unsigned int count);
int __wrap_usd_send(struct usd_queue *queue, const struct usd_tx *tx, unsigned int count);
int __real_usd_recv(struct usd_queue *queue, struct usd_rx *rx, unsigned int max);
int __wrap_usd_recv(struct usd_queue *queue, struct usd_rx *rx, unsigned int max);
int __wrap_usd_flush(struct usd_queue *queue);

static atomic_bool full;
static atomic_bool gone;
static int flushes_needed;

int __wrap_usd_flush(struct usd_queue *queue)
{
	return flushes_needed && --flushes_needed ? -ENETDOWN : 0;
}

/* Takes at most three at a time, so that batches are cut short too. */
int __wrap_usd_send(struct usd_queue *queue, const struct usd_tx *tx, unsigned int count)
{
	if (gone)
		return -ENODEV;
	return full ? 0 : __real_usd_send(queue, tx, MIN(count, 3));
}

int __wrap_usd_recv(struct usd_queue *queue, struct usd_rx *rx, unsigned int max)
{
	return gone ? -ENODEV : __real_usd_recv(queue, rx, max);
}

enum {
	DEPTH = 48
};

static int setup(void **state)
{
	struct fi_info *hints = rig_hints();

	hints->tx_attr->size = DEPTH;

	struct rig *rig = inside_open(hints);

	rig->info->tx_attr->size = DEPTH;
	rig->av = rig_av(rig, (struct fi_av_attr){ 0 });
	full = gone = false;
	*state = rig;
	return 0;
}

static void make_room(void *arg)
{
	full = false;
}

static void lose_device(void *arg)
{
	gone = true;
}

static void sends_wait_for_room_and_leave_in_order(void **state)
{
	struct port port = rig_port(*state, NULL, NULL);
	int got[DEPTH];

	full = true;
	for (int i = 0; i < DEPTH; i++) {
		assert_ok(fi_recv(port.ep, &got[i], sizeof(i), NULL, FI_ADDR_UNSPEC, NULL));
		assert_ok(fi_inject(port.ep, &i, sizeof(i), port.addr));
	}
	assert_int_equal(fi_inject(port.ep, "", 0, port.addr), -FI_EAGAIN);

	/* No descriptor tells the sleeper of the room. */
	pthread_t thread = rig_later(make_room, NULL);
	struct fi_cq_msg_entry entry;

	for (int i = 0; i < DEPTH; i++) {
		assert_int_equal(fi_cq_sread(port.rx, &entry, 1, NULL, -1), 1);
		assert_int_equal(got[i], i);
	}
	assert_ok(pthread_join(thread, NULL));
}

static void a_wait_descriptor_asks_for_retries(void **state)
{
	const struct rig *rig = *state;
	struct port port = rig_port(*state, NULL, NULL);
	struct fid *fid = &port.tx->fid;
	int fd;

	full = true;
	assert_ok(fi_send(port.ep, "", 0, NULL, port.addr, CONTEXT(1)));
	assert_ok(fi_control(fid, FI_GETWAIT, &fd));
	assert_ok(fi_trywait(rig->fabric, &fid, 1));
	full = false;
	assert_true(rig_is_readable(fd, PATIENCE_MS));
	assert_ptr_equal(rig_completion(port.tx, NULL).op_context, CONTEXT(1));
	assert_ok(fi_trywait(rig->fabric, &fid, 1));
	assert_false(rig_is_readable(fd, MOMENT_MS));
}

static void a_lost_device_fails_what_was_posted(void **state)
{
	struct port port = rig_port(*state, NULL, NULL);

	full = true;
	assert_ok(fi_send(port.ep, "", 0, NULL, port.addr, CONTEXT(0)));
	for (int i = 1; i <= 2; i++)
		assert_ok(fi_recv(port.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(i)));
	gone = true;
	for (int i = 0; i <= 2; i++) {
		struct fi_cq_err_entry error = rig_error(i ? port.rx : port.tx);

		assert_ptr_equal(error.op_context, CONTEXT(i));
		assert_int_equal(error.err, FI_ENODEV);
	}
	assert_int_equal(fi_inject(port.ep, "", 0, port.addr), -FI_ENODEV);
}

static void a_sleeper_learns_that_the_device_is_gone(void **state)
{
	struct port port = rig_port(*state, NULL, NULL);
	struct fi_cq_msg_entry entry;

	assert_ok(fi_recv(port.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));

	pthread_t thread = rig_later(lose_device, NULL);

	assert_int_equal(fi_cq_sread(port.rx, &entry, 1, NULL, -1), -FI_EAVAIL);
	assert_int_equal(rig_error(port.rx).err, FI_ENODEV);
	assert_ok(pthread_join(thread, NULL));
}

static void closing_waits_for_injected_sends(void **state)
{
	struct port from = rig_port(*state, NULL, NULL), to = rig_port(*state, NULL, NULL);

	full = true;
	for (int i = 0; i < DEPTH; i++) {
		assert_ok(fi_recv(to.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		assert_ok(fi_inject(from.ep, "", 0, to.addr));
	}

	pthread_t thread = rig_later(make_room, NULL);

	rig_close_early(*state, from.ep);
	for (int i = 0; i < DEPTH; i++)
		rig_completion(to.rx, NULL);
	assert_ok(pthread_join(thread, NULL));
}

static void a_ring_that_holds_sends_back_is_flushed_with_no_receive_posted(void **state)
{
	const struct rig *rig = *state;
	struct port port = rig_port(*state, NULL, NULL);
	struct fid *fid = &port.tx->fid;
	int fd;

	assert_ok(fi_control(fid, FI_GETWAIT, &fd));
	flushes_needed = 10;
	while (flushes_needed) {
		assert_ok(fi_trywait(rig->fabric, &fid, 1));
		assert_true(!flushes_needed || rig_is_readable(fd, PATIENCE_MS));
	}
}

static void automatic_progress_needs_no_call(void **state)
{
	struct fi_info *hints = rig_hints();

	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;

	struct rig *rig = inside_open(hints);
	atomic_int got = 0;

	rig->av = rig_av(rig, (struct fi_av_attr){ 0 });

	struct port port = rig_port(rig, NULL, NULL);

	full = true;
	assert_ok(fi_recv(port.ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
	assert_ok(fi_inject(port.ep, &(int){ 1 }, sizeof(int), port.addr));
	full = false;
	for (int waited = 0; !atomic_load(&got); waited++) {
		assert_in_range(waited, 0, PATIENCE_MS);
		rig_sleep(1);
	}
	assert_ptr_equal(rig_completion(port.rx, NULL).op_context, CONTEXT(1));
	rig_close(rig);
}

static void error_entries_have_a_source_from_api_1_20(void **state)
{
	const struct rig *rig = *state;
	struct port port = rig_port(*state, NULL, NULL);
	const size_t at = offsetof(struct fi_cq_err_entry, err_data_size) / sizeof(fi_addr_t) + 1;

	for (unsigned int minor = 19; minor <= 20; minor++) {
		union {
			struct fi_cq_err_entry entry;
			fi_addr_t words[16];
		} error = { .words = { 0 } };

		rig->fabric->api_version = FI_VERSION(1, minor);
		assert_ok(fi_recv(port.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
		assert_ok(fi_cancel(&port.ep->fid, CONTEXT(1)));
		assert_int_equal(fi_cq_readerr(port.rx, &error.entry, 0), 1);
		assert_int_equal(error.words[at], minor == 20 ? FI_ADDR_NOTAVAIL : 0);
	}
}

#define fault_test(name) cmocka_unit_test_setup_teardown(name, setup, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		fault_test(sends_wait_for_room_and_leave_in_order),
		fault_test(a_wait_descriptor_asks_for_retries),
		fault_test(a_lost_device_fails_what_was_posted),
		fault_test(a_sleeper_learns_that_the_device_is_gone),
		fault_test(closing_waits_for_injected_sends),
		fault_test(a_ring_that_holds_sends_back_is_flushed_with_no_receive_posted),
		fault_test(automatic_progress_needs_no_call),
		fault_test(error_entries_have_a_source_from_api_1_20),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
