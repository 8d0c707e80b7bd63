/* SPDX-License-Identifier: BSD-2-Clause */
/* Holds each operation's outcome against what its target saw, and against the faults made. */
#include <err.h>
#include <inttypes.h>
#include <rdma/fi_errno.h>
#include <stdio.h>

#include "test/soak/ledger.h"

#define REMEMBERED 64 /* disturbances of one member; an audit looks back on far fewer */

struct disturbance {
	uint64_t from, until;
	bool killed;
};

static const char *const kind_names[KINDS] = {
	"send", "tagged", "inject", "write", "read", "atomic"
};
static struct disturbance disturbances[MAX_MEMBERS][REMEMBERED]; /* a ring each */
static unsigned int disturbance_counts[MAX_MEMBERS];
static uint64_t last_receive[MAX_MEMBERS][MAX_MEMBERS][2];
static struct {
	uint64_t delivered, bytes, failed, warned, killed;
} totals[KINDS];
static uint64_t slowest;

uint64_t audit_patience(void)
{
	return 4 * ledger->peer_timeout + 30 * SEC;
}

void audit_disturbed(int member, bool killed)
{
	disturbances[member][++disturbance_counts[member] % REMEMBERED] =
		(struct disturbance){ clock_now(), UINT64_MAX, killed };
}

/* A peer learns of a lost connection only when it next uses it. */
void audit_recovered(int member)
{
	disturbances[member][disturbance_counts[member] % REMEMBERED].until =
		clock_now() + ledger->peer_timeout;
}

static bool was_disturbed(int member, uint64_t from, uint64_t until)
{
	for (const struct disturbance *at = disturbances[member];
	     at < disturbances[member] + REMEMBERED; at++) {
		if (at->from <= until && at->until >= from)
			return true;
	}
	return false;
}

static bool was_killed(int member, uint64_t from, uint64_t until)
{
	for (const struct disturbance *at = disturbances[member];
	     at < disturbances[member] + REMEMBERED; at++) {
		if (at->killed && at->from <= until && at->from >= from)
			return true;
	}
	return false;
}

/* What is wrong with @record, or NULL. */
static const char *verdict(int sender, const struct record *record)
{
	enum outcome outcome = record->outcome;
	uint64_t from = record->posted_at;
	uint64_t until = outcome == PENDING ? from + audit_patience() : record->settled_at;
	/* A message can wait this long for a receive that a lost peer holds, or for its turn. */
	uint64_t taken_by = until + 2 * ledger->peer_timeout;

	if (record->arrivals > 1)
		return "took effect twice";
	if (outcome == PENDING)
		return was_killed(sender, from, until) ? NULL : "hangs";
	if (record->error && !was_disturbed(sender, from, taken_by) &&
	    !was_disturbed(record->to, from, taken_by))
		return "failed without a cause";
	if (outcome == FAILED || record->arrivals || record->kind == READ)
		return NULL;
	if (record->kind != ATOMIC && was_killed(record->to, from, taken_by))
		return NULL;
	if (!record->confirmed && (record->warned || was_killed(sender, from, taken_by)))
		return NULL;
	return "completed, but never arrived";
}

static bool is_in_order(int sender, const struct record *record)
{
	uint64_t *last = &last_receive[sender][record->to][record->kind == TAGGED];
	uint64_t previous = *last;

	if (!record->receive_number)
		return true;
	*last = record->receive_number;
	return *last > previous;
}

static void count(const struct record *record)
{
	if (record->outcome == FAILED) {
		totals[record->kind].failed++;
	} else if (record->outcome == COMPLETED && (record->arrivals || record->kind == READ)) {
		totals[record->kind].delivered++;
		totals[record->kind].bytes += record->size;
	} else if (record->outcome == COMPLETED && record->warned) {
		totals[record->kind].warned++;
	} else {
		totals[record->kind].killed++;
	}
	if (record->outcome != PENDING)
		slowest = MAX(slowest, record->settled_at - record->posted_at);
}

static void judge(int sender, const struct record *record)
{
	const char *wrong = verdict(sender, record);

	if (!wrong && !is_in_order(sender, record))
		wrong = "overtook an earlier message";
	if (wrong)
		errx(1, "%s of %u bytes from member %d to %d, posted %.3f s ago, %s (%s)",
		     kind_names[record->kind], record->size, sender, record->to,
		     (double)(clock_now() - record->posted_at) / SEC, wrong,
		     record->error ? fi_strerror(record->error) : "no error");
	count(record);
}

void audit(bool all)
{
	for (int sender = 0; sender < ledger->members; sender++) {
		struct account *account = &ledger->accounts[sender];

		for (; account->audited < account->posted; account->audited++) {
			const struct record *record = &account->records[account->audited % RECORDS];

			if (!all && clock_now() - record->posted_at < audit_patience())
				break;
			judge(sender, record);
		}
	}
}

bool audit_is_settled(void)
{
	for (int sender = 0; sender < ledger->members; sender++) {
		const struct account *account = &ledger->accounts[sender];

		for (uint64_t number = account->audited; number < account->posted; number++) {
			if (verdict(sender, &account->records[number % RECORDS]))
				return false;
		}
	}
	return true;
}

uint64_t audit_report(void)
{
	uint64_t failed = 0;

	printf("%-8s%12s%10s%10s%20s%18s\n", "", "delivered", "MiB", "failed", "lost with warning",
	       "ended by a kill");
	for (int kind = 0; kind < KINDS; kind++) {
		printf("%-8s%12" PRIu64 "%10.1f%10" PRIu64 "%20" PRIu64 "%18" PRIu64 "\n",
		       kind_names[kind], totals[kind].delivered, (double)totals[kind].bytes / MIB,
		       totals[kind].failed, totals[kind].warned, totals[kind].killed);
		if (!totals[kind].delivered)
			errx(1, "no %s was delivered", kind_names[kind]);
		failed += totals[kind].failed;
	}
	printf("the slowest operation ended after %.1f s\n", (double)slowest / SEC);
	return failed;
}
