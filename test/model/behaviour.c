/* SPDX-License-Identifier: BSD-2-Clause */
/* What the model does for a correct driver, with and without faults. Run by behaviour.sh. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <poll.h>
#include <setjmp.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#include <rdma/ib_user_verbs.h>

#include "test/model/hosts.h"
#include "test/model/toy.h"

#define FIRST 0x8000
#define LAST 0x4000
#define ALL_GOOD 0xab
#define UDP_CHECKSUM_GOOD 0x01
#define FCS_GOOD 0x80
#define FRAGMENT 0x40
#define TRUNCATED 0x4000
#define SETTLE 20000 /* microseconds in which something that must not happen has its chance */

enum {
	QP_FATAL = 1,
	DEVICE_FATAL = 8,
	PORT_ACTIVE,
	PORT_ERROR,
	ADDRESS_CHANGE = 18
};

static struct toy toy;
static bool choice; /* the answer to both choices about checksums */

static void inject(const char *event)
{
	int fd = open("/dev/infiniband/control", O_WRONLY);

	assert_int_equal(write(fd, event, strlen(event)), strlen(event));
	close(fd);
}

static void set_link(char *setting, char *value)
{
	char *arguments[] = { "ip", "link", "set", "eth0", setting, value, NULL };
	int status;
	pid_t pid;

	assert_int_equal(posix_spawnp(&pid, "ip", NULL, NULL, arguments, environ), 0);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}

static bool readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, milliseconds) == 1;
}

static void expect_event(uint32_t type)
{
	struct ib_uverbs_async_event_desc event;

	assert_true(readable(toy.events, 10000));
	assert_int_equal(read(toy.events, &event, sizeof(event)), sizeof(event));
	assert_int_equal(event.event_type, type);
	if (type == QP_FATAL)
		assert_int_equal(event.element, (uintptr_t)&toy);
}

static void post_buffer(void)
{
	toy_receive(&toy, toy.memory->in, sizeof(toy.memory->in));
}

static void send_to_self(uint16_t payload)
{
	toy_send(&toy, toy.memory->out, toy_frame(&toy, payload), EOP | SIGNALLED);
	toy_next_send(&toy);
}

static struct toy_completion round_trip(uint16_t payload)
{
	post_buffer();
	send_to_self(payload);
	return toy_next_receive(&toy);
}

static void expect_receive(unsigned int index, unsigned int bytes, unsigned int flags)
{
	struct toy_completion entry = toy_next_receive(&toy);

	assert_int_equal(entry.index, index);
	assert_int_equal(entry.bytes, bytes);
	assert_int_equal(entry.flags, flags);
	assert_int_equal(entry.type, 0x87);
}

static void rebuild(void)
{
	toy_destroy_qp(&toy);
	assert_int_equal(toy_create_qp(&toy), 0);
	toy_set_up(&toy);
	toy_activate(&toy);
}

static int start(void **state)
{
	toy_start(&toy, TOY_PORT);
	return 0;
}

static int finish(void **state)
{
	inject("heal");
	toy_close(&toy);
	return 0;
}

static void frames_spill_and_skip_unused_buffers(void **state)
{
	for (int i = 0; i < 2; i++) {
		toy_receive(&toy, toy.memory->in, 42);
		toy_receive(&toy, toy.memory->in + 42, CONTINUES | 500);
		toy_receive(&toy, toy.memory->in + 542, CONTINUES | 500);
	}
	send_to_self(100);
	expect_receive(FIRST | 0, 42, 0);
	expect_receive(LAST | 1, 100, ALL_GOOD);
	send_to_self(1001);
	expect_receive(FIRST | 3, 42, 0);
	expect_receive(4, 500, 0);
	expect_receive(LAST | 5, TRUNCATED, 0);
	assert_memory_equal(toy.memory->in + 42, toy.memory->out + 42, 1000);
	assert_int_equal(toy.memory->in[1042], 0);
}

static void frame_without_a_buffer_is_dropped_and_short_one_padded(void **state)
{
	send_to_self(100);
	assert_int_equal(round_trip(1).bytes, 60);
}

