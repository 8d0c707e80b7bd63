/* SPDX-License-Identifier: BSD-2-Clause */
/* A send or receive ring, with a completion ring of its own and of the same size. */
#ifndef USD_VIC_RING_H
#define USD_VIC_RING_H

#include <string.h>

#include "usd/vic/descriptor.h"
#include "usd/vic/mmio.h"

/* One descriptor always stays unused, so the card cannot overrun the completions. */
struct vic_ring {
	struct vic_descriptor *descriptors;
	uint64_t mask;	 /* entries less one */
	uint64_t posted; /* descriptors so far; never wraps */
	void *registers; /* the card's, or a stand-in while it is detached */
	uint64_t name;	 /* the queue's index in its VF, where a completion has it */
	uint8_t colour;	 /* of the completions of this lap */
	volatile struct vic_completion *next;
	volatile struct vic_completion *end;
	struct vic_completion *completions;
};

/* Only while the card is detached. */
static inline void vic_ring_clear_completions(struct vic_ring *ring)
{
	memset(ring->completions, 0, (ring->mask + 1) * sizeof(*ring->completions));
	ring->next = ring->completions;
	ring->end = ring->completions + ring->mask + 1;
	ring->colour = VIC_COLOUR;
}

static inline bool vic_ring_has_completion(const struct vic_ring *ring)
{
	return !((((const volatile uint8_t *)ring->next)[VIC_COLOUR_BYTE] ^ ring->colour) &
		 VIC_COLOUR);
}

/* There has to be one. The result is a copy, which the card cannot change after it is checked. */
static inline struct vic_completion vic_ring_peek_completion(const struct vic_ring *ring)
{
	volatile struct vic_completion *entry = ring->next;

	vic_from_card_barrier();
	return (struct vic_completion){ entry->origin, entry->status };
}

static inline void vic_ring_pass_completion(struct vic_ring *ring)
{
	if (__builtin_expect(++ring->next == ring->end, 0)) {
		ring->next = ring->completions;
		ring->colour ^= VIC_COLOUR;
	}
}

static inline struct vic_completion vic_ring_take_completion(struct vic_ring *ring)
{
	struct vic_completion done = vic_ring_peek_completion(ring);

	vic_ring_pass_completion(ring);
	return done;
}

#endif
