/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the command, and the card beside it until the command and all its children have ended. */
#include <err.h>
#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>

#include "test/model/model.h"

#define SHORTEST_NAP 20000ULL
#define LONGEST_NAP MILLISECOND
/* How long a command that broke a rule gets to report what it saw. */
#define GRACE (500 * MILLISECOND)

enum source {
	SOURCE_LINK,
	SOURCE_WIRE,
	SOURCE_SERVER,
	SOURCE_SIGNALS,
	SOURCE_COUNT
};

struct card card;
static pid_t command;
static int command_status;

static uint64_t read_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

/* Last in the list, since a sanitizer's runtime has to be first. */
static void preload_shim(void)
{
	const char *others = getenv("LD_PRELOAD");
	char self[PATH_MAX] = "", *list;

	must(readlink("/proc/self/exe", self, sizeof(self) - 1), "/proc/self/exe");
	must(asprintf(&list, "%s%s%s-shim.so", others ? others : "", others ? ":" : "", self),
	     "asprintf");
	must(setenv("LD_PRELOAD", list, 1), "setenv");
	free(list);
}

/* Returns a descriptor for the signals that concern the command. */
static int start_command(char **arguments)
{
	sigset_t signals, usual;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, &usual);
	must(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
	command = must(fork(), "fork");
	if (!command) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		sigprocmask(SIG_SETMASK, &usual, NULL);
		preload_shim();
		execvp(*arguments, arguments);
		warn("%s", *arguments);
		_exit(127);
	}
	return must(signalfd(-1, &signals, SFD_CLOEXEC), "signalfd");
}

static void signal_children(int number)
{
	glob_t processes;

	if (glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &processes))
		return;
	for (size_t i = 0; i < processes.gl_pathc; i++) {
		pid_t pid = strtol(basename(processes.gl_pathv[i]), NULL, 10);
		siginfo_t unused;

		/* Only our own children can be waited for. */
		if (!waitid(P_PID, pid, &unused, WEXITED | WNOHANG | WNOWAIT))
			kill(pid, number);
	}
	globfree(&processes);
}

/* Returns false once no child is left. */
static bool handle_signal(int fd)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	must(read(fd, &info, sizeof(info)), "signalfd");
	if (info.ssi_signo != SIGCHLD)
		signal_children(info.ssi_signo);
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		if (pid == command)
			command_status =
				WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	return !pid;
}

static void run_queues(void)
{
	struct qp *qp;

	if (card.vanished) {
		bar_fill_with_ones();
		return;
	}
	LIST_FOREACH(qp, &card.qps, entry) {
		send_posted(&qp->queues[SEND]);
		queue_ready(&qp->queues[RECEIVE]);
	}
	LIST_FOREACH(qp, &card.qps, entry)
		completion_interrupts(qp);
}

/* A doorbell wakes nobody, so look often after traffic and ever less often without it. */
static void nap(struct pollfd *sources, uint64_t idle_time)
{
	struct timespec time = { .tv_nsec = MIN(MAX(idle_time / 8, SHORTEST_NAP), LONGEST_NAP) };
	bool timed = !LIST_EMPTY(&card.qps) || inject_timer_pending() || card.violated;

	if (ppoll(sources, SOURCE_COUNT, timed ? &time : NULL, NULL) < 0 && errno != EINTR)
		err(EXIT_USAGE, "ppoll");
}

static void run(struct pollfd *sources)
{
	uint64_t last_work = card.now, last_sound = card.now;

	do {
		uint64_t frames = card.statistics.sent + card.statistics.received;

		nap(sources, card.now - last_work);
		card.now = read_clock();
		if (sources[SOURCE_LINK].revents)
			link_refresh();
		if (sources[SOURCE_WIRE].revents)
			wire_receive();
		if (sources[SOURCE_SERVER].revents)
			server_work();
		inject_due();
		run_queues();

		if (sources[SOURCE_SERVER].revents ||
		    frames != card.statistics.sent + card.statistics.received)
			last_work = card.now;
		if (!card.violated)
			last_sound = card.now;
		else if (card.now - last_sound > GRACE)
			signal_children(SIGKILL);
	} while (!sources[SOURCE_SIGNALS].revents || handle_signal(sources[SOURCE_SIGNALS].fd));
	server_work(); /* the last files to close */
}

int main(int argc, char **argv)
{
	char **events = allocate(argc * sizeof(*events));
	char **arguments = options_parse(argc, argv, events);
	struct pollfd sources[SOURCE_COUNT];

	link_require_test_host();
	card.now = read_clock();
	sources[SOURCE_LINK].fd = link_open();
	sysfs_mount();
	bar_lay_out();
	sources[SOURCE_WIRE].fd = wire_open();
	sources[SOURCE_SERVER].fd = server_open();
	for (char **event = events; *event; event++)
		if (inject(*event))
			exit(EXIT_USAGE);
	free(events);
	sources[SOURCE_SIGNALS].fd = start_command(arguments);
	for (int i = 0; i < SOURCE_COUNT; i++)
		sources[i].events = POLLIN;

	/* Hardware does not queue for a core behind programs that poll. Without this it is slower.
	 */
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }))
		trace("no real-time priority: %s", strerror(errno));
	run(sources);
	trace("%" PRIu64 " frames sent, %" PRIu64 " received, %" PRIu64 " found no buffer",
	      card.statistics.sent, card.statistics.received, card.statistics.no_buffer);
	return card.violated ? EXIT_VIOLATION : command_status;
}