static void only_filtered_ports_bypass_the_kernel(void **state)
{
	int other = open_bound(1, TOY_PORT + 1);
	int to_toy = open_peer(0, TOY_PORT), to_other = open_peer(0, TOY_PORT + 1);

	post_buffer();
	assert_int_equal(send(to_toy, "card", 4, 0), 4);
	assert_int_equal(send(to_other, "kernel", 6, 0), 6);
	expect_receive(FIRST | LAST, 60, ALL_GOOD);
	assert_memory_equal(toy.memory->in + TOY_HEADERS, "card", 4);
	assert_int_equal(recv(other, NULL, 0, MSG_TRUNC), 6);
	assert_false(readable(toy.socket, SETTLE / 1000));

	assert_int_equal(toy_modify(&toy, STATE_ERR), 0);
	assert_int_equal(send(to_toy, "again", 5, 0), 5);
	assert_int_equal(recv(toy.socket, NULL, 0, MSG_TRUNC), 5);
	close(other);
	close(to_toy);
	close(to_other);
}

static void segmented_send_arrives_as_frames(void **state)
{
	int peer = open_peer(0, TOY_PORT);
	static const char batch[2500];

	assert_int_equal(setsockopt(peer, SOL_UDP, UDP_SEGMENT, &(int){ 1000 }, sizeof(int)), 0);
	for (int i = 0; i < 3; i++)
		post_buffer();
	assert_int_equal(send(peer, batch, sizeof(batch), 0), sizeof(batch));
	for (int i = 0; i < 3; i++)
		expect_receive(FIRST | LAST | i, TOY_HEADERS + (i < 2 ? 1000 : 500), ALL_GOOD);
	close(peer);
}

static void unchecked_datagrams_follow_the_choice(void **state)
{
	unsigned int flags = choice ? ALL_GOOD : ALL_GOOD & ~UDP_CHECKSUM_GOOD;
	int peer = open_peer(0, TOY_PORT);
	static const char large[2000];

	post_buffer();
	post_buffer();
	assert_int_equal(send(peer, large, sizeof(large), 0), sizeof(large));
	expect_receive(FIRST | LAST, 1514, flags | FRAGMENT);
	assert_int_equal(setsockopt(peer, SOL_SOCKET, SO_NO_CHECK, &(int){ 1 }, sizeof(int)), 0);
	assert_int_equal(send(peer, large, 100, 0), 100);
	expect_receive(FIRST | LAST | 1, 142, flags);
	close(peer);
}

static void frames_are_spoilt_on_request(void **state)
{
	inject("corrupt@4");
	assert_int_equal(round_trip(100).flags, ALL_GOOD);
	assert_int_equal(round_trip(100).flags, ALL_GOOD);
	assert_int_equal(round_trip(100).flags, ALL_GOOD & ~UDP_CHECKSUM_GOOD);
	assert_memory_not_equal(toy.memory->in + 42, toy.memory->out + 42, 100);
	inject("bad-fcs");
	assert_false(round_trip(100).flags & FCS_GOOD);
	inject("drop");
	post_buffer();
	send_to_self(100);
	assert_int_equal(round_trip(200).bytes, 242);
}

static void completions_are_falsified_on_request(void **state)
{
	inject("hostile-receive=index");
	assert_int_equal(round_trip(100).index & 0xfff, 0xfff);
	expect_receive(FIRST | LAST, 142, ALL_GOOD);
	inject("hostile-receive=unposted");
	assert_int_equal(round_trip(100).index & 0xfff, 2);
	expect_receive(FIRST | LAST | 1, 142, ALL_GOOD);
	inject("hostile-receive=type");
	assert_int_equal(round_trip(100).type, 0x8d);
	expect_receive(FIRST | LAST | 2, 142, ALL_GOOD);
	inject("hostile-receive=length");
	assert_int_equal(round_trip(100).bytes, 16383);
	inject("hostile-send=queue");
	toy_send(&toy, toy.memory->out, 142, EOP | SIGNALLED);
	assert_int_equal(toy_next_send(&toy).queue, 0x3ff);
	assert_int_equal(toy_next_send(&toy).index, 4);
}

static void link_flap_needs_a_new_qp(void **state)
{
	inject("link-flap=1");
	expect_event(QP_FATAL);
	expect_event(PORT_ERROR);
	expect_event(PORT_ACTIVE);
	assert_false(toy.wq[RUNNING]);
	assert_int_equal(toy_modify(&toy, STATE_RTS), -EINVAL);
	rebuild();
	assert_int_equal(round_trip(100).flags, ALL_GOOD);
}

static void destroying_a_qp_withdraws_its_event(void **state)
{
	inject("link-down");
	toy_destroy_qp(&toy);
	expect_event(PORT_ERROR);
	assert_int_equal(toy_create_qp(&toy), -EPERM);
}

