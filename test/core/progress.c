/* SPDX-License-Identifier: BSD-2-Clause */
/* The guard and the helper thread, on an engine whose arrivals are counts on an eventfd. */
#include "usnic/core/progress.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/core/inside.h"
#include "usnic/core/cq.h"
#include "usnic/core/endpoint.h"
#include "usnic/core/fabric.h"
#include "usnic/util/clock.h"

struct bench {
	struct rig *rig;
	struct usnic_domain *domain;
	struct fid_cq *cq;
	struct endpoint ep;
	struct engine engine;
	pthread_t application;
	atomic_uint polls;
	atomic_uint helper_polls;
	atomic_uint arrivals;
	atomic_bool holds_work;
	atomic_bool helper_takes_signals;
	uint64_t deadline;
};

static void engine_poll(struct engine *engine)
{
	struct bench *bench = container_of(engine, struct bench, engine);
	eventfd_t count = 0;
	sigset_t blocked;

	bench->polls++;
	if (!pthread_equal(pthread_self(), bench->application)) {
		bench->helper_polls++;
		pthread_sigmask(SIG_BLOCK, NULL, &blocked);
		bench->helper_takes_signals = !sigismember(&blocked, SIGINT);
	}
	if (clock_now() >= bench->deadline) {
		bench->deadline = NEVER;
		bench->arrivals++;
	}
	bench->holds_work = false;
	eventfd_read(engine->fds[0], &count);
	for (; count && cq_reserve(bench->ep.rx.cq); count--) {
		cq_write(bench->ep.rx.cq, &(struct fi_cq_tagged_entry){ 0 }, FI_ADDR_NOTAVAIL);
		bench->arrivals++;
	}
}

static bool engine_arm(struct engine *engine, uint64_t *deadline)
{
	*deadline = MIN(*deadline, container_of(engine, struct bench, engine)->deadline);
	return true;
}

static void start_endpoint(struct bench *bench, struct endpoint *ep)
{
	assert_ok(endpoint_init(ep, bench->domain, bench->rig->info, NULL));
	assert_ok(endpoint_bind(ep, &bench->cq->fid, FI_TRANSMIT | FI_RECV));
	assert_ok(endpoint_start(ep, &bench->engine));
}

static int setup(void **state)
{
	static const struct engine_ops ops = { engine_poll, engine_arm };
	struct bench *bench = calloc(1, sizeof(*bench));

	assert_non_null(bench);
	bench->rig = inside_open(rig_hints());
	bench->domain = domain_of(bench->rig->domain);
	bench->cq = rig_cq(bench->rig, (struct fi_cq_attr){ .wait_obj = FI_WAIT_FD });
	bench->engine = (struct engine){ .ops = &ops, .reliable = true, .fd_count = 1 };
	bench->engine.fds[0] = eventfd(0, EFD_NONBLOCK);
	bench->application = pthread_self();
	bench->deadline = NEVER;
	guard_take(&bench->domain->guard);
	assert_ok(progress_attach(bench->domain, &bench->engine));
	start_endpoint(bench, &bench->ep);
	guard_release(&bench->domain->guard);
	*state = bench;
	return 0;
}

static int teardown(void **state)
{
	struct bench *bench = *state;

	guard_take(&bench->domain->guard);
	endpoint_fini(&bench->ep);
	progress_detach(bench->domain, &bench->engine);
	guard_release(&bench->domain->guard);
	close(bench->engine.fds[0]);
	rig_close(bench->rig);
	free(bench);
	return 0;
}

#define await(condition)                                                             \
	do {                                                                         \
		for (int waited = 0; waited < PATIENCE_MS && !(condition); waited++) \
			rig_sleep(1);                                                \
		assert_true(condition);                                              \
	} while (0)

static void arrive(void *arg)
{
	const struct bench *bench = arg;

	assert_ok(eventfd_write(bench->engine.fds[0], 1));
}

static bool helper_is_asleep(struct bench *bench)
{
	guard_take(&bench->domain->guard);

	const struct waker *waker = bench->domain->poller.helper_waker;
	bool asleep = waker && waker_is_listed(waker);

	guard_release(&bench->domain->guard);
	return asleep;
}

