/* SPDX-License-Identifier: BSD-2-Clause */
/* What fi_msg(3) and fi_tagged(3) promise of sends and receives, on any link. */
#include "test/reliable/rdm/calls.h"

#define ANY FI_ADDR_UNSPEC
#define DATA 0xfedcba9876543210ULL

static void every_size_arrives_expected_or_not(void **state)
{
	static const size_t edges[] = { 1, 64, 504, KIB, 1432, 16 * KIB, 64 * KIB, 256 * KIB, MIB };
	struct pair pair = pair_open();

	for (size_t i = 0; i < 3 * ARRAY_SIZE(edges); i++) {
		size_t size = edges[i / 3] + i % 3 - 1;

		transfer(pair.a, PEER, pair.b, size, i);

		void *out = send_to(pair.a, PEER, size, ~i, 0);

		assert_int_equal(await_peek(pair.b, ~i, 0, CONTEXT(0)).len, size);

		char *in = receive_from(pair.b, PEER, size + 1, ~i, 0);

		assert_int_equal(await_message(pair.b, in, size, ~i), PEER);
		assert_int_equal(in[size], 0);
		assert_int_equal(await_send(pair.a, out).flags, FI_TAGGED | FI_SEND);
	}
}

static void messages_match_in_the_order_of_sending(void **state)
{
	exchange_streams(pair_open(), 400, 600000);
}

static void every_tag_bit_counts_unless_ignored(void **state)
{
	struct pair pair = pair_open();
	void *in[64];

	for (int bit = 0; bit < 64; bit++)
		in[bit] = receive_from(pair.b, ANY, SMALL, 1ULL << bit, 0);

	void *masked = receive_from(pair.b, ANY, SMALL, DATA, 0xff000000000000ffULL);

	send_to(pair.a, PEER, SMALL, 0, 0);
	send_to(pair.a, PEER, SMALL, DATA ^ 0x100, 0);
	send_to(pair.a, PEER, SMALL, DATA ^ 0x8000000000000001ULL, 0);
	await_message(pair.b, masked, SMALL, DATA ^ 0x8000000000000001ULL);
	for (int bit = 63; bit >= 0; bit--) {
		send_to(pair.a, PEER, SMALL, 1ULL << bit, 0);
		await_message(pair.b, in[bit], SMALL, 1ULL << bit);
	}
}

static void assert_arrival(struct node *node, uint64_t flags, size_t size)
{
	struct fi_cq_tagged_entry entry = await_receive(node, CONTEXT(flags & FI_TAGGED));

	assert_int_equal(entry.flags, flags | FI_RECV);
	assert_int_equal(entry.len, size);
	if (flags & FI_REMOTE_CQ_DATA)
		assert_int_equal(entry.data, DATA);
}

