/* SPDX-License-Identifier: BSD-2-Clause */
/* Every other rank streams to rank 0. They share a processor, so their polls block. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/bench/bench.h"
#include "test/bench/payload.h"

#define WINDOW 16

struct sender {
	size_t arrived; /* of the present window */
	uint64_t number;
	uint64_t messages;
};

static struct {
	struct sender senders[MAX_RANKS];
	uint8_t *messages; /* a window for each rank */
	size_t size;
} sink;

static const uint8_t answers[] = { 0, PAYLOAD_LAST };

static void run_source(const struct transport *net, size_t size)
{
	uint8_t *messages = allocate(size * WINDOW);
	uint64_t number = (uint64_t)options.rank << 24;
	uint8_t answer = 0;

	while (answer != PAYLOAD_LAST) {
		net->recv(&answer, 1, 0);
		for (size_t i = 0; i < WINDOW; i++) {
			payload_write(messages + i * size, size, number++, PAYLOAD_FULL);
			net->send(0, messages + i * size, size, options.rank);
		}
		while (tally.sends < WINDOW || !tally.recvs)
			net->poll();
		tally = (struct tally){ 0 };
	}
	free(messages);
}

static uint8_t *slot(int rank, size_t i)
{
	return sink.messages + ((size_t)rank * WINDOW + i) * sink.size;
}

static void count_message(void *buf)
{
	struct sender *sender =
		&sink.senders[((uint8_t *)buf - sink.messages) / sink.size / WINDOW];

	sender->arrived++;
	sender->messages++;
}

static void post_window(const struct transport *net, int rank)
{
	for (size_t i = 0; i < WINDOW; i++)
		net->recv(slot(rank, i), sink.size, rank);
}

/* Polls once and answers each complete window. Returns the number of answers. */
static size_t serve(const struct transport *net, bool stop)
{
	size_t answered = 0;

	net->poll();
	for (int rank = 1; rank < options.ranks; rank++) {
		struct sender *sender = &sink.senders[rank];

		if (sender->arrived < WINDOW)
			continue;
		sender->arrived = 0;
		for (size_t i = 0; i < WINDOW; i++)
			payload_check(slot(rank, i), sink.size, sender->number++);
		if (!stop)
			post_window(net, rank);
		net->send(rank, &answers[stop], 1, 0);
		answered++;
	}
	return answered;
}

static size_t serve_for(const struct transport *net, uint64_t ns)
{
	size_t answered = 0;

	for (uint64_t end = now_ns() + ns; now_ns() < end;)
		answered += serve(net, false);
	return answered;
}

/* A share of 1 is an equal part of what arrived. */
static void report(uint64_t elapsed)
{
	uint64_t total = 0, least = UINT64_MAX, most = 0;
	double fair;

	for (int rank = 1; rank < options.ranks; rank++) {
		uint64_t messages = sink.senders[rank].messages;

		total += messages;
		least = messages < least ? messages : least;
		most = messages > most ? messages : most;
	}
	fair = (double)(total ? total : 1) / (options.ranks - 1);
	printf("size=%zu gbit_per_s=%.4f least_share=%.3f most_share=%.3f", sink.size,
	       (double)(total * sink.size * 8) / (double)elapsed, (double)least / fair,
	       (double)most / fair);
	for (int rank = 1; rank < options.ranks; rank++)
		printf(" share_%d=%.3f", rank, (double)sink.senders[rank].messages / fair);
	putchar('\n');
}

static void run_sink(const struct transport *net, size_t size)
{
	size_t answered, stopped = 0;
	uint64_t start;

	sink.size = size;
	sink.messages = allocate(size * WINDOW * options.ranks);
	tally.on_recv = count_message;
	for (int rank = 1; rank < options.ranks; rank++) {
		sink.senders[rank] = (struct sender){ .number = (uint64_t)rank << 24 };
		post_window(net, rank);
	}

	answered = serve_for(net, options.duration / 5);
	for (int rank = 1; rank < options.ranks; rank++)
		sink.senders[rank].messages = 0;
	start = now_ns();
	answered += serve_for(net, options.duration);
	report(now_ns() - start);

	while (stopped < (size_t)options.ranks - 1 || tally.sends < answered + stopped)
		stopped += serve(net, true);
	if (tally.recv_bytes != tally.recvs * size)
		errx(1, "received %zu bytes, not %zu", tally.recv_bytes, tally.recvs * size);
	tally = (struct tally){ 0 };
	free(sink.messages);
}

void run_incast(const struct transport *net, size_t size)
{
	if (options.rank == 0)
		run_sink(net, size);
	else
		run_source(net, size);
}
