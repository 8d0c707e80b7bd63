/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/util/table.h"

#include <stdlib.h>

void table_init(struct table *table)
{
	*table = (struct table){ .buckets = table->first_buckets, .bits = TABLE_FIRST_BITS };
}

void table_fini(struct table *table)
{
	if (table->buckets != table->first_buckets)
		free(table->buckets);
	table_init(table);
}

void table_grow(struct table *table)
{
	size_t old_size = (size_t)1 << table->bits;
	struct table_node **old = table->buckets;
	struct table_node **grown = calloc(2 * old_size, sizeof(struct table_node *));

	if (!grown)
		return;
	table->buckets = grown;
	table->bits++;
	for (size_t i = 0; i < old_size; i++) {
		while (old[i]) {
			struct table_node *node = old[i];
			struct table_node **bucket = table_bucket(table, node->key);

			old[i] = node->next;
			node->next = *bucket;
			*bucket = node;
		}
	}
	if (old != table->first_buckets)
		free(old);
}

struct table_node *table_next(const struct table *table, const struct table_node *node)
{
	struct table_node **end = table->buckets + ((size_t)1 << table->bits);

	if (node && node->next)
		return node->next;
	for (struct table_node **bucket = node ? table_bucket(table, node->key) + 1 :
						 table->buckets;
	     bucket < end; bucket++) {
		if (*bucket)
			return *bucket;
	}
	return NULL;
}
