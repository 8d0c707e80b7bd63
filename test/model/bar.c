/* SPDX-License-Identifier: BSD-2-Clause */
/* Virtual functions: who holds them, and the layout and mapping of their registers. */
#include <err.h>
#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>

#include "test/model/model.h"

#define MAGIC 0x766e6963
#define BLOCK_BYTES (BLOCK_REGISTERS * sizeof(reg32))
#define UNKNOWN_TYPE 200

enum map_kind {
	MAP_KIND_BAR,
	MAP_KIND_RESOURCE,
	MAP_KIND_HEAD,
	MAP_KIND_GROUP_VECTOR
};

struct table_entry {
	uint8_t type, bar, unused[2];
	uint32_t offset, count;
};

static struct table_entry resources[] = {
	{ .type = RESOURCE_WQ, .count = QUEUES_PER_VF },
	{ .type = RESOURCE_RQ, .count = QUEUES_PER_VF },
	{ .type = RESOURCE_CQ, .count = QUEUES_PER_VF },
	{ .type = RESOURCE_INTERRUPT, .count = QUEUES_PER_VF },
	{ .type = RESOURCE_GROUP_INTERRUPT, .count = QUEUES_PER_VF },
	{ .type = RESOURCE_DEVCMD, .count = BLOCK_BYTES },
};
static struct vf vfs[MAX_VFS];
static uint32_t length;

/* Each resource gets a page of its own, in any order, and starts anywhere within it. */
void bar_lay_out(void)
{
	unsigned int first_id = random_below(64), page = 1;

	for (size_t i = COUNT_OF(resources); i > 1; i--) {
		struct table_entry *other = &resources[random_below(i)], last = resources[i - 1];

		resources[i - 1] = *other;
		*other = last;
	}
	for (size_t i = 0; i < COUNT_OF(resources); i++) {
		page += random_below(3);
		resources[i].offset = page++ * PAGE + random_below(16) * BLOCK_BYTES;
	}
	length = (page + random_below(4)) * PAGE;
	for (unsigned int i = 0; i < MAX_VFS; i++)
		vfs[i].id = first_id + i;
}

uint32_t bar_length(void)
{
	return length;
}

uint32_t bar_head_length(void)
{
	return PAGE;
}

uint64_t bar_bus_address(const struct vf *vf)
{
	return 0x38000000000 + ((uint64_t)vf->id << 24);
}

static const struct table_entry *find_resource(unsigned int type)
{
	for (size_t i = 0; i < COUNT_OF(resources); i++)
		if (resources[i].type == type)
			return &resources[i];
	return NULL;
}

static uint32_t page_of(const struct table_entry *resource)
{
	return resource->offset - resource->offset % PAGE;
}

unsigned int bar_describe(const struct vf *vf, struct resource_record *records, unsigned int room)
{
	unsigned int count = MIN(room, COUNT_OF(resources));

	for (unsigned int i = 0; i < count; i++) {
		const struct table_entry *resource = &resources[i];
		uint32_t unit = resource->type == RESOURCE_DEVCMD ? 1 : BLOCK_BYTES;

		records[i] = (struct resource_record){
			.type = resource->type,
			.bus_address = bar_bus_address(vf) + page_of(resource),
			.length = resource->offset % PAGE + resource->count * unit,
		};
	}
	return count;
}

reg32 *bar_block(const struct vf *vf, enum resource_type type, unsigned int index)
{
	return (reg32 *)(vf->bar + find_resource(type)->offset) + index * BLOCK_REGISTERS;
}

static void write_table(struct vf *vf)
{
	uint32_t header[] = { card.faults.bar == BAR_BAD_MAGIC ? ~MAGIC : MAGIC, 0 };
	struct table_entry *entry = (struct table_entry *)(vf->bar + sizeof(header));

	memset(vf->bar, card.faults.bar == BAR_ENDLESS_TABLE ? UNKNOWN_TYPE : 0, length);
	memcpy(vf->bar, header, sizeof(header));
	if (card.faults.bar == BAR_ENDLESS_TABLE)
		return;
	for (size_t i = 0; i < COUNT_OF(resources); i++) {
		/* Entries that a driver has to skip lie on either side of the true one. */
		struct table_entry elsewhere = resources[i];

		elsewhere.bar = 1 + random_below(5);
		elsewhere.offset = length + random_below(length);
		*entry++ = elsewhere;
		*entry = resources[i];
		if (card.faults.bar == BAR_RESOURCE_OUTSIDE && entry->type == RESOURCE_CQ)
			entry->offset = length - BLOCK_BYTES;
		entry++;
		*entry++ = elsewhere;
		*entry++ = (struct table_entry){ .type = UNKNOWN_TYPE + i, .count = UINT32_MAX };
	}
}

