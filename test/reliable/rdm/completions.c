/* SPDX-License-Identifier: BSD-2-Clause */
/* When completions come, how they are counted, and what makes progress meanwhile. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "test/reliable/rdm/calls.h"

#define ANY FI_ADDR_UNSPEC

static void receive_when_told(struct child parent, void *arg)
{
	struct node *node = node_open(.host = 2);

	child_meet(parent, node, NULL);
	for (uint64_t tag = 0; tag < 4; tag++)
		await_message(node, receive_from(node, ANY, SMALL, tag, 0), SMALL, tag);
	child_await(parent);
}

static void only_inject_completion_comes_while_the_peer_is_stopped(void **state)
{
	struct child child = child_start(receive_when_told, NULL);
	struct node *node = node_open();
	int status;

	child_meet(child, node, NULL);
	await_send(node, send_to(node, PEER, SMALL, 0, FI_DELIVERY_COMPLETE));
	assert_ok(kill(child.pid, SIGSTOP));
	assert_int_equal(waitpid(child.pid, &status, WUNTRACED), child.pid);

	void *transmitted = send_to(node, PEER, SMALL, 1, FI_TRANSMIT_COMPLETE);
	void *delivered = send_to(node, PEER, SMALL, 2, FI_DELIVERY_COMPLETE);

	await_send(node, send_to(node, PEER, SMALL, 3, FI_INJECT_COMPLETE));
	assert_quiet(node, node->tx);
	assert_ok(kill(child.pid, SIGCONT));
	await_send(node, transmitted);
	await_send(node, delivered);
	child_signal(child);
	child_join(child);
}

static void delivery_completion_means_the_bytes_are_in_place(void **state)
{
	struct pair pair = pair_open();

	pair.b->away = true;
	for (const size_t *size = each_size; *size; size++) {
		void *in = receive_from(pair.b, ANY, *size, 1, 0);

		await_send(pair.a, send_to(pair.a, PEER, *size, 1, FI_DELIVERY_COMPLETE));
		assert_pattern(in, *size, 1);
	}
}

static void match_completion_waits_for_a_receive(void **state)
{
	struct pair pair = pair_open();

	for (size_t size = 0; size <= COPIED; size += COPIED) {
		void *out = send_to(pair.a, PEER, size, 1, FI_MATCH_COMPLETE);

		await_peek(pair.b, 1, 0, CONTEXT(0));
		assert_quiet(pair.a, pair.a->tx);
		await_message(pair.b, receive_from(pair.b, ANY, size, 1, 0), size, 1);
		await_send(pair.a, out);
	}
}

static void counters_count_what_selective_cqs_leave_out(void **state)
{
	struct pair pair = pair_open(.bind_flags = FI_SELECTIVE_COMPLETION, .counters = true);
	struct fi_msg_tagged empty = { .addr = PEER, .context = CONTEXT(0) };
	uint64_t count = 0;

	for (const size_t *size = each_size; *size; size++) {
		void *in = receive_from(pair.b, ANY, *size, 1, 0);

		send_to(pair.a, PEER, *size, 1, 0);
		assert_ok(fi_cntr_wait(pair.b->received, ++count, PATIENCE_MS));
		assert_ok(fi_cntr_wait(pair.a->sent, count, PATIENCE_MS));
		assert_pattern(in, *size, 1);
	}
	receive_from(pair.b, ANY, 0, 2, 0);
	post(fi_tinject(on(pair.a), "too long", 8, PEER, 2));
	assert_int_equal(fi_cntr_wait(pair.b->received, count + 1, PATIENCE_MS), -FI_EAVAIL);
	next_error(pair.b, pair.b->rx, FI_ETRUNC);

	assert_ok(fi_trecvmsg(on(pair.b), &empty, FI_COMPLETION));
	post(fi_tsendmsg(on(pair.a), &empty, FI_COMPLETION));
	await_receive(pair.b, CONTEXT(0));
	await_send(pair.a, CONTEXT(0));
	assert_int_equal(fi_cntr_read(pair.a->sent), count + 2);
	assert_int_equal(fi_cntr_readerr(pair.a->sent), 0);
	assert_int_equal(fi_cntr_read(pair.b->received), count + 1);
	assert_int_equal(fi_cntr_readerr(pair.b->received), 1);
	assert_int_equal(fi_cntr_read(pair.b->sent) + fi_cntr_read(pair.a->received), 0);
}

static void default_flags_apply_to_the_short_calls(void **state)
{
	struct pair pair = pair_open(.bind_flags = FI_SELECTIVE_COMPLETION);
	uint64_t tx_flags = FI_TRANSMIT | FI_COMPLETION, rx_flags = FI_RECV | FI_MULTI_RECV;
	char *buffer = scratch(200), *out = scratch(100);

	assert_ok(fi_control(&pair.a->ep->fid, FI_SETOPSFLAG, &tx_flags));
	assert_ok(fi_control(&pair.b->ep->fid, FI_SETOPSFLAG, &rx_flags));
	assert_ok(fi_recv(on(pair.b), buffer, 200, NULL, ANY, buffer));
	post(fi_inject(on(pair.a), out, 100, PEER));
	post(fi_send(on(pair.a), out, 100, NULL, PEER, out));
	await_send(pair.a, out);

	/* The release of the buffer is reported regardless. */
	struct fi_cq_tagged_entry entry = await_receive(pair.b, buffer);

	assert_ptr_equal(entry.buf, buffer + 100);
	assert_true(entry.flags & FI_MULTI_RECV);
}

