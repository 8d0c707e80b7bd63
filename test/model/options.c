/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line. */
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "test/model/model.h"

static const char *const modules[] = { "mainline", "cisco-old", "cisco" };
static const char *const answers[] = { "no", "yes" };
static const char *const choices[CHOICE_COUNT] = {
	"zero-checksum-good", "fragment-checksum-good",
	"whole-bar",	      "turnaround",
	"share-vf",	      "slow-stop",
	"zero-gid",
};

static void usage(void)
{
	fputs("Usage: vic-model [OPTION]... COMMAND...\n"
	      "       vic-model --inject EVENT...      (under a running model)\n"
	      "\n"
	      "On a test host, makes " INTERFACE " appear to COMMAND as Cisco VIC " DEVICE_NAME
	      ".\n"
	      "\n"
	      "  --module NAME        kernel module: mainline (default), cisco or cisco-old\n"
	      "  --seed N             picks the BAR layout, garbage and choices (default 1)\n"
	      "  --vfs N              virtual functions, 1 to 64 (default 16)\n"
	      "  --choose NAME=yes|no settles an open point of the interface:\n"
	      "      zero-checksum-good      a UDP checksum of 0 counts as good (seeded)\n"
	      "      fragment-checksum-good  so does that of an IP fragment (seeded)\n"
	      "      whole-bar               Cisco's module maps all of a BAR that has a head (seeded)\n"
	      "      turnaround              a frame to the card's own MAC comes back (yes)\n"
	      "      share-vf                QPs of one PD share a VF (yes)\n"
	      "      slow-stop               queues are found running, and take 2 ms to stop (no)\n"
	      "      zero-gid                the GID lacks the MAC (no)\n"
	      "  --strict             also fail on a CQ that could ever overrun, or an unclosed node\n"
	      "  --allow-leaks        do not fail on leaks\n"
	      "  --verbose            log kernel commands and events, and count frames\n"
	      "  --inject EVENT[@N]   inject a fault at once, or after N more frames; repeatable:\n",
	      stdout);
	inject_describe(stdout);
	puts("\nExits with COMMAND's status; 70 if it broke a rule of the device, 2 for bad usage,\n"
	     "77 without the privilege to mount.");
}

int find_name(const char *name, const char *const *names, size_t count)
{
	for (size_t i = 0; name && i < count; i++)
		if (!strcasecmp(name, names[i]))
			return i;
	return -1;
}

bool parse_number(const char *text, uint64_t max, uint64_t *value)
{
	char *end;

	if (!text || !isdigit((unsigned char)*text))
		return false;
	errno = 0;
	*value = strtoull(text, &end, 10);
	return !errno && !*end && *value <= max;
}

static unsigned int number_option(const char *name, unsigned int min, unsigned int max)
{
	uint64_t value;

	if (!parse_number(optarg, max, &value) || value < min)
		errx(EXIT_USAGE, "%s takes a number from %u to %u, not '%s'", name, min, max,
		     optarg);
	return value;
}

static int name_option(const char *what, const char *name, const char *const *names, size_t count)
{
	int index = find_name(name, names, count);

	if (index < 0)
		errx(EXIT_USAGE, "unknown %s '%s'; see --help", what, name ? name : "");
	return index;
}

static void choose(char *text, bool *settled)
{
	int choice = name_option("choice", strsep(&text, "="), choices, CHOICE_COUNT);

	card.options.choice[choice] = name_option("answer", text, answers, COUNT_OF(answers));
	settled[choice] = true;
}

static void choose_the_rest(const bool *settled)
{
	srandom(card.options.seed);
	for (int i = 0; i < CHOICE_COUNT; i++) {
		/* Consecutive seeds go through every combination. */
		if (!settled[i] && i <= CHOICE_WHOLE_BAR)
			card.options.choice[i] = (card.options.seed - 1) >> i & 1;
		else if (!settled[i])
			card.options.choice[i] = i == CHOICE_TURNAROUND || i == CHOICE_SHARE_VF;
		trace("%s=%s", choices[i], answers[card.options.choice[i]]);
	}
}

static void inject_remotely(char **events)
{
	int fd = open(CONTROL_PATH, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		errx(EXIT_USAGE, "no command given, and no model is running here; see --help");
	for (; *events; events++)
		if (write(fd, *events, strlen(*events)) < 0)
			err(EXIT_USAGE, "cannot inject '%s'", *events);
	close(fd);
	exit(0);
}

char **options_parse(int argc, char **argv, char **events)
{
	static const struct option known[] = {
		{ "module", required_argument, NULL, 'm' },
		{ "seed", required_argument, NULL, 's' },
		{ "vfs", required_argument, NULL, 'f' },
		{ "choose", required_argument, NULL, 'c' },
		{ "inject", required_argument, NULL, 'i' },
		{ "strict", no_argument, NULL, 'S' },
		{ "allow-leaks", no_argument, NULL, 'l' },
		{ "verbose", no_argument, NULL, 'v' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	bool settled[CHOICE_COUNT] = { 0 };
	int option, event_count = 0;

	card.options = (struct options){ .seed = 1, .vfs = 16 };
	while ((option = getopt_long(argc, argv, "+h", known, NULL)) != -1) {
		switch (option) {
		case 'm':
			card.options.module =
				name_option("module", optarg, modules, COUNT_OF(modules));
			break;
		case 's':
			card.options.seed = number_option("--seed", 1, UINT_MAX);
			break;
		case 'f':
			card.options.vfs = number_option("--vfs", 1, MAX_VFS);
			break;
		case 'c':
			choose(optarg, settled);
			break;
		case 'i':
			events[event_count++] = optarg;
			break;
		case 'S':
			card.options.strict = true;
			break;
		case 'l':
			card.options.allow_leaks = true;
			break;
		case 'v':
			card.options.verbose = true;
			break;
		case 'h':
			usage();
			exit(0);
		default:
			exit(EXIT_USAGE);
		}
	}
	if (optind == argc && event_count)
		inject_remotely(events);
	if (optind == argc)
		errx(EXIT_USAGE, "no command given; see --help");
	choose_the_rest(settled);
	return argv + optind;
}
