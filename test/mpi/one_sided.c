/* SPDX-License-Identifier: BSD-2-Clause */
/* One-sided MPI, with fences and with passive targets. */
#include <stdlib.h>
#include <string.h>

#include "test/mpi/verify.h"

#define WINDOW_SIZE (2 << 20)
#define OFFSET 24
#define ROUNDS 10

static const int sizes[] = { 1, 8, 1500, 70001, WINDOW_SIZE - 2 * OFFSET };

static MPI_Win window;
static uint8_t *bytes;
static int64_t *words;

/* A zeroed window. The hint lets MPICH hand accumulates to the provider. */
static void open_window(void)
{
	MPI_Info info;

	bytes = allocate(WINDOW_SIZE);
	words = (int64_t *)bytes;
	MPI_Info_create(&info);
	MPI_Info_set(info, "which_accumulate_ops", "sum,no_op,replace,cswap");
	MPI_Win_create(bytes, WINDOW_SIZE, 1, info, WORLD, &window);
	MPI_Info_free(&info);
}

static void close_window(void)
{
	MPI_Win_free(&window);
	free(bytes);
}

static void put_and_get_with_fences(void)
{
	uint8_t *local = allocate(WINDOW_SIZE);

	open_window();
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		int size = sizes[i];

		pattern_fill(local, size, size + rank);
		MPI_Win_fence(0, window);
		MPI_Put(local, size, MPI_BYTE, right, OFFSET, size, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		VERIFY(pattern_holds(bytes + OFFSET, size, size + left));
		VERIFY(bytes[OFFSET - 1] == 0 && bytes[OFFSET + size] == 0);
		MPI_Get(local, size, MPI_BYTE, left, OFFSET, size, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		VERIFY(pattern_holds(local, size, size + (left + ranks - 1) % ranks));
	}
	close_window();
	free(local);
}

static void put_and_get_with_locks(void)
{
	uint8_t *local = allocate(WINDOW_SIZE);

	open_window();
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		int size = sizes[i];

		pattern_fill(local, size, size + rank);
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
		MPI_Put(local, size, MPI_BYTE, right, OFFSET, size, MPI_BYTE, window);
		MPI_Win_flush(right, window);
		memset(local, 0, size);
		MPI_Get(local, size, MPI_BYTE, right, OFFSET, size, MPI_BYTE, window);
		MPI_Win_unlock(right, window);
		VERIFY(pattern_holds(local, size, size + rank));
	}
	close_window();
	free(local);
}

static void accumulate(void)
{
	enum {
		COUNT = 300
	};
	int64_t terms[COUNT];

	open_window();
	for (int i = 0; i < COUNT; i++)
		terms[i] = (int64_t)(rank + 1) * i << 24;
	MPI_Win_fence(0, window);
	for (int round = 0; round < 2; round++)
		MPI_Accumulate(terms, COUNT, MPI_INT64_T, 0, 0, COUNT, MPI_INT64_T, MPI_SUM,
			       window);
	MPI_Accumulate(&terms[1], 1, MPI_INT64_T, right, COUNT * sizeof(*words), 1, MPI_INT64_T,
		       MPI_REPLACE, window);
	MPI_Win_fence(0, window);
	for (int i = 0; rank == 0 && i < COUNT; i++)
		VERIFY(words[i] == (int64_t)ranks * (ranks + 1) * i << 24);
	VERIFY(words[COUNT] == (int64_t)(left + 1) << 24);
	close_window();
}

static int64_t fetch_and_op(int64_t operand, MPI_Op op)
{
	int64_t old;

	MPI_Fetch_and_op(&operand, &old, MPI_INT64_T, 0, 0, op, window);
	MPI_Win_flush(0, window);
	return old;
}

/* Each ticket from 0 up must have gone to exactly one rank. */
static void verify_tickets(const int64_t *mine, int each)
{
	int64_t *all = allocate(ranks * each * sizeof(*all));
	bool *seen = allocate(ranks * each);

	MPI_Allgather(mine, each, MPI_INT64_T, all, each, MPI_INT64_T, WORLD);
	for (int i = 0; i < ranks * each; i++) {
		VERIFY(all[i] >= 0 && all[i] < ranks * each && !seen[all[i]]);
		seen[all[i]] = true;
	}
	VERIFY(fetch_and_op(0, MPI_NO_OP) == ranks * each);
	free(all);
	free(seen);
}

static void fetch_and_add(void)
{
	int64_t tickets[ROUNDS];

	open_window();
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < ROUNDS; i++)
		tickets[i] = fetch_and_op(1, MPI_SUM);
	verify_tickets(tickets, ROUNDS);
	MPI_Win_unlock_all(window);
	close_window();
}

static int64_t take_ticket_by_swapping(int64_t guess)
{
	for (;;) {
		int64_t next = guess + 1, old;

		MPI_Compare_and_swap(&next, &guess, &old, MPI_INT64_T, 0, 0, window);
		MPI_Win_flush(0, window);
		if (old == guess)
			return old;
		/* Only another rank's success can make us fail, so the loop ends. */
		VERIFY(old > guess);
		guess = old;
	}
}

static void compare_and_swap(void)
{
	int64_t tickets[3];

	open_window();
	MPI_Win_lock_all(0, window);
	for (size_t i = 0; i < COUNT_OF(tickets); i++)
		tickets[i] = take_ticket_by_swapping(i ? tickets[i - 1] + 1 : 0);
	verify_tickets(tickets, COUNT_OF(tickets));
	MPI_Win_unlock_all(window);
	close_window();
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(put_and_get_with_fences), CASE(put_and_get_with_locks), CASE(accumulate),
		CASE(fetch_and_add),	       CASE(compare_and_swap),
	};

	return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT_OF(cases));
}
