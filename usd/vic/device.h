/* SPDX-License-Identifier: BSD-2-Clause */
/* An open VIC: one kernel context and one PD, shared by its queues. Thread-safe. */
#ifndef USD_VIC_DEVICE_H
#define USD_VIC_DEVICE_H

#include <pthread.h>
#include <sys/queue.h>

#include "usd/driver.h"
#include "usd/vic/uverbs.h"

/* One QP's place among those that events can name. */
struct vic_watch {
	uint64_t cookie;
	bool failed;
	LIST_ENTRY(vic_watch) entry;
};

struct vic_device {
	const char *name;
	struct vic_context context;
	pid_t owner;
	pthread_mutex_t lock; /* of the rest, and of every listed watch */
	LIST_HEAD(, vic_watch) watches;
	uint64_t last_cookie;
	bool is_gone;
};

/* The child of a fork has none of the memory, and must leave the card to its parent. */
bool vic_is_inherited(const struct vic_device *device);

/* Gives @watch a cookie that no earlier QP had, so that late events miss it. */
void vic_watch_start(struct vic_device *device, struct vic_watch *watch);
void vic_watch_stop(struct vic_device *device, struct vic_watch *watch);

/* Reads the kernel's events. Returns 0, -ENETRESET if this QP failed, or -ENODEV. */
int vic_watch_check(struct vic_device *device, const struct vic_watch *watch);

/* Logs, and returns -ENOSPC. */
int vic_refuse_for_lack_of_vf(const char *name);

/* Zeroed, page-aligned memory that the card can reach. All zero when there is none. */
struct vic_memory {
	char *start;
	size_t length;
	uint32_t handle;
};

/* Logs its error. */
int vic_memory_alloc(struct vic_device *device, size_t length, struct vic_memory *memory);
void vic_memory_free(struct vic_device *device, struct vic_memory *memory);

#endif
