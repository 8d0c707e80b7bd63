/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "usnic/info/api.h"
#include "usnic/util/clock.h"

#define LINE_SIZE 1024 /* libfabric's own limit */
#define MOMENT SEC

/* fi_prov_ini() adds the entry points, so that code which only logs links none of them. */
struct fi_provider usnic_provider = {
	.name = USNIC_PROVIDER_NAME,
	.version = USNIC_PROVIDER_VERSION,
};

/* Not for each thread: the loader aborts if it has no memory for a module's thread-local data. */
static struct {
	atomic_int skippers;
	atomic_flag in_use;
	uint64_t until;
	size_t used;
	char lines[LINE_SIZE];
} repeats;

void log_skip_repeats(bool on)
{
	repeats.skippers += on ? 1 : -1;
}

static bool was_logged(const char *text)
{
	size_t size = strlen(text) + 1;

	if (clock_now() >= repeats.until) {
		repeats.used = 0;
		repeats.until = clock_now() + MOMENT;
	}
	if (memmem(repeats.lines, repeats.used, text, size))
		return true;
	if (size <= sizeof(repeats.lines) - repeats.used) {
		memcpy(repeats.lines + repeats.used, text, size);
		repeats.used += size;
	}
	return false;
}

/* Of two threads at once, one just logs. */
static bool is_repeat(const char *text)
{
	if (!repeats.skippers || atomic_flag_test_and_set(&repeats.in_use))
		return false;

	bool repeat = was_logged(text);

	atomic_flag_clear(&repeats.in_use);
	return repeat;
}

void log_line(enum fi_log_level level, enum fi_log_subsys subsys, const char *function, int line,
	      const char *format, ...)
{
	char text[LINE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (level != FI_LOG_WARN || subsys != FI_LOG_CORE || !is_repeat(text))
		fi_log(&usnic_provider, level, subsys, function, line, "%s\n", text);
}
