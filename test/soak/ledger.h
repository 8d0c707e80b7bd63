/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Memory that the conductor shares with all members. Both ends of each operation write down
 * what they saw, where it outlives a kill and does not depend on the network under test.
 */
#ifndef TEST_SOAK_LEDGER_H
#define TEST_SOAK_LEDGER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "usnic/util/base.h"
#include "usnic/util/clock.h"

#define MAX_MEMBERS 80
#define RECORDS 32768 /* of each member, in a ring */
#define MAX_SIZE (512 * KIB)
#define MAX_WRITE (128 * KIB)
#define NOISE_SIZE (2 * MAX_SIZE)

enum kind {
	SEND,
	TAGGED,
	INJECT,
	WRITE,
	READ,
	ATOMIC,
	KINDS
};
enum outcome {
	PENDING,
	COMPLETED,
	FAILED
};

struct record {
	_Atomic uint64_t arrivals; /* an atomic adds to this itself */
	uint64_t id;
	uint64_t posted_at;
	_Atomic uint64_t settled_at;
	_Atomic uint64_t receive_number; /* of the receive that took it, in posting order */
	_Atomic int outcome;
	_Atomic int error;  /* of it or its receive, or of the connection while it was on its way */
	atomic_bool warned; /* the sender was told that messages to this peer may be lost */
	bool confirmed;	    /* its completion promises arrival */
	uint8_t kind;
	uint8_t to;
	uint32_t size;
};

struct account {
	_Atomic uint64_t posted;
	_Atomic uint64_t audited;
	uint64_t receives_posted;
	atomic_bool ready;
	atomic_bool finished; /* its all-to-all is posted */
	struct record records[RECORDS];
	uint8_t written_by[MAX_MEMBERS][MAX_WRITE + 1];
};

enum phase {
	WAITING,
	RUNNING,
	SETTLING,
	CLOSING
};

struct ledger {
	int hosts;
	int members; /* those beyond the hosts' number share a host, and so memory, with another */
	bool all_to_all;
	uint64_t seed;
	uint64_t peer_timeout;
	_Atomic int phase;
	uint8_t noise[NOISE_SIZE]; /* every payload is a piece of this */
	struct account accounts[];
};

extern struct ledger *ledger;

static inline int host_of(int member)
{
	return member % ledger->hosts + 1;
}

static inline uint64_t scramble(uint64_t value)
{
	value = (value + 1) * 0x9e3779b97f4a7c15ULL;
	value = (value ^ value >> 29) * 0xd6e8feb86659fd93ULL;
	return value ^ value >> 32;
}

static inline uint64_t random_below(uint64_t *state, uint64_t limit)
{
	return scramble(++*state) % limit;
}

/* Run member @index on its host until the phase is CLOSING. Exits if anything is wrong. */
void member_run(int index);

/* From now until audit_recovered(), and a little longer, errors to or from @member are right. */
void audit_disturbed(int member, bool killed);
void audit_recovered(int member);

/* Judge the records that have had their time, or @all. Exits at the first wrong one. */
void audit(bool all);

/* Whether audit(true) would pass now. */
bool audit_is_settled(void);

/* How long an operation may take. */
uint64_t audit_patience(void);

/* Print the totals. Returns the number of operations that failed. */
uint64_t audit_report(void);

#endif