/* Receives of both kinds wait all along, so a message of the wrong kind would show. */
static void each_call_delivers_its_kind_and_its_cq_data(void **state)
{
	struct pair pair = pair_open();
	char *out = scratch(OFFERED), *in = scratch(OFFERED);
	struct iovec iov = { out, 3 };
	struct fi_msg msg = { .msg_iov = &iov, .iov_count = 1, .data = DATA };
	struct fi_msg_tagged tagged = { .msg_iov = &iov, .iov_count = 1, .data = DATA };

	for (int i = 0; i < 7; i++) {
		assert_ok(fi_trecv(on(pair.b), in, OFFERED, NULL, ANY, 0, 0, CONTEXT(FI_TAGGED)));
		assert_ok(fi_recv(on(pair.b), in, OFFERED, NULL, ANY, CONTEXT(0)));
	}
	post(fi_send(on(pair.a), out, 1, NULL, PEER, CONTEXT(1)));
	assert_arrival(pair.b, FI_MSG, 1);
	assert_int_equal(await_send(pair.a, CONTEXT(1)).flags, FI_MSG | FI_SEND);
	post(fi_sendv(on(pair.a), &iov, NULL, 1, PEER, NULL));
	assert_arrival(pair.b, FI_MSG, 3);
	post(fi_sendmsg(on(pair.a), &msg, 0));
	assert_arrival(pair.b, FI_MSG, 3);
	post(fi_sendmsg(on(pair.a), &msg, FI_REMOTE_CQ_DATA));
	assert_arrival(pair.b, FI_MSG | FI_REMOTE_CQ_DATA, 3);
	post(fi_senddata(on(pair.a), out, OFFERED, NULL, DATA, PEER, NULL));
	assert_arrival(pair.b, FI_MSG | FI_REMOTE_CQ_DATA, OFFERED);
	post(fi_injectdata(on(pair.a), NULL, 0, DATA, PEER));
	assert_arrival(pair.b, FI_MSG | FI_REMOTE_CQ_DATA, 0);

	post(fi_tsendv(on(pair.a), NULL, NULL, 0, PEER, 0, NULL));
	assert_arrival(pair.b, FI_TAGGED, 0);
	post(fi_tsendmsg(on(pair.a), &tagged, FI_MORE));
	post(fi_tsendmsg(on(pair.a), &tagged, FI_REMOTE_CQ_DATA));
	assert_arrival(pair.b, FI_TAGGED, 3);
	assert_arrival(pair.b, FI_TAGGED | FI_REMOTE_CQ_DATA, 3);
	post(fi_tsenddata(on(pair.a), out, OFFERED, NULL, DATA, PEER, 0, NULL));
	assert_arrival(pair.b, FI_TAGGED | FI_REMOTE_CQ_DATA, OFFERED);
	post(fi_tinjectdata(on(pair.a), out, 2, DATA, PEER, 0));
	assert_arrival(pair.b, FI_TAGGED | FI_REMOTE_CQ_DATA, 2);

	post(fi_tinjectdata(on(pair.a), out, 2, DATA, PEER, 9));
	assert_int_equal(await_peek(pair.b, 9, 0, CONTEXT(2)).data, DATA);
	assert_ok(fi_trecv(on(pair.b), in, 2, NULL, ANY, 9, 0, CONTEXT(FI_TAGGED)));
	assert_arrival(pair.b, FI_TAGGED | FI_REMOTE_CQ_DATA, 2);
}

static void iovecs_are_cut_differently_on_each_side(void **state)
{
	struct pair pair = pair_open();

	for (int late = 0; late <= 1; late++) {
		for (const size_t *size = each_size; *size; size++) {
			char *out = scratch_pattern(*size, 1), *in = scratch(*size + 2);
			size_t half = *size / 2;
			struct iovec from[] = { { out, 1 },
						{ NULL, 0 },
						{ out + 1, half },
						{ out + 1 + half, half - 1 } };
			struct iovec to[] = { { in + 1 + half, half - 2 },
					      { in + *size - 1, 2 },
					      { NULL, 0 },
					      { in, half } };

			post(fi_tsendv(on(pair.a), from, NULL, 4, PEER, 1, out));
			memset(from, 0, sizeof(from));
			if (late)
				await_peek(pair.b, 1, 0, CONTEXT(0));
			assert_ok(fi_trecvv(on(pair.b), to, NULL, 4, ANY, 1, 0, in));
			memset(to, 0, sizeof(to));
			assert_int_equal(await_receive(pair.b, in).len, *size);
			await_send(pair.a, out);
			assert_memory_equal(in + 1 + half, out, half);
			assert_memory_equal(in, out + half, half);
			assert_int_equal(in[half], 0);
		}
	}
}

/* More than the first credit covers, so that most of them wait in the sender. */
static void injected_buffers_are_free_at_once(void **state)
{
	struct pair pair = pair_open();
	size_t size = pair.a->rig->info->tx_attr->inject_size;
	struct iovec iov = { scratch(size), size };
	struct fi_msg_tagged msg = { .msg_iov = &iov, .iov_count = 1, .context = CONTEXT(0) };

	for (; msg.tag < 100; msg.tag++) {
		pattern_fill(iov.iov_base, size, msg.tag);
		if (msg.tag == 50)
			post(fi_tsendmsg(on(pair.a), &msg, FI_INJECT));
		else
			post(fi_tinject(on(pair.a), iov.iov_base, size, PEER, msg.tag));
	}
	for (uint64_t tag = 0; tag < 100; tag++)
		await_message(pair.b, receive_from(pair.b, ANY, size, 0, ANY_TAG), size, tag);
	await_send(pair.a, CONTEXT(0));
	assert_quiet(pair.a, pair.a->tx);
}

