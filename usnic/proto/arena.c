/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/proto/arena.h"

#include <stdlib.h>

#include "usnic/core/domain.h"

struct arena *arena_hold(struct usnic_domain *domain)
{
	if (!domain->arena) {
		domain->arena = calloc(1, sizeof(*domain->arena));
		if (!domain->arena)
			return NULL;
		for (size_t i = 0; i < ARENA_CLASSES; i++)
			pool_init(&domain->arena->pools[i], arena_sizes[i]);
		pool_init(&domain->arena->peers, ARENA_PEER_SIZE);
	}
	domain->arena->users++;
	return domain->arena;
}

void arena_release(struct usnic_domain *domain)
{
	if (--domain->arena->users)
		return;
	for (size_t i = 0; i < ARENA_CLASSES; i++)
		pool_fini(&domain->arena->pools[i]);
	pool_fini(&domain->arena->peers);
	free(domain->arena);
	domain->arena = NULL;
}