static void real_interface_is_followed(void **state)
{
	set_link("mtu", "1400");
	expect_event(QP_FATAL);
	set_link("mtu", "1500");
	rebuild();
	set_link("address", "02:00:00:00:00:01");
	expect_event(QP_FATAL);
	expect_event(ADDRESS_CHANGE);
	rebuild();
	set_link("down", NULL);
	expect_event(QP_FATAL);
	expect_event(PORT_ERROR);
	set_link("up", NULL);
	expect_event(PORT_ACTIVE);
}

static void stuck_queue_keeps_running(void **state)
{
	inject("stuck");
	toy.wq[ENABLE] = 0;
	usleep(SETTLE);
	assert_true(toy.wq[RUNNING]);
	inject("heal");
	toy_await(&toy.wq[RUNNING], false);
}

static void failed_queue_completes_nothing(void **state)
{
	inject("queue-error=send");
	assert_true(toy.wq[WQ_STATUS]);
	assert_false(toy.wq[RUNNING]);
	toy_send(&toy, toy.memory->out, toy_frame(&toy, 100), EOP | SIGNALLED);
	usleep(SETTLE);
	assert_int_equal(toy.memory->send_cq[0].type, 0);
}

static void new_qps_meet_the_faults(void **state)
{
	static const struct {
		const char *event;
		int error;
	} cases[] = {
		{ "bar=bad-magic", -EBADMSG },
		{ "bar=resource-outside", -ERANGE },
		{ "bar=endless-table", -ERANGE },
		{ "fail-command=2", -ENOMEM },
		{ "no-vf", -ENOMEM },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		toy_destroy_qp(&toy);
		inject("heal");
		inject(cases[i].event);
		assert_int_equal(toy_create_qp(&toy), cases[i].error);
	}
}

static void registration_is_checked(void **state)
{
	static const char constant[] = "read-only";
	uint32_t mr;

	assert_int_equal(toy_register(&toy, toy.memory, 0, &mr), -EINVAL);
	assert_int_equal(toy_register(&toy, (void *)constant, 1, &mr), -EFAULT);
	inject("memlock=0");
	assert_int_equal(toy_register(&toy, toy.memory, 1, &mr), -EPERM);
	inject("memlock=12288");
	assert_int_equal(toy_register(&toy, toy.memory, 1, &mr), -ENOMEM);
	inject("memlock=1000000");
	assert_int_equal(toy_register(&toy, toy.memory, 1, &mr), 0);
	assert_int_equal(toy_deregister(&toy, mr), 0);
}

static void forked_child_may_not_command(void **state)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(toy_deregister(&toy, toy.mr) != -EACCES);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void processes_share_the_card(void **state)
{
	pid_t child;
	int status;

	post_buffer();
	child = fork();
	if (!child) {
		toy_start(&toy, TOY_PORT + 1);
		send_to_self(300);
		toy_close(&toy);
		_exit(0);
	}
	expect_receive(FIRST | LAST, 342, ALL_GOOD);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void vanished_device_reads_all_ones(void **state)
{
	inject("vanish");
	expect_event(DEVICE_FATAL);
	assert_int_equal(toy.wq[RUNNING], UINT32_MAX);
	assert_int_equal(toy_deregister(&toy, toy.mr), -EIO);
	assert_int_equal(access("/sys/class/infiniband/usnic_0", F_OK), -1);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, start, finish)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(frames_spill_and_skip_unused_buffers),
		TEST(frame_without_a_buffer_is_dropped_and_short_one_padded),
		TEST(only_filtered_ports_bypass_the_kernel),
		TEST(segmented_send_arrives_as_frames),
		TEST(unchecked_datagrams_follow_the_choice),
		TEST(frames_are_spoilt_on_request),
		TEST(completions_are_falsified_on_request),
		TEST(link_flap_needs_a_new_qp),
		TEST(destroying_a_qp_withdraws_its_event),
		TEST(real_interface_is_followed),
		TEST(stuck_queue_keeps_running),
		TEST(failed_queue_completes_nothing),
		TEST(new_qps_meet_the_faults),
		TEST(registration_is_checked),
		TEST(forked_child_may_not_command),
		TEST(processes_share_the_card),
		cmocka_unit_test_setup(vanished_device_reads_all_ones, start), /* has to be last */
	};

	choice = argc == 2 && !strcmp(argv[1], "yes");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
