/* SPDX-License-Identifier: BSD-2-Clause */
/* Counts the whole process's calls to the allocator. */
#ifndef TEST_DGRAM_ALLOCATIONS_H
#define TEST_DGRAM_ALLOCATIONS_H

unsigned long allocation_count(void);

#endif
