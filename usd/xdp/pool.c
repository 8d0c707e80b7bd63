/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/xdp/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "usd/log.h"
#include "usd/xdp/claim.h"

#define MAX_FRAMES 16384
#define MIN_FRAMES 2048
#define SMALL_FRAME 2048
#define LARGE_FRAME 4096
/* What the kernel and drivers leave of them for a packet, at worst. */
#define SMALL_FRAME_ROOM 1536
#define LARGE_FRAME_ROOM 3456
#define LINK_OVERHEAD 26 /* Ethernet header, two VLAN tags and CRC, as drivers count it */

#define FRAMES_IN_FLIGHT 512 /* set aside for sends that have not completed */
#define CHANNEL_OVERHEAD (XDP_SEND_FRAMES + XDP_SPENT_FRAMES)
#define MIN_RECV_RING 64
#define LARGEST_SHARE 6 /* a receive ring takes at most this fraction of the frames left */

static uint32_t frame_size_for(uint32_t mtu)
{
	return mtu + LINK_OVERHEAD <= SMALL_FRAME_ROOM ? SMALL_FRAME : LARGE_FRAME;
}

size_t usd_xdp_pool_min_size(uint32_t mtu)
{
	return (size_t)MIN_FRAMES * frame_size_for(mtu);
}

static size_t area_size(const struct xdp_pool *pool)
{
	return (size_t)pool->frame_count * pool->frame_size;
}

/* A child's copy of a ring's mapping would keep the socket, and so the NIC queue, alive. */
static void hide_ring_from_children(void *producer, void *entries, size_t entries_size)
{
	char *start = (char *)producer - (uintptr_t)producer % (uintptr_t)getpagesize();

	madvise(start, (size_t)((char *)entries - start) + entries_size, MADV_DONTFORK);
}

static int register_area(struct xdp_pool *pool)
{
	/* Rings that hold every frame can never be full. */
	const struct xsk_umem_config config = { .fill_size = pool->frame_count,
						.comp_size = pool->frame_count,
						.frame_size = pool->frame_size };
	size_t ring_size = pool->frame_count * sizeof(uint64_t);
	int ret;

	pool->area = mmap(NULL, area_size(pool), PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pool->area == MAP_FAILED)
		return -errno;
	madvise(pool->area, area_size(pool), MADV_DONTFORK);
	madvise(pool->area, area_size(pool), MADV_HUGEPAGE);
	ret = xsk_umem__create(&pool->umem, pool->area, area_size(pool), &pool->fill,
			       &pool->completions, &config);
	if (ret) {
		munmap(pool->area, area_size(pool));
		return ret;
	}
	fcntl(xsk_umem__fd(pool->umem), F_SETFD, FD_CLOEXEC);
	hide_ring_from_children(pool->fill.producer, pool->fill.ring, ring_size);
	hide_ring_from_children(pool->completions.producer, pool->completions.ring, ring_size);
	return 0;
}

/* ENOBUFS is the limit on locked memory, which all of a user's processes share. */
static int register_largest_area(struct xdp_pool *pool)
{
	unsigned int tries = 0;
	int ret;

	pool->frame_count = MAX_FRAMES;
	while ((ret = register_area(pool)) == -ENOBUFS) {
		if (pool->frame_count > MIN_FRAMES)
			pool->frame_count /= 2;
		else if (!usd_xdp_retry(&tries))
			return usd_fail(
				-ENOMEM,
				"xdp: cannot lock %zu KiB for %s: raise \"ulimit -l\" or grant CAP_IPC_LOCK",
				area_size(pool) / 1024, pool->ifname);
	}
	return ret ? usd_fail(ret, "xdp: cannot set up frames for %s", pool->ifname) : 0;
}

int usd_xdp_pool_open(struct xdp_pool *pool, const struct usd_device_attrs *attrs,
		      uint32_t nic_queue)
{
	int ret;

	*pool = (struct xdp_pool){ .mtu = MIN(attrs->mtu, XDP_MAX_MTU),
				   .frame_size = frame_size_for(attrs->mtu),
				   .nic_queue = nic_queue,
				   .lock = PTHREAD_MUTEX_INITIALIZER };
	pool->pieces = howmany(pool->mtu + LINK_OVERHEAD, LARGE_FRAME_ROOM);
	memcpy(pool->ifname, attrs->ifname, sizeof(pool->ifname));
	pool->spare = calloc(MAX_FRAMES, sizeof(*pool->spare));
	if (!pool->spare)
		return usd_fail(-ENOMEM, "xdp: cannot set up frames for %s", pool->ifname);
	ret = register_largest_area(pool);
	if (ret) {
		free(pool->spare);
		return ret;
	}
	for (uint32_t frame = pool->frame_count; frame--;)
		pool->spare[pool->spare_count++] = frame * pool->frame_size;
	pool->unpromised = pool->frame_count - FRAMES_IN_FLIGHT;
	return 0;
}

