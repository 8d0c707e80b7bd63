/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending and receiving on loopback. */
#include <stdlib.h>
#include <unistd.h>

#include "test/core/rig.h"

static void post(const struct port *port, void *buf, size_t size, void *context)
{
	assert_ok(fi_recv(port->ep, buf, size, NULL, FI_ADDR_UNSPEC, context));
}

static ssize_t send_with(const struct port *from, fi_addr_t to, void *buf, size_t size,
			 void *context, uint64_t flags)
{
	const struct iovec iov = { buf, size };

	return fi_sendmsg(from->ep, &(struct fi_msg){ &iov, NULL, 1, to, context, 0 }, flags);
}

static void assert_empty(struct fid_cq *cq)
{
	struct fi_cq_msg_entry entry;

	assert_int_equal(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
}

static struct rig *open_with(uint64_t caps, uint64_t mode)
{
	struct fi_info *hints = rig_hints();

	hints->caps |= caps;
	hints->mode = mode;
	hints->tx_attr->size = hints->rx_attr->size = 64;
	return rig_open(RIG_VERSION, hints);
}

/* A plain socket on loopback, and its entry in the AV. */
static int open_socket(const struct rig *rig, struct sockaddr_in *name, fi_addr_t *addr)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	socklen_t size = sizeof(*name);

	*name = rig_address("127.0.0.1", 0);
	assert_ok(bind(fd, (struct sockaddr *)name, size));
	assert_ok(getsockname(fd, (struct sockaddr *)name, &size));
	if (addr)
		assert_int_equal(fi_av_insert(rig->av, name, 1, addr, 0, NULL), 1);
	return fd;
}

static void socket_send(int fd, const struct port *to, const char *text)
{
	struct sockaddr_in name = rig_name(to);

	assert_int_equal(sendto(fd, text, strlen(text), 0, (struct sockaddr *)&name, sizeof(name)),
			 strlen(text));
}

static void socket_expect(int fd, const char *text)
{
	char got[64] = "";

	assert_true(rig_is_readable(fd, PATIENCE_MS));
	assert_int_equal(recv(fd, got, sizeof(got) - 1, 0), strlen(text));
	assert_string_equal(got, text);
}

static void every_size_arrives_whole(void **state)
{
	struct rig *rig = *state;
	struct port from = rig_port(rig, NULL, NULL), to = rig_port(rig, NULL, NULL);
	size_t max = rig->info->ep_attr->max_msg_size;
	const size_t sizes[] = { 0, 1, 1472, max > 1472 ? 1473 : 1471, max };
	uint8_t *sent = malloc(max + 1), *got = malloc(max);

	for (size_t i = 0; i < 5; i++) {
		for (size_t j = 0; j < sizes[i]; j++)
			sent[j] = (uint8_t)(j % 251 + i);
		post(&to, got, max, CONTEXT(i));
		assert_ok(fi_send(from.ep, sent, sizes[i], NULL, to.addr, CONTEXT(9)));

		struct fi_cq_msg_entry entry = rig_completion(to.rx, NULL);

		assert_ptr_equal(entry.op_context, CONTEXT(i));
		assert_int_equal(entry.flags, FI_MSG | FI_RECV);
		assert_int_equal(entry.len, sizes[i]);
		assert_memory_equal(got, sent, sizes[i]);
		assert_ptr_equal(rig_completion(from.tx, NULL).op_context, CONTEXT(9));
	}
	assert_refused(fi_send(from.ep, sent, max + 1, NULL, to.addr, NULL), -FI_EMSGSIZE,
		       "max_msg_size");
	assert_refused(fi_inject(from.ep, sent, rig->info->tx_attr->inject_size + 1, to.addr),
		       -FI_EMSGSIZE, "inject_size");
	assert_empty(from.tx);
	free(sent);
	free(got);
}

static void iovecs_gather_and_scatter(void **state)
{
	struct port port = rig_port(*state, NULL, NULL);
	char got[] = "............";
	const struct iovec pieces[] = {
		{ "ab", 2 }, { NULL, 0 }, { "cde", 3 }, { "f", 1 }, { "g", 1 }
	};
	const struct iovec places[] = { { got + 10, 1 }, { got, 3 }, { got + 5, 4 } };

	assert_ok(fi_recvv(port.ep, places, NULL, 3, FI_ADDR_UNSPEC, NULL));
	assert_ok(fi_sendv(port.ep, pieces, NULL, 4, port.addr, NULL));
	assert_int_equal(rig_completion(port.rx, NULL).len, 6);
	assert_string_equal(got, "bcd..ef...a.");
	assert_refused(fi_sendv(port.ep, pieces, NULL, 5, port.addr, NULL), -FI_EINVAL, "5 iovecs");
}

