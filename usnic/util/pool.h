/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A free list of equal objects. It grows a slab at a time and shrinks only when
 * destroyed, so a steady load allocates nothing. The owner serialises all calls.
 */
#ifndef USNIC_UTIL_POOL_H
#define USNIC_UTIL_POOL_H

#include <sanitizer/asan_interface.h>
#include <stdbool.h>

#include "usnic/util/base.h"

struct pool_link {
	struct pool_link *next;
};

struct pool {
	struct pool_link *free;
	struct pool_link *slabs;
	size_t object_size;
};

void pool_init(struct pool *pool, size_t object_size);

/* Frees every object, returned or not. */
void pool_fini(struct pool *pool);

/* Add a slab to the free list; false when out of memory. */
bool pool_grow(struct pool *pool);

/* An uninitialised object, aligned as by malloc(), or NULL when out of memory. */
static inline void *pool_get(struct pool *pool)
{
	if (unlikely(!pool->free) && !pool_grow(pool))
		return NULL;

	struct pool_link *object = pool->free;

	ASAN_UNPOISON_MEMORY_REGION(object, pool->object_size);
	pool->free = object->next;
	return object;
}

static inline void pool_put(struct pool *pool, void *object)
{
	struct pool_link *link = object;

	link->next = pool->free;
	pool->free = link;
	ASAN_POISON_MEMORY_REGION(object, pool->object_size);
}

#endif
