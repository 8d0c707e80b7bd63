/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/reliable/rdm/calls.h"

#include <arpa/inet.h>
#include <stdio.h>

const size_t each_size[] = { SMALL, COPIED, LENT, OFFERED, 0 };

void *send_to(struct node *node, fi_addr_t to, size_t size, uint64_t tag, uint64_t flags)
{
	struct iovec iov = { scratch_pattern(size, tag), size };
	struct fi_msg_tagged msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = to, .tag = tag, .context = iov.iov_base
	};

	post(fi_tsendmsg(on(node), &msg, flags));
	return iov.iov_base;
}

void *receive_from(struct node *node, fi_addr_t from, size_t size, uint64_t tag, uint64_t ignore)
{
	void *buffer = scratch(size);

	assert_ok(fi_trecv(on(node), buffer, size, NULL, from, tag, ignore, buffer));
	return buffer;
}

fi_addr_t await_message(struct node *node, void *buffer, size_t size, uint64_t tag)
{
	fi_addr_t source;
	struct fi_cq_tagged_entry entry = next_completion(node, node->rx, &source);

	assert_ptr_equal(entry.op_context, buffer);
	assert_int_equal(entry.flags, FI_TAGGED | FI_RECV);
	assert_int_equal(entry.tag, tag);
	assert_int_equal(entry.len, size);
	assert_pattern(buffer, size, tag);
	return source;
}

void transfer(struct node *from, fi_addr_t addr, struct node *to, size_t size, uint64_t tag)
{
	void *in = receive_from(to, FI_ADDR_UNSPEC, size, tag, 0);
	void *out = send_to(from, addr, size, tag, FI_TRANSMIT_COMPLETE);

	await_message(to, in, size, tag);
	await_send(from, out);
}

struct fi_cq_tagged_entry await_peek(struct node *node, uint64_t tag, uint64_t flags, void *context)
{
	const struct fi_msg_tagged msg = { .addr = FI_ADDR_UNSPEC, .tag = tag, .context = context };
	uint64_t deadline = now_ms() + PATIENCE_MS;
	struct fi_cq_tagged_entry entry;

	for (;;) {
		assert_ok(fi_trecvmsg(on(node), &msg, FI_PEEK | flags));
		if (fi_cq_read(node->rx, &entry, 1) == 1)
			break;
		assert_ptr_equal(next_error(node, node->rx, FI_ENOMSG).op_context, context);
		assert_true(now_ms() < deadline);
		nodes_poll();
	}
	assert_ptr_equal(entry.op_context, context);
	assert_int_equal(entry.tag, tag);
	return entry;
}

void claim(struct node *node, void *buffer, size_t size, uint64_t flags, void *context)
{
	struct iovec iov = { buffer, size };
	struct fi_msg_tagged msg = { .msg_iov = &iov, .iov_count = 1, .context = context };

	assert_ok(fi_trecvmsg(on(node), &msg, FI_CLAIM | flags));
}

void assert_blames(struct fid_cq *cq, const struct fi_cq_err_entry *error,
		   const struct sockaddr_in *peer, const char *cause)
{
	const char *text = fi_cq_strerror(cq, error->prov_errno, error->err_data, NULL, 0);
	char host[INET_ADDRSTRLEN], name[32];

	inet_ntop(AF_INET, &peer->sin_addr, host, sizeof(host));
	snprintf(name, sizeof(name), "%s:%u", host, ntohs(peer->sin_port));
	if (!strstr(text, name) || !strstr(text, cause))
		fail_msg("\"%s\" should name %s and say \"%s\"", text, name, cause);
}

/* Spread evenly over the powers of two. */
static size_t stream_size(size_t index, size_t largest)
{
	uint64_t random;

	pattern_fill(&random, sizeof(random), index);
	return (random >> 8) % ((largest >> (random & 15)) + 1);
}

struct stream {
	struct node *from;
	struct node *to;
	char *out;
	char *in;
};

/* Receives take any tag, so only the order of the sends can put each message in its place. */
static void post_stream_receives(const struct stream *stream, size_t first, size_t end,
				 size_t largest)
{
	for (size_t i = 0, at = 0; i < end; at += stream_size(i++, largest)) {
		if (i >= first)
			assert_ok(fi_trecv(on(stream->to), stream->in + at, stream_size(i, largest),
					   NULL, PEER, 0, ANY_TAG, stream->in + at));
	}
}

static void await_stream(const struct stream *stream, size_t count, size_t largest)
{
	bool *seen = scratch(count);

	for (size_t i = 0; i < count; i++) {
		struct fi_cq_tagged_entry entry = next_completion(stream->to, stream->to->rx, NULL);

		assert_in_range(entry.tag, 0, count - 1);
		assert_false(seen[entry.tag]);
		assert_int_equal(entry.len, stream_size(entry.tag, largest));
		seen[entry.tag] = true;
		next_completion(stream->from, stream->from->tx, NULL);
	}
}

void exchange_streams(struct pair pair, size_t count, size_t largest)
{
	struct stream streams[] = { { .from = pair.a, .to = pair.b },
				    { .from = pair.b, .to = pair.a } };
	size_t total = 0;

	for (size_t i = 0; i < count; i++)
		total += stream_size(i, largest);
	for (size_t s = 0; s < ARRAY_SIZE(streams); s++) {
		streams[s].out = scratch_pattern(total, s);
		streams[s].in = scratch(total);
		post_stream_receives(&streams[s], 0, count / 2, largest);
	}
	for (size_t i = 0, at = 0; i < count; at += stream_size(i++, largest)) {
		for (size_t s = 0; s < ARRAY_SIZE(streams); s++)
			post(fi_tsend(on(streams[s].from), streams[s].out + at,
				      stream_size(i, largest), NULL, PEER, i, NULL));
		if (i % 8 == 0)
			nodes_poll();
	}
	for (size_t s = 0; s < ARRAY_SIZE(streams); s++)
		post_stream_receives(&streams[s], count / 2, count, largest);
	for (size_t s = 0; s < ARRAY_SIZE(streams); s++) {
		await_stream(&streams[s], count, largest);
		assert_pattern(streams[s].in, total, s);
	}
}