/* The page after the BAR stands for the group interrupt vector. */
static void power_up(struct vf *vf)
{
	vf->fd = must(memfd_create("vic-bar", MFD_CLOEXEC), "memfd_create");
	must(ftruncate(vf->fd, length + PAGE), "ftruncate");
	vf->bar = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, vf->fd, 0);
	if (vf->bar == MAP_FAILED)
		err(EXIT_USAGE, "mmap");
}

static unsigned int unused(const struct vf *vf, enum resource_type type)
{
	return QUEUES_PER_VF - __builtin_popcount(vf->used[type]);
}

struct vf *vf_claim(struct pd *pd, unsigned int cqs)
{
	struct vf *end = vfs + card.options.vfs;

	if (card.faults.no_vf)
		return NULL;
	for (struct vf *vf = vfs; vf < end; vf++)
		if (vf->pd == pd && unused(vf, RESOURCE_WQ) && unused(vf, RESOURCE_CQ) >= cqs &&
		    (card.options.choice[CHOICE_SHARE_VF] || !vf->used[RESOURCE_WQ]))
			return vf;
	for (struct vf *vf = vfs; vf < end; vf++) {
		if (vf->pd)
			continue;
		if (!vf->bar)
			power_up(vf);
		write_table(vf);
		vf->pd = pd;
		return vf;
	}
	return NULL;
}

unsigned int vf_take(struct vf *vf, enum resource_type type)
{
	unsigned int index = ffs(~vf->used[type]) - 1;

	vf->used[type] |= 1U << index;
	/* Whatever the previous user left. */
	if (card.faults.bar != BAR_ENDLESS_TABLE)
		random_fill((void *)bar_block(vf, type, index), BLOCK_BYTES);
	return index;
}

void vf_release_if_idle(struct vf *vf)
{
	if (!vf->used[RESOURCE_WQ] && vf->pd->reserved != vf)
		vf->pd = NULL;
}

void bar_fill_with_ones(void)
{
	for (size_t i = 0; i < MAX_VFS; i++)
		if (vfs[i].pd)
			memset(vfs[i].bar, 0xff, length);
}

int64_t bar_map(struct context *context, const struct request *request, int *fd)
{
	uint64_t page = request->address / PAGE, size = roundup(request->length, PAGE);
	unsigned int kind = card.options.module == MODULE_MAINLINE ? MAP_KIND_BAR : page >> 48;
	const struct table_entry *resource = find_resource((uint16_t)(page >> 32));
	uint32_t slot = (uint32_t)page - vfs[0].id;
	const struct vf *vf = slot < MAX_VFS ? &vfs[slot] : NULL;

	trace("%d: mmap kind %u of VF %u", context->pid, kind, (uint32_t)page);
	if (!request->shared || !vf || !vf->pd || vf->pd->object.context != context)
		return -EINVAL;
	*fd = vf->fd;
	if (kind == MAP_KIND_GROUP_VECTOR)
		return vf->pd->reserved == vf && size == PAGE ? (int64_t)length : -EINVAL;
	if (!vf->used[RESOURCE_WQ])
		return -EINVAL;
	if (kind == MAP_KIND_BAR && size == length &&
	    (!context->knows_bar_head || card.options.choice[CHOICE_WHOLE_BAR]))
		return 0;
	if (kind == MAP_KIND_HEAD && card.options.module == MODULE_CISCO &&
	    size == bar_head_length())
		return 0;
	if (kind == MAP_KIND_RESOURCE && resource && size == PAGE)
		return page_of(resource);
	return -EINVAL;
}
