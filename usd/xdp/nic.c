/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/xdp/nic.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "usd/frame.h"
#include "usd/log.h"
#include "usd/xdp/claim.h"
#include "usd/xdp/doorbell.h"
#include "usd/xdp/ethtool.h"
#include "usd/xdp/filter.h"
#include "usd/xdp/steering.h"

#define VETH_RING 256 /* fixed in the kernel, and not reported */

struct xdp_nic {
	uint64_t netns;
	int ifindex;
	bool is_veth;
	uint32_t recv_queues;
	uint32_t usable_queues; /* those that can send too */
	uint32_t recv_ring;	/* packets; 0: unknown */
	int claim_fd;
	struct xdp_filter filter;
	struct xdp_doorbells doorbells;
	struct xdp_pool pool;
	LIST_HEAD(, xdp_port) ports;
	LIST_ENTRY(xdp_nic) entry;
};

/* Held over every opening and closing, and over fork(). */
static pthread_mutex_t nics_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, xdp_nic) nics;
/* What a forked child let go of stays listed: libxdp's part cannot be freed without unmapping. */
static LIST_HEAD(, xdp_nic) disowned_nics;

static void lock_nics(void)
{
	pthread_mutex_lock(&nics_lock);
}

static void unlock_nics(void)
{
	pthread_mutex_unlock(&nics_lock);
}

/* A child that outlives us must keep neither the program attached nor the queue taken. */
static void disown_nics(void)
{
	while (!LIST_EMPTY(&nics)) {
		struct xdp_nic *nic = LIST_FIRST(&nics);
		struct xdp_port *port;

		LIST_FOREACH(port, &nic->ports, entry)
			port->inherited = true;
		usd_xdp_pool_disown(&nic->pool);
		usd_xdp_filter_close(&nic->filter);
		close(nic->doorbells.program_fd);
		close(nic->claim_fd);
		LIST_REMOVE(nic, entry);
		LIST_INSERT_HEAD(&disowned_nics, nic, entry);
	}
	unlock_nics();
}

static void watch_forks(void)
{
	pthread_atfork(lock_nics, unlock_nics, disown_nics);
}

static int fall_back(const struct xdp_port *port, const char *why)
{
	usd_warn("xdp: a queue on %s falls back to a kernel socket: %s",
		 port->queue->device->attrs.ifname, why);
	return -EUSERS;
}

/* A driver that does not answer has one queue, and a ring of unknown length. */
static void survey(struct xdp_nic *nic, int fd, const char *ifname)
{
	struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };
	struct ethtool_channels channels = { .cmd = ETHTOOL_GCHANNELS };
	struct ethtool_ringparam rings = { .cmd = ETHTOOL_GRINGPARAM };

	usd_xdp_ethtool(fd, ifname, &driver);
	usd_xdp_ethtool(fd, ifname, &channels);
	usd_xdp_ethtool(fd, ifname, &rings);
	nic->is_veth = strcmp(driver.driver, "veth") == 0;
	nic->recv_ring = nic->is_veth ? VETH_RING : rings.rx_pending;
	nic->recv_queues = channels.combined_count + channels.rx_count;
	nic->usable_queues = channels.combined_count + MIN(channels.rx_count, channels.tx_count);
	nic->usable_queues = MAX(1, MIN(nic->usable_queues, XDP_MAX_NIC_QUEUES));
}

/* From the top, since queue 0 also gets whatever the NIC cannot classify. */
static int claim_queue(struct xdp_nic *nic, const struct xdp_port *port)
{
	for (int nic_queue = (int)nic->usable_queues - 1; nic_queue >= 0; nic_queue--) {
		nic->claim_fd = usd_xdp_claim(nic->ifindex, nic_queue);
		if (nic->claim_fd >= 0)
			return nic_queue;
		if (nic->claim_fd != -EADDRINUSE)
			return usd_fail(nic->claim_fd, "xdp: cannot claim a queue of %s",
					port->queue->device->attrs.ifname);
	}
	return fall_back(port, "other processes have every NIC queue; \"ethtool -L\" adds more");
}

static int open_nic(const struct xdp_port *port, uint64_t netns, struct xdp_nic **opened)
{
	const struct usd_device_attrs *attrs = &port->queue->device->attrs;
	struct xdp_nic *nic = calloc(1, sizeof(*nic));
	int nic_queue;
	int ret;

	if (!nic)
		return usd_fail(-ENOMEM, "xdp: cannot open %s", attrs->ifname);
	nic->netns = netns;
	nic->ifindex = attrs->ifindex;
	survey(nic, port->socket_fd, attrs->ifname);
	ret = nic_queue = claim_queue(nic, port);
	if (ret < 0)
		goto free_nic;
	ret = usd_xdp_filter_open(&nic->filter, attrs, (uint16_t)nic_queue);
	if (ret == -EUSERS)
		fall_back(port, "sharing another process's XDP program needs CAP_SYS_ADMIN");
	if (ret)
		goto release_claim;
	ret = usd_xdp_doorbells_open(&nic->doorbells);
	if (ret)
		goto close_filter;
	ret = usd_xdp_pool_open(&nic->pool, attrs, (uint32_t)nic_queue);
	if (ret)
		goto close_doorbells;
	LIST_INSERT_HEAD(&nics, nic, entry);
	*opened = nic;
	return 0;

close_doorbells:
	usd_xdp_doorbells_close(&nic->doorbells);
close_filter:
	usd_xdp_filter_close(&nic->filter);
release_claim:
	close(nic->claim_fd);
free_nic:
	free(nic);
	return ret;
}