static void a_long_message_is_truncated_and_the_next_is_whole(void **state)
{
	struct pair pair = pair_open();

	for (int round = 0; round < 4; round++) {
		for (const size_t *size = each_size; *size; size++) {
			size_t room = round & 1 ? *size / 2 : 0;
			void *out = send_to(pair.a, PEER, *size, DATA, 0);

			if (round & 2)
				await_peek(pair.b, DATA, 0, CONTEXT(0));

			char *in = receive_from(pair.b, ANY, room, 0, ANY_TAG);
			struct fi_cq_err_entry error = next_error(pair.b, pair.b->rx, FI_ETRUNC);

			assert_ptr_equal(error.op_context, in);
			assert_int_equal(error.flags, FI_TAGGED | FI_RECV);
			assert_int_equal(error.tag, DATA);
			assert_int_equal(error.len, room);
			assert_int_equal(error.olen, *size - room);
			assert_blames(pair.b->rx, &error, &pair.a->name, "longer than the buffer");
			assert_pattern(in, room, DATA);
			assert_int_equal(in[room], 0);
			await_send(pair.a, out);
			transfer(pair.a, PEER, pair.b, *size, 1);
		}
	}
}

static void directed_receives_wait_for_their_sender(void **state)
{
	struct pair pair = pair_open();
	struct node *other = node_open(.host = 1);
	fi_addr_t other_addr = node_learn(pair.b, &other->name);
	void *from_other = receive_from(pair.b, other_addr, SMALL, 1, 0);
	void *from_any = receive_from(pair.b, ANY, SMALL, 1, 0);

	node_learn(other, &pair.b->name);
	send_to(pair.a, PEER, SMALL, 1, 0);
	assert_int_equal(await_message(pair.b, from_any, SMALL, 1), PEER);
	send_to(pair.a, PEER, SMALL, 2, 0);
	await_peek(pair.b, 2, 0, CONTEXT(0));

	void *second = receive_from(pair.b, other_addr, SMALL, 0, ANY_TAG);

	send_to(other, PEER, SMALL, 1, 0);
	send_to(other, PEER, SMALL, 3, 0);
	assert_int_equal(await_message(pair.b, from_other, SMALL, 1), other_addr);
	assert_int_equal(await_message(pair.b, second, SMALL, 3), other_addr);
	await_message(pair.b, receive_from(pair.b, PEER, SMALL, 0, ANY_TAG), SMALL, 2);
}

static void the_source_is_ignored_without_directed_receives(void **state)
{
	struct pair pair = pair_open(.caps = FI_TAGGED);
	void *in = receive_from(pair.b, 77, SMALL, 1, 0);

	send_to(pair.a, PEER, SMALL, 1, 0);
	await_message(pair.b, in, SMALL, 1);
}

static void a_stranger_is_heard_and_later_known(void **state)
{
	struct node *stranger = node_open(), *node = node_open();
	void *in = receive_from(node, ANY, OFFERED, 1, 0);

	node_learn(stranger, &node->name);
	send_to(stranger, PEER, OFFERED, 1, 0);
	send_to(stranger, PEER, SMALL, 2, 0);
	send_to(stranger, PEER, SMALL, 3, 0);
	assert_int_equal(await_message(node, in, OFFERED, 1), FI_ADDR_NOTAVAIL);
	await_peek(node, 3, 0, CONTEXT(0));
	node_learn(node, &node->name);

	fi_addr_t addr = node_learn(node, &stranger->name);

	assert_int_equal(await_message(node, receive_from(node, addr, SMALL, 2, 0), SMALL, 2),
			 addr);
	transfer(node, addr, stranger, SMALL, 4);
	assert_ok(fi_av_remove(node->rig->av, &addr, 1, 0));
	assert_int_equal(await_message(node, receive_from(node, ANY, SMALL, 3, 0), SMALL, 3),
			 FI_ADDR_NOTAVAIL);
}

