/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/fuzz/pools.h"

#include <stdalign.h>

#include "test/fuzz/fuzz.h"
#include "usnic/util/pool.h"

static struct account {
	struct pool *pool;
	size_t objects;
} accounts[64];

static uint8_t failures; /* a bit for each of the next allocations */

static struct account *find_account(const struct pool *pool)
{
	for (size_t i = 0; i < ARRAY_SIZE(accounts); i++) {
		if (accounts[i].pool == pool)
			return &accounts[i];
	}
	return NULL;
}

static void drop_free_objects(struct account *account)
{
	for (struct pool *pool = account->pool; pool->free; account->objects--) {
		struct pool_link *object = pool_get(pool);

		ASAN_POISON_MEMORY_REGION(object, pool->object_size);
	}
}

__typeof__(pool_grow) __wrap_pool_grow;
__typeof__(pool_fini) __real_pool_fini, __wrap_pool_fini;

bool __wrap_pool_grow(struct pool *pool)
{
	struct account *account = find_account(pool) ? find_account(pool) : find_account(NULL);
	bool fails = failures & 1;

	failures >>= 1;
	if (fails)
		return false;

	struct pool_link *slab = malloc(alignof(max_align_t) + pool->object_size);

	check(account);
	account->pool = pool;
	account->objects++;
	slab->next = pool->slabs;
	pool->slabs = slab;
	pool_put(pool, (char *)slab + alignof(max_align_t));
	return true;
}

void __wrap_pool_fini(struct pool *pool)
{
	struct account *account = find_account(pool);

	if (account) {
		drop_free_objects(account);
		check(!account->objects);
		account->pool = NULL;
	}
	__real_pool_fini(pool);
}

void pools_starve(void)
{
	failures = take_byte();
	for (size_t i = 0; i < ARRAY_SIZE(accounts); i++) {
		if (accounts[i].pool)
			drop_free_objects(&accounts[i]);
	}
}

void pools_recover(void)
{
	failures = 0;
}