static long context_switches(void)
{
	struct rusage usage;

	assert_ok(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

static void the_helper_serves_arrivals_reminders_and_deadlines(void **state)
{
	struct bench *bench = *state;

	await(helper_is_asleep(bench));
	arrive(bench);
	await(bench->arrivals == 1);
	assert_false(bench->helper_takes_signals);

	await(helper_is_asleep(bench));
	guard_take(&bench->domain->guard);
	bench->holds_work = true;
	bench->deadline = clock_now() + MOMENT_MS * MSEC;
	progress_remind(bench->domain);
	guard_release(&bench->domain->guard);
	await(!bench->holds_work);
	await(bench->arrivals == 2);
}

/* A thread that ticked or spun would switch, or poll, a hundred times. */
static void an_idle_or_blocked_process_stays_asleep(void **state)
{
	struct bench *bench = *state;
	struct fi_cq_entry entry;

	await(helper_is_asleep(bench));

	long switches = context_switches();
	unsigned int polls = bench->polls;

	rig_sleep(100);
	assert_int_equal(fi_cq_sread(bench->cq, &entry, 1, NULL, 150), -FI_EAGAIN);
	assert_in_range(context_switches() - switches, 2, 30);
	assert_in_range(bench->polls - polls, 1, 10);
}

static void the_helper_stays_out_while_the_application_polls(void **state)
{
	struct bench *bench = *state;
	struct fi_cq_entry entry;
	unsigned int absences = 0;

	await(helper_is_asleep(bench));

	unsigned int before = bench->helper_polls;
	uint64_t last = clock_now();

	/* Losing the CPU is being away, and the helper may step in for it. */
	for (uint64_t end = last + 100 * MSEC; last < end;) {
		assert_int_equal(fi_cq_read(bench->cq, &entry, 1), -FI_EAGAIN);

		uint64_t now = clock_now();

		absences += now - last > 200 * USEC;
		last = now;
	}
	assert_in_range(bench->helper_polls - before, 0, 2 * absences + 2);
	arrive(bench);
	await(bench->arrivals == 1);
}

static void a_descriptor_shows_what_the_helper_completed(void **state)
{
	struct bench *bench = *state;
	struct fid *fid = &bench->cq->fid;
	int fd;

	assert_ok(fi_control(fid, FI_GETWAIT, &fd));
	assert_ok(fi_trywait(bench->rig->fabric, &fid, 1));
	arrive(bench);
	await(bench->arrivals == 1);
	assert_true(rig_is_readable(fd, PATIENCE_MS));
}

enum {
	ROUNDS = 2000
};

struct race {
	struct bench *bench;
	atomic_uint taken;
};

/* Arrivals come one at a time, at any phase of the helper's ticks, and a rival polls too. */
static void *produce(void *arg)
{
	struct race *race = arg;
	unsigned short seed[3] = { 4, 5, 6 };

	for (unsigned int i = 0; i < ROUNDS; i++) {
		if (nrand48(seed) % 16 == 0)
			usleep((useconds_t)(nrand48(seed) % 2500));
		arrive(race->bench);
		if (nrand48(seed) % 2)
			fi_cq_read(race->bench->cq, NULL, 0);
		while (race->taken <= i)
			usleep(10);
	}
	return NULL;
}

static void a_blocked_thread_misses_no_completion(void **state)
{
	struct race race = { .bench = *state };
	struct fi_cq_entry entry;
	pthread_t thread;

	assert_ok(pthread_create(&thread, NULL, produce, &race));
	for (; race.taken < ROUNDS; race.taken++)
		assert_int_equal(fi_cq_sread(race.bench->cq, &entry, 1, NULL, -1), 1);
	assert_ok(pthread_join(thread, NULL));
}

static void a_shared_engine_is_polled_once(void **state)
{
	enum {
		ENDPOINTS = 1000
	};
	struct bench *bench = *state;
	struct endpoint *eps = calloc(ENDPOINTS + 1, sizeof(*eps));
	struct fi_cq_entry entry;

	assert_non_null(eps);
	guard_take(&bench->domain->guard);
	for (int i = 0; i < ENDPOINTS; i++)
		start_endpoint(bench, &eps[i]);
	/* The last is never started. */
	assert_ok(endpoint_init(&eps[ENDPOINTS], bench->domain, bench->rig->info, NULL));
	assert_ok(endpoint_bind(&eps[ENDPOINTS], &bench->cq->fid, FI_RECV));
	guard_release(&bench->domain->guard);

	for (int round = 1; round <= 2; round++) {
		assert_int_equal(fi_cq_read(bench->cq, &entry, 1), -FI_EAGAIN);
		guard_take(&bench->domain->guard);
		assert_int_equal(bench->polls - bench->helper_polls, round);
		for (int i = 0; round == 1 && i <= ENDPOINTS; i++)
			endpoint_fini(&eps[i]);
		guard_release(&bench->domain->guard);
	}
	free(eps);
}

static void polling_one_cq_does_not_starve_other_engines(void **state)
{
	struct bench *bench = *state;
	struct fid_cq *unrelated = rig_cq(bench->rig, (struct fi_cq_attr){ 0 });
	struct fi_cq_entry entry;

	for (int i = 0; i < POLLER_SWEEP_INTERVAL; i++)
		assert_int_equal(fi_cq_read(unrelated, &entry, 1), -FI_EAGAIN);
	guard_take(&bench->domain->guard);

	unsigned int polls = bench->polls - bench->helper_polls;

	guard_release(&bench->domain->guard);
	assert_in_range(polls, 1, POLLER_SWEEP_INTERVAL);
}

static bool has_arrival(void *arg)
{
	return ((struct bench *)arg)->arrivals != 0;
}

static void progress_until_ends_when_done_or_late(void **state)
{
	struct bench *bench = *state;

	guard_take(&bench->domain->guard);
	assert_false(progress_until(bench->domain, has_arrival, bench, clock_now() + 5 * MSEC));

	pthread_t thread = rig_later(arrive, bench);

	assert_true(progress_until(bench->domain, has_arrival, bench, NEVER));
	guard_release(&bench->domain->guard);
	assert_ok(pthread_join(thread, NULL));
}

static void a_child_can_close_and_exit_and_the_parent_goes_on(void **state)
{
	struct bench *bench = *state;
	int status;

	for (unsigned int round = 1; round <= 10; round++) {
		arrive(bench);

		pid_t child = fork();

		if (child == 0) {
			teardown(state);
			usnic_core_cleanup();
			_exit(0);
		}
		assert_int_equal(waitpid(child, &status, 0), child);
		assert_int_equal(status, 0);
		await(bench->arrivals == round);
	}
}

static int thread_count(void)
{
	DIR *tasks = opendir("/proc/self/task");
	int count = 0;

	assert_non_null(tasks);
	for (const struct dirent *task; tasks && (task = readdir(tasks));)
		count += task->d_name[0] != '.';
	if (tasks)
		closedir(tasks);
	return count;
}

static void unloading_stops_the_helper_of_an_open_domain(void **state)
{
	int threads = thread_count();

	usnic_core_cleanup();
	await(thread_count() == threads - 1);
}

struct contest {
	struct guard guard;
	unsigned int count;
	atomic_bool over;
};

static void *hog(void *arg)
{
	struct contest *contest = arg;

	while (!contest->over) {
		guard_take(&contest->guard);
		usleep(20);
		guard_release(&contest->guard);
	}
	return NULL;
}

static void *count_up(void *arg)
{
	struct contest *contest = arg;

	for (int i = 0; i < 200; i++) {
		guard_take(&contest->guard);

		unsigned int count = contest->count;

		sched_yield();
		contest->count = count + 1;
		guard_release(&contest->guard);
	}
	return NULL;
}

/* The hog retakes the guard at once, so without fairness the others would wait for ever. */
static void the_guard_excludes_and_lets_waiters_in(void **state)
{
	struct contest contest = { 0 };
	pthread_t threads[4];

	for (int i = 0; i < 4; i++)
		assert_ok(pthread_create(&threads[i], NULL, i ? count_up : hog, &contest));
	for (int i = 1; i < 4; i++)
		assert_ok(pthread_join(threads[i], NULL));
	contest.over = true;
	assert_ok(pthread_join(threads[0], NULL));
	assert_int_equal(contest.count, 600);
}

#define bench_test(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		bench_test(the_helper_serves_arrivals_reminders_and_deadlines),
		bench_test(an_idle_or_blocked_process_stays_asleep),
		bench_test(the_helper_stays_out_while_the_application_polls),
		bench_test(a_descriptor_shows_what_the_helper_completed),
		bench_test(a_blocked_thread_misses_no_completion),
		bench_test(a_shared_engine_is_polled_once),
		bench_test(polling_one_cq_does_not_starve_other_engines),
		bench_test(progress_until_ends_when_done_or_late),
		bench_test(a_child_can_close_and_exit_and_the_parent_goes_on),
		bench_test(unloading_stops_the_helper_of_an_open_domain),
		cmocka_unit_test(the_guard_excludes_and_lets_waiters_in),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
