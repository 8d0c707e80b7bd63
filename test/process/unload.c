/* SPDX-License-Identifier: BSD-2-Clause */
/* An application that loads libfabric as a plug-in, and unloads it with an endpoint at work. */
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/core/rig.h"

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

static bool provider_is_loaded(void)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s/libusnic-fi.so", getenv("FI_PROVIDER_PATH"));

	void *module = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);

	if (module)
		dlclose(module);
	return module;
}

static void open_and_send(void *library)
{
	__typeof__(fi_getinfo) *getinfo = dlsym(library, "fi_getinfo");
	__typeof__(fi_fabric) *open_fabric = dlsym(library, "fi_fabric");
	struct fi_info hints = { .ep_attr = &(struct fi_ep_attr){ .type = FI_EP_RDM } }, *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct sockaddr_in name;

	assert_ok(getinfo(RIG_VERSION, "127.0.0.1", NULL, FI_SOURCE, &hints, &info));
	assert_ok(open_fabric(info->fabric_attr, &fabric, NULL));
	assert_ok(fi_domain(fabric, info, &domain, NULL));
	assert_ok(fi_av_open(domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	assert_ok(fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, &cq, NULL));
	assert_ok(fi_endpoint(domain, info, &ep, NULL));
	assert_ok(fi_ep_bind(ep, &av->fid, 0));
	assert_ok(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	assert_ok(fi_enable(ep));

	/* A socket that never answers keeps the helper thread resending. */
	int silent = socket(AF_INET, SOCK_DGRAM, 0);

	assert_ok(bind(silent, info->src_addr, sizeof(name)));
	assert_ok(getsockname(silent, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }));
	assert_int_equal(fi_av_insert(av, &name, 1, NULL, 0, NULL), 1);
	assert_ok(fi_inject(ep, "", 1, 0));
	for (int packets = 0; packets < 2; packets++)
		assert_int_equal(recv(silent, &name, 1, 0), 1);
}

static void nothing_runs_after_unloading(void **state)
{
	for (int round = 0; round < 2; round++) {
		void *library = dlopen("libfabric.so.1", RTLD_NOW);
		int status;

		assert_non_null(library);
		open_and_send(library);
		assert_true(provider_is_loaded());
		assert_int_equal(thread_count(), 2);
		assert_ok(dlclose(library));
		assert_false(provider_is_loaded());
		for (int waited = 0; thread_count() > 1; waited++) {
			assert_in_range(waited, 0, PATIENCE_MS);
			usleep(1000);
		}

		/* A fork handler left behind would be a call into unmapped code. */
		pid_t child = fork();

		if (!child)
			_exit(0);
		assert_int_equal(waitpid(child, &status, 0), child);
		assert_ok(status);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(nothing_runs_after_unloading) };

	setenv("FI_PROVIDER", "usnic", 1);
	setenv("FI_USNIC_IFACE", "lo", 1);

	int failed = cmocka_run_group_tests(tests, NULL, NULL);

	/* What was never closed has leaked, as LeakSanitizer would say at exit. */
	fflush(stdout);
	_exit(failed);
}