static void datagrams_wait_for_their_receives(void **state)
{
	struct port port = rig_port(*state, NULL, NULL);

	for (int i = 0; i < 50; i++)
		assert_ok(fi_inject(port.ep, &i, sizeof(i), port.addr));
	assert_empty(port.tx);
	for (int i = 0; i < 50; i++) {
		int got = -1;

		assert_empty(port.rx);
		post(&port, &got, sizeof(got), NULL);
		rig_completion(port.rx, NULL);
		assert_int_equal(got, i);
	}
}

static void a_plain_socket_is_a_peer(void **state)
{
	struct rig *rig = open_with(FI_SOURCE, 0);
	struct port port = rig_port(rig, NULL, NULL);
	struct sockaddr_in name;
	fi_addr_t peer, source;
	int fd = open_socket(rig, &name, &peer);
	char got[8] = "";

	assert_ok(fi_inject(port.ep, "ping", 4, peer));
	socket_expect(fd, "ping");
	post(&port, got, sizeof(got), NULL);
	socket_send(fd, &port, "pong");
	assert_int_equal(rig_completion(port.rx, &source).len, 4);
	assert_string_equal(got, "pong");
	assert_int_equal(source, peer);

	assert_ok(fi_av_remove(rig->av, &peer, 1, 0));
	post(&port, got, sizeof(got), NULL);
	socket_send(fd, &port, "who");
	rig_completion(port.rx, &source);
	assert_int_equal(source, FI_ADDR_NOTAVAIL);
	close(fd);
	rig_close(rig);
}

static void a_stranger_comes_as_an_error_with_its_address(void **state)
{
	struct rig *rig = open_with(FI_SOURCE | FI_SOURCE_ERR, 0);
	struct port port = rig_port(rig, NULL, NULL);
	struct sockaddr_in name;
	int fd = open_socket(rig, &name, NULL);
	fi_addr_t peer, source;
	char got[8] = "";

	post(&port, got, sizeof(got), CONTEXT(1));
	socket_send(fd, &port, "hello");

	struct fi_cq_err_entry error = rig_error(port.rx);

	assert_int_equal(error.err, FI_EADDRNOTAVAIL);
	assert_int_equal(error.len, 5);
	assert_string_equal(got, "hello");
	assert_int_equal(error.err_data_size, sizeof(name));
	assert_memory_equal(error.err_data, &name, sizeof(name));
	assert_int_equal(fi_av_insert(rig->av, error.err_data, 1, &peer, 0, NULL), 1);

	post(&port, got, sizeof(got), NULL);
	socket_send(fd, &port, "again");
	rig_completion(port.rx, &source);
	assert_int_equal(source, peer);
	close(fd);
	rig_close(rig);
}

static void the_prefix_stays_off_the_wire(void **state)
{
	struct rig *rig = open_with(0, FI_MSG_PREFIX);
	struct port port = rig_port(rig, NULL, NULL);
	struct sockaddr_in name;
	fi_addr_t peer;
	int fd = open_socket(rig, &name, &peer);
	char buf[64 + 5] = { [64] = 'd', 'a', 't', 'a' };
	const struct iovec split[] = { { buf, 60 }, { buf + 60, 6 } };

	assert_int_equal(rig->info->ep_attr->msg_prefix_size, 64);
	assert_ok(fi_send(port.ep, buf, 68, NULL, peer, NULL));
	socket_expect(fd, "data");
	assert_ok(fi_inject(port.ep, buf, 67, peer));
	socket_expect(fd, "dat");
	assert_ok(fi_sendv(port.ep, split, NULL, 2, peer, NULL));
	socket_expect(fd, "da");
	assert_refused(fi_send(port.ep, buf, 63, NULL, peer, NULL), -FI_EINVAL, "FI_MSG_PREFIX");

	post(&port, buf, 68, NULL);
	socket_send(fd, &port, "new");
	assert_int_equal(rig_completion(port.rx, NULL).len, 67);
	assert_string_equal(buf + 64, "newa");
	close(fd);
	rig_close(rig);
}

