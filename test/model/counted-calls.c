/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends and receives datagrams on host 1 under callgrind, which gets one named dump for each
 * libfabric call that did something. The peer is a kernel socket on host 2, held by this process.
 */
#include <err.h>
#include <unistd.h>

#include <rdma/fi_errno.h>
#include <valgrind/callgrind.h>

#include "test/model/endpoint.h"
#include "test/model/hosts.h"

#define WARM_UP 8
#define ROUNDS 256 /* whole laps of the rings, so that work done once a lap counts */
#define PAYLOAD 64
#define POLL_INTERVAL 1500 /* microseconds; the model has nearly always finished by then */
#define MAX_POLLS 5000

/* Counts this thread alone. */
#define COUNTED(call)                     \
	do {                              \
		CALLGRIND_TOGGLE_COLLECT; \
		call;                     \
		CALLGRIND_TOGGLE_COLLECT; \
	} while (0)

static struct endpoint endpoint;
static bool warm;

static void record(const char *name)
{
	CALLGRIND_DUMP_STATS_AT(warm ? name : "warm-up");
}

static size_t complete(struct fid_cq *cq, const char *name)
{
	struct fi_cq_msg_entry entry = { 0 };
	ssize_t ret = -FI_EAGAIN;

	for (int polls = 0; ret == -FI_EAGAIN && polls < MAX_POLLS; polls++) {
		usleep(POLL_INTERVAL);
		COUNTED(ret = fi_cq_read(cq, &entry, 1));
		record(ret == -FI_EAGAIN ? "empty-poll" : name);
	}
	check(ret, "fi_cq_read");
	return entry.len;
}

static void count_send(int peer, unsigned int round)
{
	uint8_t arrived[PAYLOAD + 1];
	ssize_t ret;

	pattern_fill(endpoint.send_buffer + endpoint.prefix, PAYLOAD, round);
	COUNTED(ret = fi_send(endpoint.ep, endpoint.send_buffer, endpoint.prefix + PAYLOAD,
			      endpoint.descriptor, endpoint.peer, NULL));
	record("send-post");
	check(ret, "fi_send");
	complete(endpoint.send_cq, "send-completion");
	pattern_check(arrived, recv(peer, arrived, sizeof(arrived), 0), PAYLOAD, round);
}

static void count_receive(int peer, unsigned int round)
{
	uint8_t message[PAYLOAD];
	size_t length;
	ssize_t ret;

	COUNTED(ret = fi_recv(endpoint.ep, endpoint.receive_buffer, endpoint.prefix + PAYLOAD,
			      endpoint.descriptor, FI_ADDR_UNSPEC, NULL));
	record("receive-post");
	check(ret, "fi_recv");
	pattern_fill(message, PAYLOAD, round);
	if (send(peer, message, PAYLOAD, 0) < 0)
		err(1, "send");
	length = complete(endpoint.receive_cq, "receive-completion") - endpoint.prefix;
	pattern_check(endpoint.receive_buffer + endpoint.prefix, length, PAYLOAD, round);
}

int main(int argc, char **argv)
{
	int peer;

	if (argc != 2)
		errx(2, "usage: counted-calls prefix|plain");
	peer = open_peer(PORT, PORT);
	endpoint_open(&endpoint, argv[1], 1, 2);
	for (unsigned int round = 0; round < WARM_UP + ROUNDS; round++) {
		warm = round >= WARM_UP;
		COUNTED((void)0);
		record("nothing");
		count_send(peer, round);
		count_receive(peer, round);
	}
	endpoint_close(&endpoint);
	close(peer);
	return 0;
}