static void unread_completions_never_overrun_a_cq(void **state)
{
	struct pair pair = pair_open(.counters = true);
	size_t count = 3 * pair.a->rig->info->tx_attr->size;
	char *contexts = scratch(count);

	for (size_t i = 0; i < count; i++) {
		assert_ok(fi_recv(on(pair.b), NULL, 0, NULL, ANY, &contexts[i]));
		post(fi_send(on(pair.a), NULL, 0, NULL, PEER, &contexts[i]));
	}
	assert_ok(fi_cntr_wait(pair.b->received, count, PATIENCE_MS));
	for (size_t i = 0; i < count; i++) {
		await_send(pair.a, &contexts[i]);
		await_receive(pair.b, &contexts[i]);
	}
}

/* Reads memory that another thread writes, as an application that polls on it does. */
static void __attribute__((no_sanitize("thread")))
await_last_byte(const char *out, const char *in, size_t size)
{
	uint64_t deadline = now_ms() + PATIENCE_MS;

	assert_int_not_equal(out[size - 1], 0);
	while (((const volatile char *)in)[size - 1] != out[size - 1]) {
		assert_true(now_ms() < deadline);
		rig_sleep(1);
	}
}

static void messages_move_with_no_call_on_either_side(void **state)
{
	for (enum fi_progress mode = FI_PROGRESS_AUTO; mode <= FI_PROGRESS_MANUAL; mode++) {
		struct pair pair = pair_open(.progress = mode);

		assert_int_equal(pair.a->rig->info->domain_attr->data_progress, mode);
		for (const size_t *size = each_size; *size; size++) {
			void *in = receive_from(pair.b, ANY, *size, 1, 0);

			await_last_byte(send_to(pair.a, PEER, *size, 1, FI_MORE), in, *size);
			await_message(pair.b, in, *size, 1);
		}
	}
}

static void a_burst_arrives_after_its_sender_has_left(void **state)
{
	struct pair pair = pair_open(.counters = true);

	pair_greet(pair);
	for (int i = 0; i < 64; i++)
		receive_from(pair.b, ANY, SMALL, 0, 0);
	nodes_poll_for(MOMENT_MS);
	for (int i = 0; i < 64; i++)
		assert_ok(fi_tinject(on(pair.a), "a burst", SMALL, PEER, 0));
	assert_ok(fi_cntr_wait(pair.b->received, 1 + 64, 1000));
}

