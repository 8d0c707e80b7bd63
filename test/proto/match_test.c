/* SPDX-License-Identifier: BSD-2-Clause */
/* The matcher against a plain search, and its work, counted in basic blocks. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "usnic/proto/match.h"

#define SLOTS 400
#define STEPS 6000
#define CROWD 100000

static uint64_t blocks_run;
static unsigned int seed;
static bool memory_is_short;

void __sanitizer_cov_trace_pc(void);
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__real_reallocarray(void *old, size_t count, size_t size);
void *__wrap_reallocarray(void *old, size_t count, size_t size);

void __sanitizer_cov_trace_pc(void)
{
	blocks_run++;
}

static uint64_t draw(uint64_t below)
{
	return (uint64_t)rand_r(&seed) % below;
}

void *__wrap_calloc(size_t count, size_t size)
{
	return memory_is_short && draw(4) ? NULL : __real_calloc(count, size);
}

void *__wrap_reallocarray(void *old, size_t count, size_t size)
{
	return memory_is_short && draw(4) ? NULL : __real_reallocarray(old, count, size);
}

/* The model: each slot holds when its entry was added, or 0. */
static struct {
	struct matcher matcher;
	struct match_receive receives[SLOTS];
	struct match_message messages[SLOTS];
	uint64_t receive_times[SLOTS];
	uint64_t message_times[SLOTS];
	unsigned int seed;
	uint64_t tags;
	uint64_t masks;
	uint64_t found;
} model;

/* Small numbers, spread over both ends of the 64 bits. */
static uint64_t spread(uint64_t number)
{
	return (number & 0x555) | (number & 0xaaa) << 52;
}

static struct match_pattern draw_pattern(void)
{
	return (struct match_pattern){
		.tag = spread(draw(model.tags)),
		.ignore = draw(200) ? spread(draw(model.masks)) : UINT64_MAX,
		.from = draw(4),
	};
}

static bool accepts(const struct match_pattern *pattern, uint64_t tag, link_addr from)
{
	return (pattern->tag | pattern->ignore) == (tag | pattern->ignore) &&
	       (pattern->from == from || pattern->from == MATCH_ANY_SENDER);
}

static void agree(long found, long expected)
{
	if (found != expected)
		fail_msg("seed %u: found slot %ld, not %ld", model.seed, found, expected);
	model.found += found >= 0;
}

static void toggle_receive(size_t slot, uint64_t time)
{
	if (model.receive_times[slot]) {
		match_remove_receive(&model.matcher, &model.receives[slot]);
	} else {
		model.receives[slot].pattern = draw_pattern();
		match_add_receive(&model.matcher, &model.receives[slot]);
	}
	model.receive_times[slot] = model.receive_times[slot] ? 0 : time;
}

static void toggle_message(size_t slot, uint64_t time)
{
	if (model.message_times[slot]) {
		match_remove_message(&model.matcher, &model.messages[slot]);
	} else {
		model.messages[slot].tag = spread(draw(model.tags));
		model.messages[slot].from = 1 + draw(3);
		match_add_message(&model.matcher, &model.messages[slot]);
	}
	model.message_times[slot] = model.message_times[slot] ? 0 : time;
}

static void look_for_receive(void)
{
	uint64_t tag = spread(draw(model.tags)), *times = model.receive_times;
	link_addr from = 1 + draw(3);
	struct match_receive *found = match_find_receive(&model.matcher, tag, from);
	long oldest = -1;

	for (long i = 0; i < SLOTS; i++) {
		if (times[i] && accepts(&model.receives[i].pattern, tag, from) &&
		    (oldest < 0 || times[i] < times[oldest]))
			oldest = i;
	}
	agree(found ? found - model.receives : -1, oldest);
	if (found && !draw(3))
		toggle_receive((size_t)oldest, 0);
}

static void look_for_message(void)
{
	struct match_pattern pattern = draw_pattern();
	struct match_message *found = match_find_message(&model.matcher, &pattern);
	uint64_t *times = model.message_times;
	long oldest = -1;

	for (long i = 0; i < SLOTS; i++) {
		if (times[i] && accepts(&pattern, model.messages[i].tag, model.messages[i].from) &&
		    (oldest < 0 || times[i] < times[oldest]))
			oldest = i;
	}
	agree(found ? found - model.messages : -1, oldest);
	if (found && !draw(3))
		toggle_message((size_t)oldest, 0);
}