static void source_errors_carry_an_address_to_insert(void **state)
{
	struct node *stranger = node_open(), *node = node_open(.caps = NODE_CAPS | FI_SOURCE_ERR);
	void *in = receive_from(node, ANY, SMALL, 1, 0);

	node_learn(stranger, &node->name);
	send_to(stranger, PEER, SMALL, 1, 0);

	struct fi_cq_err_entry error = next_error(node, node->rx, FI_EADDRNOTAVAIL);

	assert_ptr_equal(error.op_context, in);
	assert_int_equal(error.len, SMALL);
	assert_pattern(in, SMALL, 1);
	transfer(node, node_learn(node, error.err_data), stranger, SMALL, 2);
}

static void an_endpoint_sends_to_itself(void **state)
{
	struct node *node = node_open();
	fi_addr_t self = node_learn(node, &node->name);

	for (const size_t *size = each_size; *size; size++) {
		transfer(node, self, node, *size, 1);

		void *out = send_to(node, self, *size, 2, 0);

		await_peek(node, 2, 0, CONTEXT(0));
		assert_int_equal(
			await_message(node, receive_from(node, self, *size, 2, 0), *size, 2), self);
		await_send(node, out);
	}
}

static char *post_multi(struct node *node, size_t size)
{
	struct iovec iov = { scratch(size), size };
	struct fi_msg msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = ANY, .context = iov.iov_base
	};

	assert_ok(fi_recvmsg(on(node), &msg, FI_MULTI_RECV));
	return iov.iov_base;
}

static void send_untagged(struct node *node, size_t size, uint64_t seed)
{
	post(fi_senddata(on(node), scratch_pattern(size, seed), size, NULL, seed, PEER, NULL));
}

/* Its parts may complete in any order, but the last to do so releases the buffer. */
static void a_multi_receive_buffer_is_packed_and_released(void **state)
{
	static const size_t sizes[] = { SMALL, OFFERED, 0, COPIED, LENT, 1 };
	const size_t least = 100, total = SMALL + OFFERED + COPIED + LENT + 1;
	struct pair pair = pair_open();

	assert_ok(fi_setopt(&pair.b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least,
			    sizeof(least)));
	for (int late = 0; late <= 1; late++) {
		char *buffer = late ? NULL : post_multi(pair.b, total + least - 1);
		size_t offsets[ARRAY_SIZE(sizes) + 1] = { 0 };

		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
			send_untagged(pair.a, sizes[i], i);
			offsets[i + 1] = offsets[i] + sizes[i];
		}
		send_untagged(pair.a, SMALL, 99);
		if (late) {
			send_to(pair.a, PEER, SMALL, 1, 0);
			await_peek(pair.b, 1, 0, CONTEXT(0));
			buffer = post_multi(pair.b, total + least - 1);
		}
		for (size_t left = ARRAY_SIZE(sizes); left--;) {
			struct fi_cq_tagged_entry entry = await_receive(pair.b, buffer);

			assert_in_range(entry.data, 0, ARRAY_SIZE(sizes) - 1);
			assert_ptr_equal(entry.buf, buffer + offsets[entry.data]);
			assert_int_equal(entry.len, sizes[entry.data]);
			assert_pattern(entry.buf, entry.len, entry.data);
			assert_int_equal(entry.flags & FI_MULTI_RECV, left ? 0 : FI_MULTI_RECV);
		}
		assert_ok(fi_recv(on(pair.b), buffer, SMALL, NULL, ANY, CONTEXT(1)));
		assert_int_equal(await_receive(pair.b, CONTEXT(1)).data, 99);
	}
}

