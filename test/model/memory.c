/* SPDX-License-Identifier: BSD-2-Clause */
/* Pinned memory and the IOMMU. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "test/model/model.h"

static int transfer(const struct context *context, uint64_t address, void *data, size_t length,
		    bool to_program)
{
	struct iovec ours = { data, length }, theirs = { (void *)(uintptr_t)address, length };
	ssize_t moved = to_program ? process_vm_writev(context->pid, &ours, 1, &theirs, 1, 0) :
				     process_vm_readv(context->pid, &ours, 1, &theirs, 1, 0);

	if (moved < 0)
		return -errno;
	return (size_t)moved == length ? 0 : -EFAULT;
}

int memory_read(const struct context *context, uint64_t address, void *data, size_t length)
{
	return transfer(context, address, data, length, false);
}

int memory_write(const struct context *context, uint64_t address, const void *data, size_t length)
{
	return transfer(context, address, (void *)data, length, true);
}

static bool is_writable(pid_t pid, uint64_t start, uint64_t end)
{
	char path[32], *line = NULL;
	size_t capacity = 0;
	FILE *maps;

	snprintf(path, sizeof(path), "/proc/%d/maps", pid);
	maps = fopen(path, "re");
	if (!maps)
		return false;
	/* Lines are in address order, and begin "START-END rw". */
	while (start < end && getline(&line, &capacity, maps) > 0) {
		char *rest;
		uint64_t from = strtoull(line, &rest, 16), to = strtoull(rest + 1, &rest, 16);

		if (from <= start && start < to && rest[2] == 'w')
			start = to;
	}
	free(line);
	fclose(maps);
	return start >= end;
}

static uint64_t pinned_by(pid_t pid)
{
	const struct context *context;
	const struct object *object;
	uint64_t total = 0;

	LIST_FOREACH(context, &card.contexts, entry)
		LIST_FOREACH(object, &context->objects, entry)
			if (context->pid == pid && object->kind == OBJECT_MR)
				total += ((struct mr *)object)->end - ((struct mr *)object)->start;
	return total;
}

static int check_limit(pid_t pid, uint64_t bytes)
{
	struct rlimit limit = { .rlim_cur = card.faults.memlock };

	if (!card.faults.limit_memlock)
		return 0;
	if (card.faults.memlock_from_rlimit && prlimit(pid, RLIMIT_MEMLOCK, NULL, &limit))
		return -errno;
	if (!limit.rlim_cur)
		return -EPERM;
	return pinned_by(pid) + bytes > limit.rlim_cur ? -ENOMEM : 0;
}

int memory_pin(struct pd *pd, uint64_t start, uint64_t length, struct mr **mr_out)
{
	struct context *context = pd->object.context;
	uint64_t end = roundup(start + length, PAGE);
	struct mr *mr;
	int ret;

	if (!length || start + length < start || end < start)
		return -EINVAL;
	start -= start % PAGE;
	ret = check_limit(context->pid, end - start);
	if (ret)
		return ret;
	if (!is_writable(context->pid, start, end))
		return -EFAULT;
	mr = object_create(context, OBJECT_MR, sizeof(*mr));
	mr->pd = pd;
	mr->start = start;
	mr->end = end;
	LIST_INSERT_HEAD(&pd->mrs, mr, entry);
	pd->object.users++;
	*mr_out = mr;
	return 0;
}

static bool is_registered(const struct pd *pd, uint64_t start, uint64_t end)
{
	if (end < start)
		return false;
	while (start < end) {
		const struct mr *mr;

		LIST_FOREACH(mr, &pd->mrs, entry)
			if (mr->start <= start && start < mr->end)
				break;
		if (!mr)
			return false;
		start = mr->end;
	}
	return true;
}

static bool dma(struct pd *pd, const char *what, uint64_t address, void *data, size_t length,
		bool to_program)
{
	struct context *context = pd->object.context;
	const char *problem = "DMA outside registered memory";

	if (is_registered(pd, address, address + length)) {
		int ret = transfer(context, address, data, length, to_program);

		/* A process loses its memory before its files. */
		context->dead |= ret == -ESRCH;
		if (!ret || context->dead)
			return !ret;
		problem = "DMA to memory that was unmapped while registered";
	}
	violation("%s: %s %s, %zu bytes at %#" PRIx64 " in process %d", problem,
		  to_program ? "writing" : "reading", what, length, address, context->pid);
	return false;
}

bool dma_read(struct pd *pd, const char *what, uint64_t address, void *data, size_t length)
{
	return dma(pd, what, address, data, length, false);
}

bool dma_write(struct pd *pd, const char *what, uint64_t address, const void *data, size_t length)
{
	return dma(pd, what, address, (void *)data, length, true);
}