static void the_oldest_entry_that_fits_is_always_found(void **state)
{
	static const uint64_t mask_counts[] = { 1, 2, 3, 16, 4096 };

	for (unsigned int run = 1; run <= 60; run++) {
		model = (__typeof__(model)){ .seed = seed = run };
		model.tags = 16ULL << draw(9);
		model.masks = mask_counts[run % ARRAY_SIZE(mask_counts)];
		memory_is_short = run % 4 == 0;
		matcher_init(&model.matcher);

		size_t slots = run % 3 ? SLOTS : 12;

		for (uint64_t time = 1; time <= STEPS; time++) {
			toggle_receive(draw(slots), time);
			toggle_message(draw(slots), time);
			if (!draw(3))
				look_for_receive();
			if (!draw(3))
				look_for_message();
		}
		assert_true(model.found > 0);
		matcher_fini(&model.matcher);
	}
	memory_is_short = false;
}

/* As an MPI does: the sender in the address, a communicator above the tag, a bit for ACKs. */
static struct match_pattern mpi_pattern(uint64_t index, uint64_t kind)
{
	const uint64_t synchronous = 1ULL << 63, any_tag = UINT32_MAX;
	struct match_pattern pattern = { .tag = index << 32 | index, .from = 1 + index % 64 };

	if (kind < 4)
		pattern.ignore = synchronous | (kind & 1 ? any_tag : 0);
	if (kind & 2)
		pattern.from = MATCH_ANY_SENDER;
	return pattern;
}

#define MPI_KINDS 5

/* A walk that visits each index once, far from the order of posting. */
static uint64_t scattered(uint64_t step)
{
	return (step * 61803 + CROWD / 2) % CROWD;
}

/* Checked at every step, so that a slow search fails soon. */
static void assert_cheap(uint64_t steps)
{
	const uint64_t blocks_per_entry = 150;

	assert_in_range(blocks_run, steps, blocks_per_entry * (CROWD + steps));
}

static void work_stays_constant_with_100000_receives(void **state)
{
	struct match_receive *receives = test_calloc(CROWD, sizeof(*receives));
	struct matcher matcher;

	matcher_init(&matcher);
	blocks_run = 0;
	for (uint64_t i = 0; i < CROWD; i++) {
		receives[i].pattern = mpi_pattern(i, i % MPI_KINDS);
		match_add_receive(&matcher, &receives[i]);
	}
	for (uint64_t step = 0; step < CROWD; step++) {
		uint64_t i = scattered(step);
		struct match_pattern sent = mpi_pattern(i, 0);

		assert_ptr_equal(match_find_receive(&matcher, sent.tag, sent.from), &receives[i]);
		match_remove_receive(&matcher, &receives[i]);
		assert_null(match_find_receive(&matcher, sent.tag, sent.from));
		assert_cheap(step);
	}
	printf("%.0f basic blocks for each receive\n", (double)blocks_run / CROWD);
	matcher_fini(&matcher);
	test_free(receives);
}

static void work_stays_constant_with_100000_messages(void **state)
{
	struct match_message *messages = test_calloc(CROWD, sizeof(*messages));
	struct matcher matcher;

	matcher_init(&matcher);
	blocks_run = 0;
	for (uint64_t i = 0; i < CROWD; i++) {
		messages[i].tag = mpi_pattern(i, 0).tag;
		messages[i].from = mpi_pattern(i, 0).from;
		match_add_message(&matcher, &messages[i]);
	}
	for (uint64_t step = 0; step < CROWD; step++) {
		uint64_t i = scattered(step);
		struct match_pattern pattern = mpi_pattern(i, step % MPI_KINDS);

		assert_ptr_equal(match_find_message(&matcher, &pattern), &messages[i]);
		match_remove_message(&matcher, &messages[i]);
		assert_null(match_find_message(&matcher, &pattern));
		assert_cheap(step);
	}
	printf("%.0f basic blocks for each message\n", (double)blocks_run / CROWD);
	matcher_fini(&matcher);
	test_free(messages);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_oldest_entry_that_fits_is_always_found),
		cmocka_unit_test(work_stays_constant_with_100000_receives),
		cmocka_unit_test(work_stays_constant_with_100000_messages),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