static void fi_more_holds_sends_until_the_last_or_a_poll(void **state)
{
	struct port port = rig_port(*state, NULL, NULL);
	struct sockaddr_in name;
	fi_addr_t peer;
	int fd = open_socket(*state, &name, &peer);
	char text[] = "one";

	assert_ok(send_with(&port, peer, text, 3, CONTEXT(1), FI_MORE | FI_INJECT));
	memcpy(text, "two", sizeof(text));
	assert_ok(send_with(&port, peer, text, 3, CONTEXT(2), FI_MORE));
	assert_false(rig_is_readable(fd, 0));
	assert_ok(send_with(&port, peer, "six", 3, CONTEXT(3), 0));
	socket_expect(fd, "one");
	socket_expect(fd, "two");
	socket_expect(fd, "six");
	for (int i = 1; i <= 3; i++)
		assert_ptr_equal(rig_completion(port.tx, NULL).op_context, CONTEXT(i));

	assert_ok(send_with(&port, peer, "polled", 6, NULL, FI_MORE));
	assert_empty(port.rx);
	socket_expect(fd, "polled");
	assert_ok(send_with(&port, peer, "closed", 6, NULL, FI_MORE | FI_INJECT));
	rig_close_early(*state, port.ep);
	socket_expect(fd, "closed");
	close(fd);
}

static void selective_completion_hides_only_successes(void **state)
{
	struct fid_cntr *sends = rig_cntr(*state, (struct fi_cntr_attr){ 0 });
	struct fid_cntr *receives =
		rig_cntr(*state, (struct fi_cntr_attr){ .wait_obj = FI_WAIT_FD });
	struct port port = rig_port_begin(*state, NULL, NULL, FI_SELECTIVE_COMPLETION);
	uint64_t flags = FI_RECV | FI_COMPLETION;
	char got;

	assert_ok(fi_ep_bind(port.ep, &sends->fid, FI_SEND));
	assert_ok(fi_ep_bind(port.ep, &receives->fid, FI_RECV));
	rig_port_enable(*state, &port);
	post(&port, &got, 1, CONTEXT(1));
	post(&port, &got, 1, CONTEXT(2));
	assert_ok(fi_control(&port.ep->fid, FI_SETOPSFLAG, &flags));
	post(&port, &got, 1, CONTEXT(3));
	flags = FI_RECV;
	assert_ok(fi_control(&port.ep->fid, FI_GETOPSFLAG, &flags));
	assert_int_equal(flags, FI_COMPLETION);

	assert_ok(fi_send(port.ep, "a", 1, NULL, port.addr, CONTEXT(4)));
	assert_ok(fi_cntr_wait(receives, 1, PATIENCE_MS));
	assert_ok(fi_inject(port.ep, "bb", 2, port.addr));
	assert_ok(send_with(&port, port.addr, "c", 1, CONTEXT(5), FI_COMPLETION));

	assert_ptr_equal(rig_completion(port.tx, NULL).op_context, CONTEXT(5));
	assert_ptr_equal(rig_error(port.rx).op_context, CONTEXT(2));
	assert_ptr_equal(rig_completion(port.rx, NULL).op_context, CONTEXT(3));
	assert_empty(port.tx);
	assert_int_equal(fi_cntr_read(sends), 3);
	assert_int_equal(fi_cntr_read(receives), 2);
	assert_int_equal(fi_cntr_readerr(receives), 1);
}

static void truncation_fills_the_buffer_and_no_more(void **state)
{
	struct port port = rig_port(*state, NULL, NULL);
	char got[] = "......";

	post(&port, got, 3, CONTEXT(1));
	assert_ok(fi_inject(port.ep, "abcde", 5, port.addr));

	struct fi_cq_err_entry error = rig_error(port.rx);

	assert_int_equal(error.err, FI_ETRUNC);
	assert_int_equal(error.flags, FI_MSG | FI_RECV);
	assert_int_equal(error.len, 3);
	assert_int_equal(error.olen, 2);
	assert_string_equal(got, "abc...");
}

