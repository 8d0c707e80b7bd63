/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef USNIC_UTIL_PREFETCH_H
#define USNIC_UTIL_PREFETCH_H

#include "usnic/util/base.h"

#define CACHE_LINE 64
#define PREFETCH_DISTANCE (4 * KIB)

/*
 * Call before copying @length of the @available bytes at @bytes, to or from there. A long copy
 * in pieces of a packet each never gets the processor's own prefetching going.
 */
static inline __attribute__((always_inline)) void prefetch_ahead(const void *bytes, size_t length,
								 size_t available)
{
	size_t end =
		length < 4 * PREFETCH_DISTANCE ? MIN(PREFETCH_DISTANCE + length, available) : 0;

	for (size_t at = PREFETCH_DISTANCE; at < end; at += CACHE_LINE)
		__builtin_prefetch((const char *)bytes + at);
}

#endif
