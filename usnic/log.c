/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/log.h"

#include <stdarg.h>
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

static _Thread_local struct {
	bool skipped;
	uint64_t until;
	size_t used;
	char lines[LINE_SIZE];
} repeats;

void log_skip_repeats(bool on)
{
	repeats.skipped = on;
}

static bool is_repeat(const char *text)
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

void log_line(enum fi_log_level level, enum fi_log_subsys subsys, const char *function, int line,
	      const char *format, ...)
{
	char text[LINE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (level != FI_LOG_WARN || !repeats.skipped || !is_repeat(text))
		fi_log(&usnic_provider, level, subsys, function, line, "%s\n", text);
}
