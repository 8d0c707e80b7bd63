/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages, and the few helpers that every part of the model uses. */
#include <err.h>
#include <stdarg.h>
#include <stdlib.h>

#include "test/model/model.h"

/* One write for each line: the command shares the stream. */
static __attribute__((format(printf, 2, 0))) void print(const char *prefix, const char *format,
							va_list arguments)
{
	char line[512];

	vsnprintf(line, sizeof(line), format, arguments);
	fprintf(stderr, "vic-model: %s%s\n", prefix, line);
}

void violation(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print("FAIL: ", format, arguments);
	va_end(arguments);
	card.violated = true;
}

void trace(const char *format, ...)
{
	va_list arguments;

	if (!card.options.verbose)
		return;
	va_start(arguments, format);
	print("", format, arguments);
	va_end(arguments);
}

int must(int result, const char *what)
{
	if (result < 0)
		err(EXIT_USAGE, "%s", what);
	return result;
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		err(EXIT_USAGE, "calloc");
	return memory;
}

uint32_t random_below(uint32_t bound)
{
	return random() % bound;
}

void random_fill(void *data, size_t length)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)data)[i] = random_below(256);
}
