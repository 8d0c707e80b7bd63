/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes pools grow one object at a time, so that the sanitizer sees each object's ends,
 * and checks that every object is back when its pool is destroyed.
 */
#ifndef TEST_FUZZ_POOLS_H
#define TEST_FUZZ_POOLS_H

#include <stdbool.h>

/* Empty every pool, and have them run out of memory soon, as the input says. */
void pools_starve(void);

/* End that. */
void pools_recover(void);

#endif
