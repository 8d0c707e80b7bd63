/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/shm/choice.h"

#define REST_GROWTH 4

static void start_trial(struct copy_choice *choice, bool pulls)
{
	choice->pulls = pulls;
	choice->left = CHOICE_TRIAL_BYTES;
	choice->cost[pulls] = UINT64_MAX;
}

void choice_init(struct copy_choice *choice)
{
	*choice = (struct copy_choice){ .rest = CHOICE_FIRST_REST, .trials = 2 };
	start_trial(choice, true);
}

static void decide(struct copy_choice *choice)
{
	/* Blocks also take the writer's time, of which only part overlaps ours. */
	choice->pulls = choice->cost[true] < choice->cost[false] + choice->cost[false] / 2;
	choice->left = choice->rest;
	choice->rest = MIN(choice->rest * REST_GROWTH, CHOICE_LONGEST_REST);
}

void choice_note(struct copy_choice *choice, bool pulled, uint64_t bytes, uint64_t time)
{
	if (pulled != choice->pulls)
		return;
	/* The least, because page faults and other processes only ever add time. */
	if (choice->trials)
		choice->cost[pulled] = MIN(choice->cost[pulled], time * MIB / bytes);
	choice->left -= MIN(choice->left, bytes);
	if (choice->left)
		return;
	if (!choice->trials) {
		choice->trials = 2;
		start_trial(choice, choice->pulls);
	} else if (--choice->trials) {
		start_trial(choice, !choice->pulls);
	} else {
		decide(choice);
	}
}
