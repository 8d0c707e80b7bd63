/* SPDX-License-Identifier: BSD-2-Clause */
/* What the self-checking MPI programs share. A failed check aborts the job. */
#ifndef TEST_MPI_VERIFY_H
#define TEST_MPI_VERIFY_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))
#define WORLD MPI_COMM_WORLD
#define VERIFY(condition) ((condition) ? (void)0 : verify_failed(#condition, __FILE__, __LINE__))
/* clang-format off */
#define CASE(function) { #function, function }
/* clang-format on */

struct test_case {
	const char *name;
	void (*run)(void);
};

/* This rank, the size of the job, and the neighbours in a ring. */
extern int rank, ranks, left, right;

_Noreturn void verify_failed(const char *condition, const char *file, int line);

/* Bytes that depend on @seed and on their position. */
void pattern_fill(uint8_t *buf, size_t size, unsigned int seed);
bool pattern_holds(const uint8_t *buf, size_t size, unsigned int seed);

/* Zeroed; never NULL. */
void *allocate(size_t size);

/* Runs the cases that the arguments name, or all. Rank 0 ends with "verified on N ranks". */
int run_cases(int argc, char **argv, int thread_level, const struct test_case *cases, size_t count);

#endif
