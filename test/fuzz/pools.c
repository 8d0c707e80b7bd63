/* SPDX-License-Identifier: BSD-2-Clause */
/* A pool frees what was never returned to it, which would hide a leak from the sanitizer. */
#include <malloc.h>

#include "test/fuzz/fuzz.h"
#include "usnic/util/pool.h"

__typeof__(pool_fini) __real_pool_fini, __wrap_pool_fini;

__attribute__((no_sanitize("address", "coverage"))) void __wrap_pool_fini(struct pool *pool)
{
	size_t unreturned = 0;

	for (struct pool_link *slab = pool->slabs; slab; slab = slab->next)
		unreturned += (malloc_usable_size(slab) - sizeof(*slab)) / pool->object_size;
	for (struct pool_link *object = pool->free; object; object = object->next)
		unreturned--;
	check(!unreturned);
	__real_pool_fini(pool);
}
