/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Replaces the C library's allocator and system calls for the whole process. A point is
 * one of those functions with the product's call stack above it, so what libnl, libbpf
 * and libxdp call on the product's behalf can fail too.
 */
#ifndef TEST_FAILURE_INTERPOSE_H
#define TEST_FAILURE_INTERPOSE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define POINT_FRAMES 32

struct point {
	uint64_t id;
	const char *function;
	const char *stage;
	int depth;
	void *frames[POINT_FRAMES];
};

/* Call once the provider is loaded. */
void interpose_start(void);

/* The same call stack is another point under another name. @name must last. */
void interpose_stage(const char *name);

/* Returns the points that @run meets, but for those that an earlier call has returned. */
size_t interpose_discover(void (*run)(void), const struct point **found);

/* Fail @point when it is first met; if @lasting, the next few calls of its kind as well. */
void interpose_arm(const struct point *point, bool lasting);
bool interpose_has_fired(void);

/* Measures that return to their old values when everything is given back. */
long interpose_heap(void);
long interpose_mapped(void);

#endif
