/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/mpi/verify.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rank, ranks, left, right;

void verify_failed(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: on rank %d, not true: %s\n", file, line, rank, condition);
	MPI_Abort(WORLD, 1);
	exit(1);
}

static uint8_t pattern_at(size_t offset, unsigned int seed)
{
	uint32_t mixed = ((uint32_t)offset + seed * 0x01000193U) * 0x9e3779b1U;

	return (mixed ^ mixed >> 15) * 0x85ebca6bU >> 24;
}

void pattern_fill(uint8_t *buf, size_t size, unsigned int seed)
{
	for (size_t i = 0; i < size; i++)
		buf[i] = pattern_at(i, seed);
}

bool pattern_holds(const uint8_t *buf, size_t size, unsigned int seed)
{
	for (size_t i = 0; i < size; i++)
		if (buf[i] != pattern_at(i, seed))
			return false;
	return true;
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	VERIFY(memory != NULL);
	return memory;
}

static bool is_wanted(const char *name, int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (strcmp(argv[i], name) == 0)
			return true;
	return argc == 1;
}

int run_cases(int argc, char **argv, int thread_level, const struct test_case *cases, size_t count)
{
	int provided, ran = 0;

	MPI_Init_thread(&argc, &argv, thread_level, &provided);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	VERIFY(provided >= thread_level);
	VERIFY(ranks >= 2);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	setvbuf(stdout, NULL, _IOLBF, 0);

	for (size_t i = 0; i < count; i++) {
		double start = MPI_Wtime();

		if (!is_wanted(cases[i].name, argc, argv))
			continue;
		cases[i].run();
		MPI_Barrier(WORLD);
		if (rank == 0)
			printf("ok %s (%.2f s)\n", cases[i].name, MPI_Wtime() - start);
		ran++;
	}
	VERIFY(argc == 1 || ran == argc - 1);
	MPI_Finalize();
	if (rank == 0)
		printf("verified on %d ranks\n", ranks);
	return 0;
}