void usd_xdp_pool_close(struct xdp_pool *pool)
{
	for (uint32_t i = pool->channel_count; i--;) {
		xsk_socket__delete(pool->channels[i]->socket);
		free(pool->channels[i]);
	}
	xsk_umem__delete(pool->umem);
	munmap(pool->area, area_size(pool));
	free(pool->spare);
}

void usd_xdp_pool_disown(struct xdp_pool *pool)
{
	/* The first channel's descriptor is the UMEM's own. */
	for (uint32_t i = 0; i < pool->channel_count; i++)
		close(pool->channels[i]->fd);
}

static void fill(struct xdp_pool *pool, const uint32_t *frames, uint32_t count)
{
	uint32_t slot = 0;

	xsk_ring_prod__reserve(&pool->fill, count, &slot);
	for (uint32_t i = 0; i < count; i++)
		*xsk_ring_prod__fill_addr(&pool->fill, slot + i) = frames[i];
	xsk_ring_prod__submit(&pool->fill, count);
}

static void reap_completions(struct xdp_pool *pool)
{
	uint32_t slot = 0;
	uint32_t count = xsk_ring_cons__peek(&pool->completions,
					     pool->frame_count - pool->spare_count, &slot);

	for (uint32_t i = 0; i < count; i++)
		pool->spare[pool->spare_count++] =
			(uint32_t)*xsk_ring_cons__comp_addr(&pool->completions, slot + i);
	xsk_ring_cons__release(&pool->completions, count);
}

void usd_xdp_pool_recycle(struct xdp_pool *pool, struct xdp_channel *channel)
{
	pthread_mutex_lock(&pool->lock);
	fill(pool, channel->spent, channel->spent_count);
	pthread_mutex_unlock(&pool->lock);
	channel->spent_count = 0;
}

void usd_xdp_pool_borrow(struct xdp_pool *pool, struct xdp_channel *channel)
{
	pthread_mutex_lock(&pool->lock);
	reap_completions(pool);
	/* Unpromised frames stay here, for a new channel to find. */
	while (channel->blank_count < XDP_SEND_FRAMES && pool->spare_count > pool->unpromised)
		channel->blank[channel->blank_count++] = pool->spare[--pool->spare_count];
	pthread_mutex_unlock(&pool->lock);
}

/* Only the frames that channels need go round, which keeps them in the cache. */
static void promise(struct xdp_pool *pool, uint32_t for_receiving, uint32_t for_sending)
{
	pthread_mutex_lock(&pool->lock);
	pool->unpromised -= for_receiving + for_sending;
	pool->spare_count -= for_receiving;
	fill(pool, pool->spare + pool->spare_count, for_receiving);
	pthread_mutex_unlock(&pool->lock);
}

/* Given no mode, the kernel binds with zero copy where the driver has it. */
static int bind_channel(struct xdp_pool *pool, struct xdp_channel *channel, uint32_t ring)
{
	const struct xsk_socket_config config = {
		.rx_size = ring,
		.tx_size = XDP_SEND_RING,
		.libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
		.bind_flags = XDP_USE_NEED_WAKEUP | (pool->pieces > 1 ? XDP_USE_SG : 0),
	};
	unsigned int tries = 0;
	int ret;

	/* The kernel frees a queue some time after its last socket closes. */
	do
		ret = xsk_socket__create_shared(&channel->socket, pool->ifname, pool->nic_queue,
						pool->umem, &channel->rx, &channel->tx, &pool->fill,
						&pool->completions, &config);
	while (ret == -EBUSY && usd_xdp_retry(&tries));
	if (!ret || ret == -EBUSY)
		return ret;
	return usd_fail(ret, "xdp: cannot bind to queue %u of %s%s", pool->nic_queue, pool->ifname,
			pool->pieces > 1 ? ", whose MTU needs Linux 6.6" : "");
}

