/* SPDX-License-Identifier: BSD-2-Clause */
/* A queue that is full, and a device that is gone, played by wrappers around libusd's calls. */
#include "test/core/inside.h"

int __real_usd_send(struct usd_queue *queue, const struct usd_tx *tx, unsigned int count);
int __wrap_usd_send(struct usd_queue *queue, const struct usd_tx *tx, unsigned int count);
int __real_usd_recv(struct usd_queue *queue, struct usd_rx *rx, unsigned int max);
int __wrap_usd_recv(struct usd_queue *queue, struct usd_rx *rx, unsigned int max);

static atomic_bool full;
static bool gone;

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

#define fault_test(name) cmocka_unit_test_setup_teardown(name, setup, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		fault_test(sends_wait_for_room_and_leave_in_order),
		fault_test(a_wait_descriptor_asks_for_retries),
		fault_test(a_lost_device_fails_what_was_posted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
