/* SPDX-License-Identifier: BSD-2-Clause */
/* Point-to-point and collective MPI, on one thread. */
#include <stdlib.h>

#include "test/mpi/verify.h"

#define LARGE (1 << 20)
#define GUARD 0xa5

static int bytes_in(const MPI_Status *status)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	return count;
}

static void exchange(int size, int to, int from)
{
	uint8_t *out = allocate(size + 1), *in = allocate(size + 1);
	MPI_Status status;

	pattern_fill(out, size, size + rank);
	in[size] = GUARD;
	MPI_Sendrecv(out, size, MPI_BYTE, to, 1, in, size + 1, MPI_BYTE, from, 1, WORLD, &status);
	VERIFY(bytes_in(&status) == size);
	VERIFY(pattern_holds(in, size, size + from));
	VERIFY(in[size] == GUARD);
	free(out);
	free(in);
}

static void sizes(void)
{
	static const int sizes[] = { 0,	   1,	  8,	 63,	257,	1399,  1472,
				     4097, 16384, 65535, 65537, 300001, LARGE, 5 * LARGE + 3 };

	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		exchange(sizes[i], right, left);
}

static void self(void)
{
	exchange(8, rank, rank);
	exchange(LARGE, rank, rank);
}

static int mixed_size(int i)
{
	return i % 16 == 7 ? 100000 + i : i * 37 % 2000;
}

/* Small messages must not overtake large ones, although none is expected when it arrives. */
static void order(void)
{
	enum {
		MESSAGES = 100
	};
	uint8_t *out[MESSAGES], *in = allocate(LARGE);
	MPI_Request requests[MESSAGES];
	MPI_Status status;

	for (int i = 0; i < MESSAGES; i++) {
		out[i] = allocate(mixed_size(i) + 1);
		pattern_fill(out[i], mixed_size(i), i);
		MPI_Isend(out[i], mixed_size(i), MPI_BYTE, right, i % 3, WORLD, &requests[i]);
	}
	MPI_Barrier(WORLD);
	for (int i = 0; i < MESSAGES; i++) {
		MPI_Recv(in, LARGE, MPI_BYTE, left, MPI_ANY_TAG, WORLD, &status);
		VERIFY(status.MPI_TAG == i % 3);
		VERIFY(bytes_in(&status) == mixed_size(i));
		VERIFY(pattern_holds(in, mixed_size(i), i));
	}
	MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < MESSAGES; i++)
		free(out[i]);
	free(in);
}

static void tags_in_reverse(void)
{
	enum {
		MESSAGES = 500
	};
	MPI_Request requests[MESSAGES];
	int out[MESSAGES], in;

	for (int tag = 0; tag < MESSAGES; tag++) {
		out[tag] = rank * MESSAGES + tag;
		MPI_Isend(&out[tag], 1, MPI_INT, right, tag, WORLD, &requests[tag]);
	}
	for (int tag = MESSAGES - 1; tag >= 0; tag--) {
		MPI_Recv(&in, 1, MPI_INT, left, tag, WORLD, MPI_STATUS_IGNORE);
		VERIFY(in == left * MESSAGES + tag);
	}
	MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
}

static void wildcards(void)
{
	enum {
		EACH = 50
	};
	int *next = allocate(ranks * sizeof(*next));
	MPI_Status status;
	int value;

	for (int i = 0; rank != 0 && i < EACH; i++) {
		value = rank * EACH + i;
		MPI_Send(&value, 1, MPI_INT, 0, i, WORLD);
	}
	for (int i = 0; rank == 0 && i < (ranks - 1) * EACH; i++) {
		MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		VERIFY(status.MPI_SOURCE > 0 && status.MPI_SOURCE < ranks);
		VERIFY(status.MPI_TAG == next[status.MPI_SOURCE]++);
		VERIFY(value == status.MPI_SOURCE * EACH + status.MPI_TAG);
	}
	free(next);
}

