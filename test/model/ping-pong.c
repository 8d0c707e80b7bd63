/* SPDX-License-Identifier: BSD-2-Clause */
/* One side of a DGRAM ping-pong that checks every byte. Host 1 serves once host 2 says "ready". */
#include <err.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include <rdma/fi_errno.h>

#include "test/model/endpoint.h"

#define ROUNDS 600
/* At an MTU of 1500. In prefix mode libfabric's own provider overstates max_msg_size. */
#define MAX_PAYLOAD 1472
#define PATIENCE 10 /* seconds */

static struct endpoint endpoint;
static bool blocking;

/* Every length around the smallest frame, then the largest, then a spread of others. */
static size_t length_of(unsigned int round)
{
	if (round < 100)
		return round + 1;
	return MAX_PAYLOAD - (round - 100) * 37 % MAX_PAYLOAD;
}

static void sleep_on(struct fid_cq *cq)
{
	struct pollfd wanted = { .events = POLLIN };
	struct fid *fid = &cq->fid;

	check(fi_control(fid, FI_GETWAIT, &wanted.fd), "FI_GETWAIT");
	if (!fi_trywait(endpoint.fabric, &fid, 1) && poll(&wanted, 1, PATIENCE * 1000) != 1)
		errx(1, "the CQ's descriptor never became readable");
}

static size_t await(struct fid_cq *cq, const void *context)
{
	time_t deadline = time(NULL) + PATIENCE;
	struct fi_cq_msg_entry entry;
	ssize_t ret;

	while ((ret = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN && time(NULL) < deadline) {
		if (blocking && cq == endpoint.receive_cq)
			sleep_on(cq);
		else
			sched_yield();
	}
	check(ret, "fi_cq_read");
	if (entry.op_context != context)
		errx(1, "a completion has the wrong context");
	return entry.len;
}

static void post_receive(void)
{
	check(fi_recv(endpoint.ep, endpoint.receive_buffer, endpoint.prefix + MAX_PAYLOAD,
		      endpoint.descriptor, FI_ADDR_UNSPEC, endpoint.receive_buffer),
	      "fi_recv");
}

static void send_message(unsigned int round)
{
	pattern_fill(endpoint.send_buffer + endpoint.prefix, length_of(round), round);
	check(fi_send(endpoint.ep, endpoint.send_buffer, endpoint.prefix + length_of(round),
		      endpoint.descriptor, endpoint.peer, endpoint.send_buffer),
	      "fi_send");
	await(endpoint.send_cq, endpoint.send_buffer);
}

static void receive_message(unsigned int round)
{
	size_t length = await(endpoint.receive_cq, endpoint.receive_buffer) - endpoint.prefix;

	pattern_check(endpoint.receive_buffer + endpoint.prefix, length, length_of(round), round);
	post_receive();
}

int main(int argc, char **argv)
{
	bool serves = argc == 3 && !strcmp(argv[1], "ping");

	if (argc != 3 || (!serves && strcmp(argv[1], "pong") != 0))
		errx(2, "usage: ping-pong ping|pong prefix|plain|blocking");
	blocking = !strcmp(argv[2], "blocking");
	endpoint_open(&endpoint, argv[2], serves ? 1 : 2, serves ? 2 : 1);
	post_receive();
	puts("ready");
	fflush(stdout);
	for (unsigned int round = 0; round < 2 * ROUNDS; round++) {
		if (round % 2 != serves)
			send_message(round);
		else
			receive_message(round);
	}
	printf("%d round trips checked\n", ROUNDS);
	endpoint_close(&endpoint);
	return 0;
}
