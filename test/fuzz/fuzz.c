/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/fuzz/fuzz.h"

#include <sanitizer/asan_interface.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "usnic/log.h"

/* Fewer inputs than this are being replayed, not searched for. */
#define RUNS_TO_REACH_GOAL 500

static const uint8_t *input;
static size_t left;
static unsigned long runs;
static bool has_reached_goal;

size_t input_left(void)
{
	return left;
}

void take_bytes(void *to, size_t size)
{
	size_t present = MIN(size, left);

	memcpy(to, input, present);
	memset((char *)to + present, 0, size - present);
	input += present;
	left -= present;
}

uint8_t take_byte(void)
{
	if (!left)
		return 0;
	left--;
	return *input++;
}

uint16_t take_short(void)
{
	uint16_t value;

	take_bytes(&value, sizeof(value));
	return value;
}

uint64_t take_number(void)
{
	uint8_t form = take_byte();
	uint64_t value;

	if (form < 160)
		return form % 8;
	if (form < 224)
		return (1ULL << (form - 160)) + (uint64_t)(int8_t)take_byte();
	if (form < 240)
		return take_short();
	if (form < 248)
		return -(uint64_t)take_byte();
	take_bytes(&value, sizeof(value));
	return value;
}

char *take_text(const char *const *words, size_t count)
{
	char text[2048] = "";
	size_t length = 0;

	for (uint8_t byte; length < sizeof(text) / 2 && (byte = take_byte());) {
		if (byte >= 128 && byte < 248)
			length = (size_t)(stpcpy(text + length, words[byte % count]) - text);
		else
			text[length++] = (char)byte;
	}
	return strndup(text, length);
}

void touch(const void *data, size_t size)
{
	const volatile char *bytes = data;

	if (!size)
		return;

	const volatile char *poisoned = __asan_region_is_poisoned((void *)data, size);

	(void)*(poisoned ? poisoned : bytes);
	(void)bytes[size - 1];
}

void reached_goal(void)
{
	has_reached_goal = true;
}

void check_failed(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
	abort();
}

/* These two replace libfabric's, so that every log line is formatted and none is printed. */
int fi_log_enabled(const struct fi_provider *prov, enum fi_log_level level,
		   enum fi_log_subsys subsys)
{
	return 1;
}

void fi_log(const struct fi_provider *prov, enum fi_log_level level, enum fi_log_subsys subsys,
	    const char *func, int line, const char *fmt, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, fmt);
	vsnprintf(text, sizeof(text), fmt, arguments); /* NOLINT(*-format-nonliteral) */
	va_end(arguments);
}

static void judge_depth(void)
{
	if (runs < RUNS_TO_REACH_GOAL || has_reached_goal)
		return;
	fprintf(stderr, "none of %lu inputs reached this target's goal\n", runs);
	_exit(1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!runs++)
		atexit(judge_depth);
	input = data;
	left = size;
	fuzz_one();
	return 0;
}
