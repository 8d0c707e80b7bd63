/* SPDX-License-Identifier: BSD-2-Clause */
/* One NIC queue among ports, threads and processes, and what is left when they end. */
#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/xdp/hosts.h"

#define THREADS 4
#define MANY 40

static int open_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	int count = 0;

	assert_non_null(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static void expect_detached(void)
{
	uint64_t deadline = now_ms() + PATIENCE_MS;

	while (attached_program(1) && now_ms() < deadline)
		usleep(1000);
	assert_int_equal(attached_program(1), 0);
}

static void last_close_leaves_nothing_and_reopening_works_at_once(void **state)
{
	struct end far = open_end(2, USD_DRIVER_SOCK, 0);
	int descriptors = open_descriptors();

	for (int round = 0; round < 3; round++) {
		struct end first = open_end(1, USD_DRIVER_XDP, 7000);
		struct end second = open_end(1, USD_DRIVER_XDP, 7001);

		assert_int_equal(driver_of(first), USD_DRIVER_XDP);
		close_end(first);
		assert_int_not_equal(attached_program(1), 0);
		exchange(second, far, 100, 0);
		assert_int_equal(stats_of(second).rx_via_kernel, 0);
		close_end(second);
		assert_int_equal(attached_program(1), 0);
	}
	assert_int_equal(open_descriptors(), descriptors);
	close_end(far);
}

static bool is_readable(struct end end)
{
	int fds[USD_QUEUE_MAX_FDS];
	bool readable = false;

	for (int i = usd_queue_fds(end.queue, fds); i--;)
		readable |= poll(&(struct pollfd){ .fd = fds[i], .events = POLLIN }, 1, 0) > 0;
	return readable;
}

static void unread_port_neither_starves_nor_wakes_another(void **state)
{
	struct end far = open_end(2, USD_DRIVER_XDP, 0);
	struct end unread = open_end(1, USD_DRIVER_XDP, 0);
	struct end busy = open_end(1, USD_DRIVER_XDP, 0);

	introduce(busy, far);
	for (uint32_t i = 0; i < 20000; i++)
		send_pattern(far, unread.addr, 8, i);
	assert_true(stats_of(unread).rx_overflow > 0);
	assert_true(is_readable(unread));
	assert_int_equal(usd_queue_arm(unread.queue), -EAGAIN);
	assert_int_equal(usd_queue_arm(busy.queue), 0);
	assert_false(is_readable(busy));

	for (uint32_t round = 0; round < 20; round++) {
		uint32_t capacity = usd_queue_info(busy.queue)->recv_capacity;

		for (uint32_t i = 0; i < capacity; i++)
			send_pattern(far, busy.addr, 8, i);
		for (uint32_t i = 0; i < capacity; i++)
			expect_pattern(busy, far.addr, 8, i);
	}
	assert_int_equal(stats_of(busy).rx_via_kernel, 0);
	expect_pattern(unread, far.addr, 8, 0);
	close_end(unread);
	close_end(busy);
	close_end(far);
}

static void ports_closed_with_unread_data_give_their_frames_back(void **state)
{
	struct end far = open_end(2, USD_DRIVER_XDP, 0);
	struct end keeper = open_end(1, USD_DRIVER_XDP, 0);

	introduce(keeper, far);
	for (int round = 0; round < MANY; round++) {
		struct end brief = open_end(1, USD_DRIVER_XDP, 7000);

		assert_int_equal(driver_of(brief), USD_DRIVER_XDP);
		expect_nothing(brief);
		for (uint32_t i = 0; i < 200; i++)
			send_pattern(far, brief.addr, 8, i);
		exchange(keeper, far, 8, 0);
		expect_pattern(brief, far.addr, 8, 0);
		assert_int_equal(stats_of(brief).rx_overflow, 0);
		close_end(brief);
	}
	close_end(keeper);
	close_end(far);
}

static void ports_past_the_frames_fall_back_with_a_warning(void **state)
{
	struct end far = open_end(2, USD_DRIVER_SOCK, 0);
	struct end ends[MANY];
	int bypassing = 0;

	take_warnings("");
	for (int i = 0; i < MANY; i++) {
		ends[i] = open_end(1, USD_DRIVER_XDP, 0);
		bypassing += driver_of(ends[i]) == USD_DRIVER_XDP;
	}
	assert_in_range(bypassing, 16, MANY - 1);
	assert_int_equal(take_warnings("have all the frames"), MANY - bypassing);
	/* All of them can be full at once. */
	for (int i = 0; i < bypassing; i++)
		for (uint32_t n = 0; n < usd_queue_info(ends[i].queue)->recv_capacity; n++)
			send_pattern(far, ends[i].addr, 8, n);
	for (int i = 0; i < bypassing; i++)
		for (uint32_t n = 0; n < usd_queue_info(ends[i].queue)->recv_capacity; n++)
			expect_pattern(ends[i], far.addr, 8, n);
	for (int i = 0; i < MANY; i++)
		exchange(ends[i], far, 100, 0);
	for (int i = 0; i < MANY; i++)
		close_end(ends[i]);
	close_end(far);
}

static void *exchange_bursts(void *argument)
{
	struct end near = open_end(1, USD_DRIVER_XDP, 0);
	struct end far = open_end(2, USD_DRIVER_XDP, 0);
	uint32_t seed = near.addr.port_be;

	introduce(near, far);
	for (uint32_t round = 0; round < 300; round++, seed += 16) {
		for (uint32_t i = 0; i < 16; i++)
			send_pattern(far, near.addr, 200, seed + i);
		for (uint32_t i = 0; i < 16; i++)
			expect_pattern(near, far.addr, 200, seed + i);
		exchange(near, far, 1000, seed);
	}
	*(bool *)argument = driver_of(near) == USD_DRIVER_XDP && !stats_of(near).rx_via_kernel;
	close_end(near);
	close_end(far);
	return NULL;
}

static void threads_all_bypass_the_kernel(void **state)
{
	pthread_t threads[THREADS];
	bool bypassed[THREADS] = { false };

	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, exchange_bursts, &bypassed[i]),
				 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	for (int i = 0; i < THREADS; i++)
		assert_true(bypassed[i]);
}