static void probe_size(int size)
{
	uint8_t *out = allocate(2 * size), *in = allocate(size);
	MPI_Request requests[2];
	MPI_Message claimed;
	MPI_Status status;
	int found;

	pattern_fill(out, size, 1);
	pattern_fill(out + size, size, 2);
	MPI_Isend(out, size, MPI_BYTE, right, 5, WORLD, &requests[0]);
	MPI_Isend(out + size, size, MPI_BYTE, right, 5, WORLD, &requests[1]);
	MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
	VERIFY(status.MPI_SOURCE == left && status.MPI_TAG == 5 && bytes_in(&status) == size);
	MPI_Iprobe(left, 6, WORLD, &found, &status);
	VERIFY(!found);

	/* A claimed message is out of reach of a plain receive, which gets the second one. */
	MPI_Mprobe(left, 5, WORLD, &claimed, &status);
	VERIFY(bytes_in(&status) == size);
	MPI_Recv(in, size, MPI_BYTE, left, 5, WORLD, MPI_STATUS_IGNORE);
	VERIFY(pattern_holds(in, size, 2));
	MPI_Mrecv(in, size, MPI_BYTE, &claimed, &status);
	VERIFY(status.MPI_SOURCE == left && pattern_holds(in, size, 1));
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	free(out);
	free(in);
}

static void probes(void)
{
	probe_size(24);
	probe_size(LARGE / 2);
}

static void cancel(void)
{
	MPI_Request request;
	MPI_Status status;
	int never = -1, value, cancelled;

	MPI_Irecv(&never, 1, MPI_INT, MPI_ANY_SOURCE, 9, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	VERIFY(cancelled);
	MPI_Barrier(WORLD);
	MPI_Sendrecv(&rank, 1, MPI_INT, right, 9, &value, 1, MPI_INT, left, 9, WORLD, &status);
	VERIFY(value == left && never == -1);
}

static void synchronous_sends(void)
{
	MPI_Request request;
	int value, done;

	MPI_Issend(&rank, 1, MPI_INT, right, 3, WORLD, &request);
	MPI_Probe(left, 3, WORLD, MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
	/* Every message has arrived, and none has been received. */
	MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	VERIFY(!done);
	MPI_Barrier(WORLD);
	MPI_Recv(&value, 1, MPI_INT, left, 3, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	VERIFY(value == left);
}

static void truncation(void)
{
	uint8_t out[200], in[101] = { [100] = GUARD };
	MPI_Request request;
	MPI_Comm lenient;
	int class;

	MPI_Comm_dup(WORLD, &lenient);
	MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
	pattern_fill(out, sizeof(out), 0);
	MPI_Isend(out, sizeof(out), MPI_BYTE, right, 0, lenient, &request);
	MPI_Error_class(MPI_Recv(in, 100, MPI_BYTE, left, 0, lenient, MPI_STATUS_IGNORE), &class);
	VERIFY(class == MPI_ERR_TRUNCATE && in[100] == GUARD);
	VERIFY(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
	MPI_Comm_free(&lenient);
}

static void broadcast(int size, int root)
{
	uint8_t *buf = allocate(size);

	if (rank == root)
		pattern_fill(buf, size, root);
	MPI_Bcast(buf, size, MPI_BYTE, root, WORLD);
	VERIFY(pattern_holds(buf, size, root));
	free(buf);
}

static void all_to_all(int size)
{
	uint8_t *out = allocate(ranks * size), *in = allocate(ranks * size);

	for (int peer = 0; peer < ranks; peer++)
		pattern_fill(out + peer * size, size, rank * ranks + peer);
	MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
	for (int peer = 0; peer < ranks; peer++)
		VERIFY(pattern_holds(in + peer * size, size, peer * ranks + rank));
	free(out);
	free(in);
}

static void all_reduce(int count)
{
	int *values = allocate(count * sizeof(*values));

	for (int i = 0; i < count; i++)
		values[i] = i + rank;
	MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, WORLD);
	for (int i = 0; i < count; i++)
		VERIFY(values[i] == i * ranks + ranks * (ranks - 1) / 2);
	free(values);
}

static void collectives(void)
{
	MPI_Comm half;
	int members;

	broadcast(10, 0);
	broadcast(LARGE, ranks - 1);
	all_to_all(4);
	all_to_all(70000);
	all_reduce(1);
	all_reduce(100000);

	MPI_Comm_split(WORLD, rank % 2, rank, &half);
	MPI_Allreduce(&(int){ 1 }, &members, 1, MPI_INT, MPI_SUM, half);
	VERIFY(members == (ranks + 1 - rank % 2) / 2);
	MPI_Comm_free(&half);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(sizes),	  CASE(self),	     CASE(order),  CASE(tags_in_reverse),
		CASE(wildcards),  CASE(probes),	     CASE(cancel), CASE(synchronous_sends),
		CASE(truncation), CASE(collectives),
	};

	return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT_OF(cases));
}
