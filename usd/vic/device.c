/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/vic/device.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "usd/log.h"
#include "usd/vic/discover.h"
#include "usd/vic/queue.h"

bool vic_is_inherited(const struct vic_device *device)
{
	return device->owner != getpid();
}

void vic_watch_start(struct vic_device *device, struct vic_watch *watch)
{
	pthread_mutex_lock(&device->lock);
	*watch = (struct vic_watch){ .cookie = ++device->last_cookie };
	LIST_INSERT_HEAD(&device->watches, watch, entry);
	pthread_mutex_unlock(&device->lock);
}

void vic_watch_stop(struct vic_device *device, struct vic_watch *watch)
{
	pthread_mutex_lock(&device->lock);
	LIST_REMOVE(watch, entry);
	pthread_mutex_unlock(&device->lock);
}

int vic_watch_check(struct vic_device *device, const struct vic_watch *watch)
{
	struct vic_watch *other;
	uint64_t cookie;
	int ret;

	pthread_mutex_lock(&device->lock);
	while (!(ret = vic_next_failed_qp(&device->context, &cookie))) {
		LIST_FOREACH(other, &device->watches, entry)
			other->failed |= other->cookie == cookie;
	}
	device->is_gone |= ret == -ENODEV;
	ret = device->is_gone ? -ENODEV : watch->failed ? -ENETRESET : 0;
	pthread_mutex_unlock(&device->lock);
	return ret;
}

int vic_refuse_for_lack_of_vf(const char *name)
{
	return usd_fail(
		-ENOSPC,
		"%s: no free VF has room for a queue; run fewer processes, or give the vNIC more usNICs",
		name);
}

static int pin(struct vic_device *device, const void *start, size_t length, uint32_t *handle)
{
	int ret = vic_register(&device->context, start, length, handle);

	if (ret == -ENOMEM || ret == -EPERM)
		return usd_fail(
			-ENOMEM,
			"%s: cannot pin %zu more bytes; raise the locked-memory limit (ulimit -l)",
			device->name, length);
	if (ret == -EFAULT)
		return usd_fail(ret, "%s: cannot pin %zu bytes at %p, which are not all writable",
				device->name, length, start);
	return ret ? usd_fail(ret, "%s: cannot pin %zu bytes at %p", device->name, length, start) :
		     0;
}

static void unpin(struct vic_device *device, uint32_t handle)
{
	int ret = vic_is_inherited(device) ? 0 : vic_deregister(&device->context, handle);

	if (ret && ret != -ENODEV)
		usd_fail(ret, "%s: memory stays pinned until the device is closed", device->name);
}

/* Never from the heap: a card that would not stop then writes to pages that nobody reuses. */
int vic_memory_alloc(struct vic_device *device, size_t length, struct vic_memory *memory)
{
	char *start =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint32_t handle = 0;
	int ret;

	if (start == MAP_FAILED)
		return usd_fail(-errno, "%s: cannot allocate %zu bytes", device->name, length);
	/* After a fork, copy-on-write could part the process from the pages that the card has. */
	if (madvise(start, length, MADV_DONTFORK))
		ret = usd_fail(-errno, "%s: cannot keep its rings from child processes",
			       device->name);
	else
		ret = pin(device, start, length, &handle);
	if (ret)
		munmap(start, length);
	else
		*memory = (struct vic_memory){ start, length, handle };
	return ret;
}

void vic_memory_free(struct vic_device *device, struct vic_memory *memory)
{
	if (!memory->start || vic_is_inherited(device))
		return;
	unpin(device, memory->handle);
	munmap(memory->start, memory->length);
	*memory = (struct vic_memory){ 0 };
}

static int register_memory(struct usd_device *device, void *start, size_t length, uint32_t *handle)
{
	return pin(device->state, start, length, handle);
}

static void deregister_memory(struct usd_device *device, uint32_t handle)
{
	unpin(device->state, handle);
}

static int probe(const struct usd_device_attrs *attrs, char reason[USD_REASON_SIZE])
{
	char node[VIC_NODE_SIZE];
	int ret = vic_find_node(attrs, node, reason);

	if (ret)
		return ret;
	if (!VIC_HOST_IS_SUPPORTED)
		return usd_refuse(reason, -ENOSYS, "it runs only on x86-64 and arm64; use sock");
	if (!attrs->max_queues)
		return usd_refuse(
			reason, -ENOSPC,
			"%s has no usNIC queues; give its vNIC some in the server's manager",
			attrs->name);

	int fd = open(node, O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return usd_refuse(
			reason, -errno,
			"cannot open %s (%m); load ib_uverbs and let this user write to it", node);
	close(fd);
	return 0;
}

static int open_context(struct vic_device *vic, const struct usd_device_attrs *attrs)
{
	char node[VIC_NODE_SIZE], reason[USD_REASON_SIZE];
	int ret = vic_find_node(attrs, node, reason);

	if (ret)
		return usd_fail(ret, "%s: %s", attrs->name, reason);
	ret = vic_context_open(&vic->context, node);
	if (ret)
		return usd_fail(ret, "%s: cannot get a context from %s", attrs->name, node);
	ret = vic_alloc_pd(&vic->context);
	if (!ret)
		return 0;
	vic_context_close(&vic->context);
	/* With group interrupts, it is the PD that takes a VF. */
	if (ret == -ENOMEM && (vic->context.capabilities & VIC_CAP_GROUP_INTERRUPTS))
		return vic_refuse_for_lack_of_vf(attrs->name);
	return usd_fail(ret, "%s: cannot get a protection domain; is the IOMMU on?", attrs->name);
}

static int open_device(struct usd_device *device)
{
	struct vic_device *vic = calloc(1, sizeof(*vic));

	if (!vic)
		return usd_fail(-ENOMEM, "cannot open %s", device->attrs.name);

	int ret = open_context(vic, &device->attrs);

	if (ret) {
		free(vic);
		return ret;
	}
	vic->owner = getpid();
	vic->name = device->attrs.name;
	pthread_mutex_init(&vic->lock, NULL);
	device->state = vic;
	return 0;
}

static void close_device(struct usd_device *device)
{
	struct vic_device *vic = device->state;

	if (!vic_is_inherited(vic))
		vic_dealloc_pd(&vic->context);
	vic_context_close(&vic->context);
	pthread_mutex_destroy(&vic->lock);
	free(vic);
}

const struct usd_driver_ops usd_vic_driver = {
	.id = USD_DRIVER_VIC,
	.probe = probe,
	.open = open_device,
	.close = close_device,
	.queue_open = vic_queue_open,
	.register_memory = register_memory,
	.deregister_memory = deregister_memory,
};
