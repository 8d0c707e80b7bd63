/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/util/pool.h"

#include <stdalign.h>
#include <stdlib.h>

#define SLAB_BYTES (32 * KIB)
#define SLAB_HEADER alignof(max_align_t)

void pool_init(struct pool *pool, size_t object_size)
{
	*pool = (struct pool){ .object_size = roundup(object_size, alignof(max_align_t)) };
}

void pool_fini(struct pool *pool)
{
	while (pool->slabs) {
		struct pool_link *slab = pool->slabs;

		pool->slabs = slab->next;
		free(slab);
	}
	pool->free = NULL;
}

bool pool_grow(struct pool *pool)
{
	size_t count = MAX(SLAB_BYTES / pool->object_size, 1);
	struct pool_link *slab = malloc(SLAB_HEADER + count * pool->object_size);

	if (!slab)
		return false;
	slab->next = pool->slabs;
	pool->slabs = slab;
	while (count--)
		pool_put(pool, (char *)slab + SLAB_HEADER + count * pool->object_size);
	return true;
}