static void send_soon(void *arg)
{
	uint64_t word;

	pattern_fill(&word, sizeof(word), 1);
	assert_ok(fi_tinject(arg, &word, sizeof(word), PEER, 1));
}

static long voluntary_switches(void)
{
	struct rusage usage;

	assert_ok(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

static void blocking_waits_sleep_until_a_message_comes(void **state)
{
	const int idle_ms = 300;
	struct pair pair = pair_open(.counters = true);
	/* A VIC has no interrupts, so each of three threads wakes every few milliseconds to look.
	 */
	const bool naps = !strncmp(pair.a->rig->info->domain_attr->name, "usnic", strlen("usnic"));
	struct fi_cq_tagged_entry entry;

	pair_greet(pair);
	for (int on_counter = 0; on_counter <= 1; on_counter++) {
		void *in = receive_from(pair.b, PEER, SMALL, 1, 0);

		nodes_poll_for(MOMENT_MS);

		uint64_t cpu = rig_cpu_milliseconds();
		long switches = voluntary_switches();

		if (on_counter)
			assert_int_equal(fi_cntr_wait(pair.b->received, 3, idle_ms), -FI_ETIMEDOUT);
		else
			assert_int_equal(fi_cq_sread(pair.b->rx, &entry, 1, NULL, idle_ms),
					 -FI_EAGAIN);
		assert_in_range(rig_cpu_milliseconds() - cpu, 0, idle_ms / (naps ? 3 : 10));
		assert_in_range(voluntary_switches() - switches, 1,
				naps ? 2 * idle_ms : idle_ms / 5);

		pthread_t thread = rig_later(send_soon, on(pair.a));
		uint64_t start = now_ms();

		if (on_counter)
			assert_ok(fi_cntr_wait(pair.b->received, 3, PATIENCE_MS));
		else
			assert_int_equal(fi_cq_sread(pair.b->rx, &entry, 1, NULL, PATIENCE_MS), 1);
		assert_in_range(now_ms() - start, 0, PATIENCE_MS / 2);
		assert_pattern(in, SMALL, 1);
		assert_ok(pthread_join(thread, NULL));
	}
}

static void api_1_5_needs_no_mode_bits(void **state)
{
	struct pair pair = pair_open(.version = FI_VERSION(1, 5));

	assert_int_equal(pair.a->rig->info->mode, 0);
	assert_int_equal(pair.a->rig->info->domain_attr->mr_mode, 0);
	transfer(pair.a, PEER, pair.b, OFFERED, 1);
}

static void counters_are_logged_at_close(void **state)
{
	struct pair pair = pair_open();

	transfer(pair.a, PEER, pair.b, OFFERED, 1);
	send_to(pair.b, PEER, SMALL, 2, 0);
	await_peek(pair.a, 2, 0, CONTEXT(0));
	node_close_logged(pair.a);
	assert_int_equal(logged("offers"), 1);
	assert_int_equal(logged("unexpected"), 1);
	assert_int_equal(logged("peers_lost") + logged("dropped_malformed"), 0);
	if (fixture_uses_shm()) {
		assert_int_equal(logged("packets_sent") + logged("packets_received"), 0);
	} else {
		assert_true(logged("packets_sent") > OFFERED / UINT16_MAX);
		assert_true(logged("packets_received") > 0);
	}
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		fixture_test(only_inject_completion_comes_while_the_peer_is_stopped),
		fixture_test(delivery_completion_means_the_bytes_are_in_place),
		fixture_test(match_completion_waits_for_a_receive),
		fixture_test(counters_count_what_selective_cqs_leave_out),
		fixture_test(default_flags_apply_to_the_short_calls),
		fixture_test(unread_completions_never_overrun_a_cq),
		fixture_test(messages_move_with_no_call_on_either_side),
		fixture_test(a_burst_arrives_after_its_sender_has_left),
		fixture_test(blocking_waits_sleep_until_a_message_comes),
		fixture_test(api_1_5_needs_no_mode_bits),
		fixture_test(counters_are_logged_at_close),
	};

	return fixture_main(tests, argv);
}
