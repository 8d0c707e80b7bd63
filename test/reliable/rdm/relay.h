/* SPDX-License-Identifier: BSD-2-Clause */
/* A faulty network: a thread on a test host, through which two nodes know each other. */
#ifndef TEST_RELIABLE_RDM_RELAY_H
#define TEST_RELIABLE_RDM_RELAY_H

#include "test/reliable/fixture.h"

/* In percent of the packets, drawn from a fixed seed. */
struct relay_faults {
	unsigned int lost;
	unsigned int repeated;
	unsigned int delayed; /* until a few later ones have passed */
	unsigned int cut;     /* a copy that ends early goes ahead */
};

/* Gives each of @pair the relay as address PEER. There is one at a time. */
void relay_start(struct pair pair, int host, struct relay_faults faults);

/* Does nothing if there is none. */
void relay_stop(void);

/* Send the first packets that it ever passed once more. Returns how many. */
size_t relay_replay(void);

/* A datagram of the caller's making, as if from the peer of @to. */
void relay_forge(const struct node *to, const void *data, size_t size);

#endif
