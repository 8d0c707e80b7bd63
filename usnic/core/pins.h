/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ranges of the application's memory that a domain's card can reach. Buffers are
 * looked up by address, because programs written for Cisco's provider pass no
 * descriptors. The owner serialises all calls.
 */
#ifndef USNIC_CORE_PINS_H
#define USNIC_CORE_PINS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pin_range {
	uintptr_t start;
	uintptr_t end;
};

enum pin_use {
	PIN_SEND,
	PIN_RECV,
	PIN_USES
};

/* All zero when empty. Ranges may overlap or repeat. */
struct pins {
	struct pin_range recent[PIN_USES]; /* where the last buffer was found */
	struct pin *sorted;
	size_t count;
	size_t capacity;
};

void pins_fini(struct pins *pins);

/* False when out of memory. */
bool pins_add(struct pins *pins, struct pin_range range);

/* @range must have been added. */
void pins_remove(struct pins *pins, struct pin_range range);

/* Does one range hold the whole buffer? Takes logarithmic time. */
bool pins_cover(struct pins *pins, enum pin_use use, const void *buffer, size_t length);

/* The same in a few instructions, but false also if the last such call found another range. */
static inline bool pins_covered_lately(const struct pins *pins, enum pin_use use,
				       const void *buffer, size_t length)
{
	uintptr_t end;

	return (uintptr_t)buffer >= pins->recent[use].start &&
	       !__builtin_add_overflow((uintptr_t)buffer, length, &end) &&
	       end <= pins->recent[use].end;
}

#endif