static void a_multi_receive_buffer_is_released_by_errors_too(void **state)
{
	struct pair pair = pair_open();

	for (int cancel = 0; cancel <= 1; cancel++) {
		char *buffer = post_multi(pair.b, COPIED);

		send_untagged(pair.a, SMALL, 0);
		assert_false(await_receive(pair.b, buffer).flags & FI_MULTI_RECV);
		if (cancel)
			assert_ok(fi_cancel(&on(pair.b)->fid, buffer));
		else
			send_untagged(pair.a, COPIED, 1);

		struct fi_cq_err_entry error =
			next_error(pair.b, pair.b->rx, cancel ? FI_ECANCELED : FI_ETRUNC);

		assert_ptr_equal(error.op_context, buffer);
		assert_true(error.flags & FI_MULTI_RECV);
		assert_int_equal(error.olen, cancel ? 0 : SMALL);
	}
}

static void a_claimed_message_is_only_its_claimant_s(void **state)
{
	struct pair pair = pair_open();

	for (const size_t *size = each_size; *size; size++) {
		void *out = send_to(pair.a, PEER, *size, 1, 0);
		void *claimed = scratch(*size);

		assert_int_equal(await_peek(pair.b, 1, FI_CLAIM, claimed).len, *size);

		void *other = receive_from(pair.b, ANY, *size, 0, ANY_TAG);

		claim(pair.b, claimed, *size, 0, claimed);
		assert_int_equal(await_message(pair.b, claimed, *size, 1), PEER);
		await_send(pair.a, out);
		out = send_to(pair.a, PEER, SMALL, 2, 0);
		await_message(pair.b, other, SMALL, 2);
		await_send(pair.a, out);
	}
}

static void a_discarded_message_is_gone_and_its_send_completes(void **state)
{
	struct pair pair = pair_open();

	for (int claimed = 0; claimed <= 1; claimed++) {
		for (const size_t *size = each_size; *size; size++) {
			void *out = send_to(pair.a, PEER, *size, 1, 0);

			await_peek(pair.b, 1, claimed ? FI_CLAIM : FI_DISCARD, CONTEXT(0));
			if (claimed) {
				claim(pair.b, NULL, *size, FI_DISCARD, CONTEXT(0));
				await_receive(pair.b, CONTEXT(0));
			}
			await_send(pair.a, out);
			transfer(pair.a, PEER, pair.b, SMALL, 1);
		}
	}
}

static void a_cancelled_receive_takes_no_message(void **state)
{
	struct pair pair = pair_open();
	void *in[5];

	for (size_t i = 0; i < ARRAY_SIZE(in); i++)
		in[i] = receive_from(pair.b, ANY, SMALL, 1, 0);
	for (size_t i = 0; i < ARRAY_SIZE(in); i += 2) {
		void *context = in[(i + 2) % 6];

		assert_ok(fi_cancel(&on(pair.b)->fid, context));

		struct fi_cq_err_entry error = next_error(pair.b, pair.b->rx, FI_ECANCELED);

		assert_ptr_equal(error.op_context, context);
		assert_int_equal(error.flags, FI_TAGGED | FI_RECV);
	}
	for (size_t i = 1; i < ARRAY_SIZE(in); i += 2) {
		send_to(pair.a, PEER, SMALL, 1, 0);
		await_message(pair.b, in[i], SMALL, 1);
		assert_ok(fi_cancel(&on(pair.b)->fid, in[i]));
	}
	assert_quiet(pair.b, pair.b->rx);
}

static void a_matched_receive_outlasts_a_cancel(void **state)
{
	struct pair pair = pair_open();

	send_to(pair.a, PEER, OFFERED, 1, 0);
	await_peek(pair.b, 1, 0, CONTEXT(0));

	void *in = receive_from(pair.b, ANY, OFFERED, 1, 0);

	assert_ok(fi_cancel(&on(pair.b)->fid, in));
	await_message(pair.b, in, OFFERED, 1);
}