static void cancel_takes_out_one_operation(void **state)
{
	struct port port = rig_port(*state, NULL, NULL);
	char got[3] = "...";

	for (int i = 0; i < 3; i++)
		post(&port, &got[i], 1, CONTEXT(i));
	assert_ok(send_with(&port, port.addr, "x", 1, CONTEXT(7), FI_MORE));
	assert_ok(fi_cancel(&port.ep->fid, CONTEXT(7)));
	assert_ok(fi_cancel(&port.ep->fid, CONTEXT(1)));
	assert_ok(fi_cancel(&port.ep->fid, CONTEXT(8)));
	assert_int_equal(rig_error(port.tx).err, FI_ECANCELED);
	assert_ptr_equal(rig_error(port.rx).op_context, CONTEXT(1));

	assert_ok(fi_inject(port.ep, "a", 1, port.addr));
	assert_ok(fi_inject(port.ep, "b", 1, port.addr));
	rig_completion(port.rx, NULL);
	rig_completion(port.rx, NULL);
	assert_memory_equal(got, "a.b", 3);
}

static void a_full_receive_queue_says_again(void **state)
{
	struct rig *rig = open_with(0, 0);
	struct port port = rig_port(rig, NULL, NULL);
	size_t size = rig->info->rx_attr->size;

	for (size_t i = 0; i < size; i++) {
		assert_int_equal(port.ep->ops->rx_size_left(port.ep), size - i);
		post(&port, NULL, 0, NULL);
	}
	assert_int_equal(fi_recv(port.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EAGAIN);
	assert_ok(send_with(&port, port.addr, NULL, 0, NULL, FI_MORE));
	assert_int_equal(port.ep->ops->tx_size_left(port.ep), rig->info->tx_attr->size - 1);
	rig_completion(port.rx, NULL);
	post(&port, NULL, 0, NULL);
	rig_close(rig);
}

static void bad_destinations_are_named(void **state)
{
	const struct rig *rig = *state;
	struct port port = rig_port(*state, NULL, NULL);
	/* Loopback has no route there. */
	struct sockaddr_in nowhere = rig_address("192.0.2.1", 9);
	fi_addr_t addr;

	assert_refused(fi_inject(port.ep, "", 0, 77), -FI_EINVAL, "77 is not in the AV");
	assert_refused(send_with(&port, port.addr, "", 0, NULL, FI_REMOTE_CQ_DATA), -FI_EBADFLAGS,
		       "flags");
	assert_int_equal(fi_av_insert(rig->av, &nowhere, 1, &addr, 0, NULL), 1);
	assert_refused(fi_send(port.ep, "", 0, NULL, addr, NULL), -FI_EHOSTUNREACH, "192.0.2.1");
	assert_empty(port.tx);

	/* In a burst, the bad one fails alone. */
	assert_ok(send_with(&port, port.addr, "a", 1, CONTEXT(1), FI_MORE));
	assert_ok(send_with(&port, addr, "b", 1, CONTEXT(2), FI_MORE));
	assert_ok(send_with(&port, port.addr, "c", 1, CONTEXT(3), 0));
	assert_ptr_equal(rig_completion(port.tx, NULL).op_context, CONTEXT(1));

	struct fi_cq_err_entry error = rig_error(port.tx);

	assert_int_equal(error.err, FI_EHOSTUNREACH);
	assert_non_null(strstr(fi_cq_strerror(port.tx, error.prov_errno, error.err_data, NULL, 0),
			       "192.0.2.1:9"));
	assert_ptr_equal(rig_completion(port.tx, NULL).op_context, CONTEXT(3));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_size_arrives_whole),
		rig_test(iovecs_gather_and_scatter),
		rig_test(datagrams_wait_for_their_receives),
		cmocka_unit_test(a_plain_socket_is_a_peer),
		cmocka_unit_test(a_stranger_comes_as_an_error_with_its_address),
		cmocka_unit_test(the_prefix_stays_off_the_wire),
		rig_test(fi_more_holds_sends_until_the_last_or_a_poll),
		rig_test(selective_completion_hides_only_successes),
		rig_test(truncation_fills_the_buffer_and_no_more),
		rig_test(cancel_takes_out_one_operation),
		cmocka_unit_test(a_full_receive_queue_says_again),
		rig_test(bad_destinations_are_named),
	};

	rig_set_environment();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
