/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/reliable/rdm/no_helper.h"

#include <dlfcn.h>
#include <semaphore.h>

static bool opening;
static int threads_idled;

static void *do_nothing(void *arg)
{
	return NULL;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*body)(void *), void *arg)
{
	__typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");

	threads_idled += opening;
	return create(thread, attr, opening ? do_nothing : body, arg);
}

/* A thread that does nothing never says that it has started. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int sem_wait(sem_t *semaphore)
{
	__typeof__(sem_wait) *await = dlsym(RTLD_NEXT, "sem_wait");

	return opening ? 0 : await(semaphore);
}

struct node *node_open_without_helper(struct node_options options)
{
	threads_idled = 0;
	opening = true;

	struct node *node = node_open_with(&options);

	opening = false;
	assert_int_equal(threads_idled, 1);
	return node;
}
