/* SPDX-License-Identifier: BSD-2-Clause */
/* Faults on request. */
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "test/model/model.h"

#define MAX_DEFERRED 64

static struct {
	char *text;
	uint64_t frames;
} deferred[MAX_DEFERRED];
static uint64_t link_return_time;

static bool parse_count(const char *value, unsigned int fallback, unsigned int *count)
{
	uint64_t number = fallback;

	if (value && !parse_number(value, UINT_MAX, &number))
		return false;
	*count = number;
	return true;
}

static bool link_down(char *value)
{
	card.faults.link_down = true;
	link_return_time = 0;
	link_refresh();
	return true;
}

static bool link_up(char *value)
{
	card.faults.link_down = false;
	link_return_time = 0;
	link_refresh();
	return true;
}

static bool link_flap(char *value)
{
	unsigned int milliseconds;

	if (!parse_count(value, 20, &milliseconds))
		return false;
	link_down(NULL);
	link_return_time = card.now + milliseconds * MILLISECOND;
	return true;
}

static bool qp_fatal(char *value)
{
	link_fail_qps();
	return true;
}

static bool queue_error(char *value)
{
	static const char *const sides[] = { "send", "receive" };
	int side = find_name(value, sides, COUNT_OF(sides));
	struct qp *qp;

	if (side < 0)
		return false;
	LIST_FOREACH(qp, &card.qps, entry)
		queue_fail(&qp->queues[side]);
	return true;
}

static bool stuck(char *value)
{
	struct qp *qp;

	card.faults.stuck = true;
	LIST_FOREACH(qp, &card.qps, entry) {
		queue_ready(&qp->queues[SEND]);
		queue_ready(&qp->queues[RECEIVE]);
	}
	return true;
}

static bool vanish(char *value)
{
	if (card.vanished)
		return true;
	card.vanished = true;
	bar_fill_with_ones();
	sysfs_remove();
	context_broadcast(EVENT_DEVICE_FATAL);
	return true;
}

static bool bar(char *value)
{
	static const char *const kinds[] = { "sound", "bad-magic", "resource-outside",
					     "endless-table" };
	int kind = find_name(value, kinds, COUNT_OF(kinds));

	if (kind >= 0)
		card.faults.bar = kind;
	return kind >= 0;
}

static bool no_vf(char *value)
{
	card.faults.no_vf = true;
	return true;
}

static bool memlock(char *value)
{
	if (value && !parse_number(value, UINT64_MAX, &card.faults.memlock))
		return false;
	card.faults.limit_memlock = true;
	card.faults.memlock_from_rlimit = !value;
	return true;
}

static bool fail_command(char *value)
{
	return parse_count(value, 1, &card.faults.fail_countdown);
}

static bool sysfs(char *value)
{
	const char *name = strsep(&value, ":");

	return name && !sysfs_override(name, value);
}

static bool corrupt(char *value)
{
	return parse_count(value, 1, &card.faults.corrupt);
}

static bool bad_fcs(char *value)
{
	return parse_count(value, 1, &card.faults.bad_fcs);
}

static bool drop(char *value)
{
	return parse_count(value, 1, &card.faults.drop);
}

static bool hostile(enum side side, const char *value)
{
	static const char *const kinds[] = { "none", "index",  "unposted", "queue",
					     "type", "length", "random" };
	int kind = find_name(value, kinds, COUNT_OF(kinds));

	if (kind < 0 || (side == SEND && kind == HOSTILE_LENGTH))
		return false;
	card.faults.hostile[side] = kind;
	return true;
}

static bool hostile_send(char *value)
{
	return hostile(SEND, value);
}

static bool hostile_receive(char *value)
{
	return hostile(RECEIVE, value);
}

static bool heal(char *value)
{
	card.faults = (struct faults){ 0 };
	return link_up(NULL);
}

static const struct event {
	const char *name, *value, *help;
	bool (*apply)(char *value); /* false for a bad value */
} events[] = {
	{ "link-down", "", "the carrier goes; every live QP gets a fatal event", link_down },
	{ "link-up", "", "it returns", link_up },
	{ "link-flap", "[=MS]", "both, MS apart (default 20)", link_flap },
	{ "qp-fatal", "", "the fatal events alone", qp_fatal },
	{ "queue-error", "=SIDE", "send or receive queues stop with an error status", queue_error },
	{ "stuck", "", "queues never report that they have stopped", stuck },
	{ "vanish", "", "registers read all ones, files go, commands fail", vanish },
	{ "bar", "=KIND", "bad-magic, resource-outside or endless-table", bar },
	{ "no-vf", "", "no VF is free", no_vf },
	{ "memlock", "[=BYTES]", "limit pinned memory (default: RLIMIT_MEMLOCK)", memlock },
	{ "fail-command", "[=N]", "the Nth mmap or acquiring command gets ENOMEM", fail_command },
	{ "sysfs", "=FILE[:TEXT]", "replace or remove a file of the device", sysfs },
	{ "corrupt", "[=N]", "flip a bit in the next N frames received", corrupt },
	{ "bad-fcs", "[=N]", "the same, with a bad frame check sequence", bad_fcs },
	{ "drop", "[=N]", "lose the next N frames received", drop },
	{ "hostile-send", "=KIND", "a false completion: index, unposted, queue, type, random",
	  hostile_send },
	{ "hostile-receive", "=KIND", "the same, or length", hostile_receive },
	{ "heal", "", "end all faults but sysfs and vanish", heal },
};

void inject_describe(FILE *out)
{
	for (size_t i = 0; i < COUNT_OF(events); i++)
		fprintf(out, "      %s%-*s%s\n", events[i].name, 24 - (int)strlen(events[i].name),
			events[i].value, events[i].help);
}

static uint64_t frames_so_far(void)
{
	return card.statistics.sent + card.statistics.received;
}

static const struct event *find_event(const char *text)
{
	size_t length = strcspn(text, "=");

	for (size_t i = 0; i < COUNT_OF(events); i++)
		if (strlen(events[i].name) == length && !strncasecmp(text, events[i].name, length))
			return text[length] && !*events[i].value ? NULL : &events[i];
	return NULL;
}

static bool defer(const char *text, uint64_t frames)
{
	for (size_t i = 0; i < MAX_DEFERRED; i++) {
		if (!deferred[i].text) {
			deferred[i].text = strdup(text);
			deferred[i].frames = frames_so_far() + frames;
			return deferred[i].text;
		}
	}
	return false;
}

int inject(const char *text)
{
	char copy[PATH_MAX], *at, *value;
	const struct event *event;
	uint64_t frames = 0;

	snprintf(copy, sizeof(copy), "%s", text);
	at = strrchr(copy, '@');
	if (at && parse_number(at + 1, UINT_MAX, &frames))
		*at = '\0';
	event = find_event(copy);
	value = strchr(copy, '=');
	trace("inject %s", text);
	if (event && (frames ? defer(copy, frames) : event->apply(value ? value + 1 : NULL)))
		return 0;
	warnx("cannot inject '%s'; see --help", text);
	return -EINVAL;
}

void inject_due(void)
{
	if (link_return_time && card.now >= link_return_time)
		link_up(NULL);
	for (size_t i = 0; i < MAX_DEFERRED; i++) {
		if (deferred[i].text && frames_so_far() >= deferred[i].frames) {
			if (inject(deferred[i].text))
				exit(EXIT_USAGE);
			free(deferred[i].text);
			deferred[i].text = NULL;
		}
	}
}

bool inject_timer_pending(void)
{
	return link_return_time;
}

bool inject_failure(void)
{
	return card.faults.fail_countdown && !--card.faults.fail_countdown;
}
