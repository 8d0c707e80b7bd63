/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A hash table of nodes embedded in their owners, found by a 64-bit key. Keys
 * may repeat. Insertion cannot fail: a table that cannot grow gets longer chains.
 * The owner serialises all calls, and does not move an initialised table.
 */
#ifndef USNIC_UTIL_TABLE_H
#define USNIC_UTIL_TABLE_H

#include <stdint.h>

#include "usnic/util/base.h"

#define TABLE_FIRST_BITS 3

struct table_node {
	struct table_node *next;
	uint64_t key;
};

struct table {
	struct table_node **buckets;
	unsigned int bits;
	size_t count;
	struct table_node *first_buckets[1 << TABLE_FIRST_BITS];
};

void table_init(struct table *table);

/* Forgets the nodes; it does not free them. */
void table_fini(struct table *table);

void table_grow(struct table *table);

/* Visit every node: NULL gives the first. Fetch the next before removing one; insert none. */
struct table_node *table_next(const struct table *table, const struct table_node *node);

static inline struct table_node **table_bucket(const struct table *table, uint64_t key)
{
	/* Fibonacci hashing; the fold lets keys that differ only in high bits spread too. */
	return &table->buckets[((key ^ key >> 32) * 0x9e3779b97f4a7c15ULL) >> (64 - table->bits)];
}

/* The first node with @key in the chain that starts at @node. */
static inline struct table_node *table_find_from(struct table_node *node, uint64_t key)
{
	while (node && node->key != key)
		node = node->next;
	return node;
}

static inline struct table_node *table_find(const struct table *table, uint64_t key)
{
	return table_find_from(*table_bucket(table, key), key);
}

static inline void table_insert(struct table *table, struct table_node *node, uint64_t key)
{
	if (unlikely(table->count >> table->bits))
		table_grow(table);

	struct table_node **bucket = table_bucket(table, key);

	node->key = key;
	node->next = *bucket;
	*bucket = node;
	table->count++;
}

/* @node must be in the table. */
static inline void table_remove(struct table *table, struct table_node *node)
{
	struct table_node **link = table_bucket(table, node->key);

	while (*link != node)
		link = &(*link)->next;
	*link = node->next;
	table->count--;
}

#endif