static void prepare_socket(const struct xdp_pool *pool, struct xdp_channel *channel)
{
	/* In copy mode this bounds the packets that wait in the NIC. */
	int send_buffer = FRAMES_IN_FLIGHT * (int)pool->frame_size;

	channel->fd = xsk_socket__fd(channel->socket);
	fcntl(channel->fd, F_SETFD, FD_CLOEXEC);
	setsockopt(channel->fd, SOL_SOCKET, SO_SNDBUFFORCE, &send_buffer, sizeof(send_buffer));
	hide_ring_from_children(channel->rx.producer, channel->rx.ring,
				channel->rx.size * sizeof(struct xdp_desc));
	hide_ring_from_children(channel->tx.producer, channel->tx.ring,
				channel->tx.size * sizeof(struct xdp_desc));
}

static bool is_zero_copy(int fd)
{
	struct xdp_options options = { 0 };
	socklen_t size = sizeof(options);

	getsockopt(fd, SOL_XDP, XDP_OPTIONS, &options, &size);
	return options.flags & XDP_OPTIONS_ZEROCOPY;
}

static int add_channel(struct xdp_pool *pool, uint32_t ring, uint32_t nic_ring,
		       struct xdp_channel **added)
{
	struct xdp_channel *channel;
	int ret;

	if (pool->channel_count == XDP_MAX_CHANNELS || ring + CHANNEL_OVERHEAD > pool->unpromised)
		return -EUSERS;
	channel = calloc(1, sizeof(*channel));
	if (!channel)
		return usd_fail(-ENOMEM, "xdp: cannot add a socket on %s", pool->ifname);
	ret = bind_channel(pool, channel, ring);
	if (ret) {
		free(channel);
		return ret;
	}
	prepare_socket(pool, channel);
	promise(pool, ring + XDP_SPENT_FRAMES, XDP_SEND_FRAMES);
	if (!pool->channel_count && is_zero_copy(channel->fd)) {
		/* The NIC stocks its own ring from ours. */
		pool->zero_copy = true;
		promise(pool, MIN(nic_ring, pool->unpromised / 3), 0);
	}
	channel->index = pool->channel_count;
	pool->channels[pool->channel_count++] = channel;
	*added = channel;
	return 0;
}

static uint32_t choose_ring(const struct xdp_pool *pool, uint32_t depth)
{
	uint32_t ring = MIN_RECV_RING;

	while (ring / pool->pieces < depth && 2 * ring <= pool->unpromised / LARGEST_SHARE)
		ring *= 2;
	return ring;
}

static struct xdp_channel *largest_parked(const struct xdp_pool *pool)
{
	struct xdp_channel *largest = NULL;

	for (uint32_t i = 0; i < pool->channel_count; i++) {
		struct xdp_channel *channel = pool->channels[i];

		if (!channel->taken && (!largest || channel->rx.size > largest->rx.size))
			largest = channel;
	}
	return largest;
}

static void discard_arrivals(struct xdp_pool *pool, struct xdp_channel *channel)
{
	uint32_t slot;

	usd_xdp_pool_recycle(pool, channel);
	while (xsk_ring_cons__peek(&channel->rx, 1, &slot)) {
		uint64_t offset = xsk_ring_cons__rx_desc(&channel->rx, slot)->addr;

		channel->spent[channel->spent_count++] = (uint32_t)offset & -pool->frame_size;
		xsk_ring_cons__release(&channel->rx, 1);
		usd_xdp_pool_recycle(pool, channel);
	}
}

int usd_xdp_pool_take(struct xdp_pool *pool, uint32_t depth, uint32_t nic_ring,
		      struct xdp_channel **channel)
{
	struct xdp_channel *found = largest_parked(pool);
	uint32_t ring = choose_ring(pool, depth);

	if (!found || found->rx.size < ring) {
		int ret = add_channel(pool, ring, nic_ring, &found);

		if (ret && (ret != -EUSERS || !found))
			return ret;
	}
	discard_arrivals(pool, found);
	found->taken = true;
	*channel = found;
	return 0;
}

void usd_xdp_pool_park(struct xdp_pool *pool, struct xdp_channel *channel)
{
	discard_arrivals(pool, channel);
	channel->taken = false;
}