static void fenced_sends_wait_and_can_be_cancelled(void **state)
{
	struct pair pair = pair_open(.caps = NODE_CAPS | FI_FENCE);
	void *in = receive_from(pair.b, ANY, SMALL, 2, 1);
	void *first = send_to(pair.a, PEER, OFFERED, 1, 0);
	void *cancelled = send_to(pair.a, PEER, SMALL, 2, FI_FENCE);

	send_to(pair.a, PEER, SMALL, 3, FI_FENCE);
	await_peek(pair.b, 1, 0, CONTEXT(0));
	assert_ok(fi_cancel(&on(pair.a)->fid, cancelled));
	assert_ptr_equal(next_error(pair.a, pair.a->tx, FI_ECANCELED).op_context, cancelled);
	assert_quiet(pair.b, pair.b->rx);
	await_message(pair.b, receive_from(pair.b, ANY, OFFERED, 1, 0), OFFERED, 1);
	await_send(pair.a, first);
	await_message(pair.b, in, SMALL, 3);
}

static void bad_requests_are_refused_and_change_nothing(void **state)
{
	struct pair pair = pair_open();
	struct fid_ep *ep = on(pair.a);
	size_t too_long = pair.a->rig->info->tx_attr->inject_size + 1;
	char *bytes = scratch(too_long);
	struct iovec iov[5] = { { bytes, SIZE_MAX }, { bytes, 2 } };
	struct fi_msg_tagged msg = { .addr = PEER, .context = CONTEXT(0) };

	assert_refused(fi_tinject(ep, bytes, too_long, PEER, 0), -FI_EMSGSIZE, "inject_size");
	assert_refused(fi_sendv(ep, iov, NULL, 2, PEER, NULL), -FI_EMSGSIZE, "max_msg_size");
	assert_refused(fi_sendv(ep, iov, NULL, 5, PEER, NULL), -FI_EINVAL, "5 iovecs");
	assert_refused(fi_recvv(ep, iov, NULL, 5, PEER, NULL), -FI_EINVAL, "5 iovecs");
	assert_refused(fi_inject(ep, bytes, 1, 7), -FI_EINVAL, "not in the AV");
	assert_refused(fi_inject(ep, bytes, 1, ANY), -FI_EINVAL, "not in the AV");
	assert_refused(fi_recv(ep, bytes, 1, NULL, 7, NULL), -FI_EINVAL, "not in the AV");
	assert_refused(fi_tsendmsg(ep, &msg, FI_PEEK), -FI_EBADFLAGS, "do not apply");
	assert_refused(fi_trecvmsg(ep, &msg, FI_MULTI_RECV), -FI_EBADFLAGS, "do not apply");
	assert_refused(fi_trecvmsg(ep, &msg, FI_DISCARD), -FI_EBADFLAGS, "needs FI_PEEK");
	assert_refused(fi_trecvmsg(ep, &msg, FI_CLAIM), -FI_EINVAL, "no message was claimed");
	assert_refused(fi_cancel(&ep->fid, NULL), -FI_EINVAL, "context");
	transfer(pair.a, PEER, pair.b, SMALL, 0);
	transfer(pair.b, PEER, pair.a, SMALL, 0);
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		fixture_test(every_size_arrives_expected_or_not),
		fixture_test(messages_match_in_the_order_of_sending),
		fixture_test(every_tag_bit_counts_unless_ignored),
		fixture_test(each_call_delivers_its_kind_and_its_cq_data),
		fixture_test(iovecs_are_cut_differently_on_each_side),
		fixture_test(injected_buffers_are_free_at_once),
		fixture_test(a_long_message_is_truncated_and_the_next_is_whole),
		fixture_test(directed_receives_wait_for_their_sender),
		fixture_test(the_source_is_ignored_without_directed_receives),
		fixture_test(a_stranger_is_heard_and_later_known),
		fixture_test(source_errors_carry_an_address_to_insert),
		fixture_test(an_endpoint_sends_to_itself),
		fixture_test(a_multi_receive_buffer_is_packed_and_released),
		fixture_test(a_multi_receive_buffer_is_released_by_errors_too),
		fixture_test(a_claimed_message_is_only_its_claimant_s),
		fixture_test(a_discarded_message_is_gone_and_its_send_completes),
		fixture_test(a_cancelled_receive_takes_no_message),
		fixture_test(a_matched_receive_outlasts_a_cancel),
		fixture_test(fenced_sends_wait_and_can_be_cancelled),
		fixture_test(bad_requests_are_refused_and_change_nothing),
	};

	return fixture_main(tests, argv);
}