static void close_nic_if_unused(struct xdp_nic *nic)
{
	if (!LIST_EMPTY(&nic->ports))
		return;
	LIST_REMOVE(nic, entry);
	usd_xdp_pool_close(&nic->pool);
	usd_xdp_doorbells_close(&nic->doorbells);
	usd_xdp_filter_close(&nic->filter);
	close(nic->claim_fd);
	free(nic);
}

/* Threads can be in different network namespaces, where interface indexes repeat. */
static int find_or_open_nic(struct xdp_port *port)
{
	uint64_t netns;
	socklen_t size = sizeof(netns);

	if (getsockopt(port->socket_fd, SOL_SOCKET, SO_NETNS_COOKIE, &netns, &size))
		return usd_fail(-errno, "xdp: cannot tell the network namespace; needs Linux 5.18");
	LIST_FOREACH(port->nic, &nics, entry)
		if (port->nic->netns == netns &&
		    port->nic->ifindex == port->queue->device->attrs.ifindex)
			return 0;
	return open_nic(port, netns, &port->nic);
}

static void steer(struct xdp_port *port)
{
	const struct usd_device_attrs *attrs = &port->queue->device->attrs;
	struct usd_addr addr = port->queue->info.addr;
	int ret = usd_xdp_steer(port->socket_fd, attrs, addr, port->pool->nic_queue, &port->rule);

	port->steered = !ret;
	if (ret)
		usd_fail(
			ret,
			"xdp: cannot steer port %u to queue %u of %s, so arrivals on other queues go through the kernel (try \"ethtool -K %s ntuple on\")",
			ntohs(addr.port_be), port->pool->nic_queue, attrs->ifname, attrs->ifname);
}

static int add_port(struct xdp_nic *nic, struct xdp_port *port, uint32_t depth)
{
	const struct usd_device_attrs *attrs = &port->queue->device->attrs;
	struct usd_addr addr = port->queue->info.addr;
	int ret = usd_xdp_pool_take(&nic->pool, depth, nic->recv_ring, &port->channel);

	if (ret == -EUSERS)
		return fall_back(port, "this process's other ports have all the frames");
	if (ret == -EBUSY)
		return fall_back(port, "another AF_XDP socket holds the queue");
	if (ret)
		return ret;

	port->pool = &nic->pool;
	port->doorbell = &nic->doorbells.rings[addr.port_be];
	port->is_veth = nic->is_veth;
	port->mtu = MIN(attrs->mtu, nic->pool.mtu);
	/* A burst can also pile up in the NIC's ring, before the kernel moves it to ours. */
	port->capacity = port->channel->rx.size / nic->pool.pieces;
	if (nic->recv_ring)
		port->capacity = MIN(port->capacity,
				     nic->is_veth ? VETH_RING : nic->recv_ring / nic->pool.pieces);

	ret = usd_xdp_doorbells_watch(&nic->doorbells, port->socket_fd);
	if (!ret)
		ret = usd_xdp_filter_add(&nic->filter, addr, port->mtu + USD_ETHERNET_HEADER,
					 port->channel->index, port->channel->fd);
	if (ret) {
		usd_xdp_pool_park(&nic->pool, port->channel);
		return ret;
	}
	if (nic->recv_queues > 1)
		steer(port);
	LIST_INSERT_HEAD(&nic->ports, port, entry);
	usd_info("xdp: port %u is on queue %u of %s in %s mode", ntohs(addr.port_be),
		 nic->pool.nic_queue, attrs->ifname, nic->pool.zero_copy ? "zero-copy" : "copy");
	return 0;
}

int usd_xdp_port_open(struct xdp_port *port, uint32_t depth)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	pthread_once(&once, watch_forks);
	lock_nics();
	ret = find_or_open_nic(port);
	if (!ret) {
		ret = add_port(port->nic, port, depth);
		close_nic_if_unused(port->nic);
	}
	unlock_nics();
	return ret;
}

void usd_xdp_port_close(struct xdp_port *port)
{
	struct usd_addr addr = port->queue->info.addr;

	if (port->inherited)
		return;
	lock_nics();
	if (port->steered)
		usd_xdp_unsteer(port->socket_fd, &port->queue->device->attrs, addr, port->rule);
	usd_xdp_filter_remove(&port->nic->filter, addr);
	usd_xdp_pool_park(port->pool, port->channel);
	LIST_REMOVE(port, entry);
	close_nic_if_unused(port->nic);
	unlock_nics();
}
