/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/vic/bar.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "usd/base.h"
#include "usd/log.h"
#include "usd/vic/descriptor.h"
#include "usd/vic/mmio.h"

#define MAGIC 0x766e6963U
#define TABLE_OFFSET 8
#define ENTRY_SIZE 12

enum mapping_kind {
	MAP_WHOLE_BAR,
	MAP_RESOURCE,
	MAP_HEAD
};
enum resource_type {
	TABLE_END,
	RESOURCE_WQ,
	RESOURCE_RQ,
	RESOURCE_CQ,
	RESOURCES_USED
};

static const char *const resource_names[RESOURCES_USED] = { NULL, "send", "receive", "completion" };

/* The register blocks of one type of queue. */
struct array {
	uint32_t offset; /* in the BAR */
	uint32_t count;
	char *start;
};

struct search {
	struct vic_bar *bar;
	const struct vic_context *context;
	const struct vic_grant *grant;
	const char *name;
	struct array arrays[RESOURCES_USED];
};

static int map(const struct search *search, enum mapping_kind kind, uint64_t selector,
	       size_t length, char **start)
{
	uint64_t page = (uint64_t)kind << 48 | selector << 32 | search->grant->vf;
	struct vic_bar *bar = search->bar;

	*start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, search->context->fd,
		      (off_t)(page * (uint64_t)sysconf(_SC_PAGESIZE)));
	if (*start == MAP_FAILED)
		return usd_fail(-errno, "%s: cannot map %zu bytes of the registers of VF %u",
				search->name, length, search->grant->vf);
	bar->mappings[bar->mapping_count++] = (struct iovec){ *start, length };
	return 0;
}

static uint32_t word_at(const char *head, size_t offset)
{
	return *(const volatile uint32_t *)(head + offset);
}

static int read_table(struct search *search, const char *head, size_t length)
{
	const struct vic_grant *grant = search->grant;
	uint32_t magic = word_at(head, 0), version = word_at(head, 4);

	if (magic != MAGIC || version)
		return usd_fail(
			magic == VIC_GONE ? -ENODEV : -EPROTO,
			"%s: the BAR of VF %u starts with magic %#x and version %u, not %#x and 0",
			search->name, grant->vf, magic, version, MAGIC);
	for (size_t at = TABLE_OFFSET; at + ENTRY_SIZE <= length; at += ENTRY_SIZE) {
		uint32_t tag = word_at(head, at), type = tag & 0xff, bar_number = tag >> 8 & 0xff;
		struct array array = { word_at(head, at + 4), word_at(head, at + 8), NULL };

		if (type == TABLE_END)
			return 0;
		if (type >= RESOURCES_USED || bar_number)
			continue;
		if (array.offset % sizeof(uint64_t) ||
		    array.offset + (uint64_t)array.count * VIC_BLOCK_SIZE > grant->bar_length)
			return usd_fail(
				-EPROTO,
				"%s: the %u %s queues at %#x are misaligned or outside the BAR of %u bytes",
				search->name, array.count, resource_names[type], array.offset,
				grant->bar_length);
		search->arrays[type] = array;
	}
	return usd_fail(-EPROTO, "%s: the resource table of VF %u has no end", search->name,
			grant->vf);
}

/* Cisco's module maps each resource apart; its bus address tells which part of the BAR it is. */
static int map_resource(struct search *search, enum resource_type type)
{
	const struct vic_grant *grant = search->grant;
	struct array *array = &search->arrays[type];
	size_t page = (size_t)sysconf(_SC_PAGESIZE);

	for (uint32_t i = 0; i < grant->resource_count; i++) {
		const struct vic_resource *resource = &grant->resources[i];
		uint64_t skip = grant->bar_address + array->offset - resource->bus_address;
		uint64_t length = roundup(MIN(resource->length, grant->bar_length), page);

		if (resource->type != (int32_t)type || skip > length || skip % sizeof(uint64_t) ||
		    (uint64_t)array->count * VIC_BLOCK_SIZE > length - skip)
			continue;

		int ret = map(search, MAP_RESOURCE, type, length, &array->start);

		if (!ret)
			array->start += skip;
		return ret;
	}
	return usd_fail(-EPROTO, "%s: the %s queues of VF %u are outside what the kernel maps",
			search->name, resource_names[type], grant->vf);
}

static int find_block(const struct search *search, enum resource_type type, uint32_t index,
		      void **block)
{
	const struct array *array = &search->arrays[type];

	if (index >= array->count || index > VIC_MAX_QUEUE_INDEX)
		return usd_fail(-EPROTO, "%s: the kernel gave %s queue %u, but VF %u has %u",
				search->name, resource_names[type], index, search->grant->vf,
				array->count);
	*block = array->start + (size_t)index * VIC_BLOCK_SIZE;
	return 0;
}

static int map_arrays(struct search *search)
{
	const struct vic_grant *grant = search->grant;
	size_t length = grant->head_length ? grant->head_length : grant->bar_length;
	char *head;

	if (length < TABLE_OFFSET)
		return usd_fail(-EPROTO, "%s: the BAR of VF %u has only %zu bytes", search->name,
				grant->vf, length);

	int ret = map(search, grant->head_length ? MAP_HEAD : MAP_WHOLE_BAR, 0, length, &head);

	if (!ret)
		ret = read_table(search, head, length);
	if (grant->resource_count)
		vic_bar_unmap(search->bar);
	for (enum resource_type type = RESOURCE_WQ; !ret && type < RESOURCES_USED; type++) {
		if (grant->resource_count)
			ret = map_resource(search, type);
		else
			search->arrays[type].start = head + search->arrays[type].offset;
	}
	return ret;
}

int vic_bar_map(struct vic_bar *bar, const struct vic_context *context,
		const struct vic_grant *grant, const char *name)
{
	struct search search = { .bar = bar, .context = context, .grant = grant, .name = name };

	*bar = (struct vic_bar){ 0 };

	int ret = map_arrays(&search);

	if (!ret)
		ret = find_block(&search, RESOURCE_WQ, grant->wq, &bar->wq);
	if (!ret)
		ret = find_block(&search, RESOURCE_RQ, grant->rq, &bar->rq);
	if (!ret)
		ret = find_block(&search, RESOURCE_CQ, grant->send_cq, &bar->send_cq);
	if (!ret)
		ret = find_block(&search, RESOURCE_CQ, grant->recv_cq, &bar->recv_cq);
	if (ret)
		vic_bar_unmap(bar);
	return ret;
}

void vic_bar_unmap(struct vic_bar *bar)
{
	for (unsigned int i = 0; i < bar->mapping_count; i++)
		munmap(bar->mappings[i].iov_base, bar->mappings[i].iov_len);
	bar->mapping_count = 0;
}