static void second_process_falls_back_and_survives_the_first(void **state)
{
	struct end far = open_end(2, USD_DRIVER_SOCK, 0);
	enum usd_driver driver;
	pid_t first = start_echo(7000, &driver);
	struct end second;
	struct end third;

	assert_int_equal(driver, USD_DRIVER_XDP);
	take_warnings("");
	second = open_end(1, USD_DRIVER_XDP, 7001);
	assert_int_equal(driver_of(second), USD_DRIVER_SOCK);
	assert_int_equal(take_warnings("other processes have every NIC queue"), 1);
	expect_echo(far, 7000);
	exchange(second, far, 100, 0);

	kill_child(first);
	expect_detached();
	exchange(second, far, 100, 1);
	third = open_end(1, USD_DRIVER_XDP, 7000);
	assert_int_equal(driver_of(third), USD_DRIVER_XDP);
	exchange(third, far, 100, 2);
	close_end(third);
	close_end(second);
	close_end(far);
}

static void forked_child_holds_neither_program_nor_queue(void **state)
{
	struct end far = open_end(2, USD_DRIVER_SOCK, 0);
	struct end near = open_end(1, USD_DRIVER_XDP, 0);
	pid_t idler = start_child();
	struct usd_rx rx;
	pid_t closer;
	int status;

	if (!idler)
		_exit(pause());
	closer = start_child();
	if (!closer) {
		assert_int_equal(usd_recv(near.queue, &rx, 1), -ENODEV);
		close_end(near);
		_exit(0);
	}
	assert_int_equal(waitpid(closer, &status, 0), closer);
	assert_int_equal(status, 0);
	exchange(near, far, 100, 0);
	assert_int_equal(stats_of(near).rx_via_kernel, 0);

	close_end(near);
	expect_detached();
	near = open_end(1, USD_DRIVER_XDP, 0);
	assert_int_equal(driver_of(near), USD_DRIVER_XDP);
	kill_child(idler);
	close_end(near);
	close_end(far);
}

static void program_that_we_run_inherits_nothing(void **state)
{
	struct end near = open_end(1, USD_DRIVER_XDP, 0);
	struct end other = open_end(1, USD_DRIVER_XDP, 0);

	assert_int_equal(
		run(1, "! ls -l /proc/self/fd | grep -E ' ([3-9]|[0-9]{2,}) -> .*(socket|bpf)'"),
		0);
	close_end(other);
	close_end(near);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(last_close_leaves_nothing_and_reopening_works_at_once),
		cmocka_unit_test(unread_port_neither_starves_nor_wakes_another),
		cmocka_unit_test(ports_closed_with_unread_data_give_their_frames_back),
		cmocka_unit_test(ports_past_the_frames_fall_back_with_a_warning),
		cmocka_unit_test(threads_all_bypass_the_kernel),
		cmocka_unit_test(second_process_falls_back_and_survives_the_first),
		cmocka_unit_test(forked_child_holds_neither_program_nor_queue),
		cmocka_unit_test(program_that_we_run_inherits_nothing),
	};

	need_hosts(argv[0], "1500", "1");
	return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
