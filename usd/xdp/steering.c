/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/xdp/steering.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "usd/log.h"
#include "usd/xdp/claim.h"
#include "usd/xdp/ethtool.h"
#include "usd/xdp/maps.h"

struct rule_table {
	int fd;
	const char *ifname;
	bool driver_places_rules;
	struct ethtool_rxnfc *listing; /* data: the table's size; rule_locs: the places in use */
};

static int list_rules(struct rule_table *table)
{
	struct ethtool_rxnfc count = { .cmd = ETHTOOL_GRXCLSRLCNT };
	int ret = usd_xdp_ethtool(table->fd, table->ifname, &count);

	if (ret)
		return ret;
	table->driver_places_rules = count.data & RX_CLS_LOC_SPECIAL;
	table->listing = calloc(1, sizeof(count) + count.rule_cnt * sizeof(count.rule_locs[0]));
	if (!table->listing)
		return -ENOMEM;
	table->listing->cmd = ETHTOOL_GRXCLSRLALL;
	table->listing->rule_cnt = count.rule_cnt;
	return usd_xdp_ethtool(table->fd, table->ifname, table->listing);
}

/* The port that the rule at @location steers, if the rule has just the shape of ours; else 0. */
static uint16_t steered_port(const struct rule_table *table, uint32_t location, uint32_t ipaddr_be)
{
	struct ethtool_rxnfc rule = { .cmd = ETHTOOL_GRXCLSRULE, .fs.location = location };
	const struct ethtool_tcpip4_spec *match = &rule.fs.h_u.udp_ip4_spec;
	const struct ethtool_tcpip4_spec *mask = &rule.fs.m_u.udp_ip4_spec;

	if (usd_xdp_ethtool(table->fd, table->ifname, &rule) || rule.fs.flow_type != UDP_V4_FLOW ||
	    rule.fs.ring_cookie >= XDP_MAX_NIC_QUEUES || mask->ip4src || mask->psrc || mask->tos ||
	    mask->ip4dst != UINT32_MAX || mask->pdst != UINT16_MAX || match->ip4dst != ipaddr_be)
		return 0;
	return match->pdst;
}

static int delete_rule(const struct rule_table *table, uint32_t location)
{
	struct ethtool_rxnfc rule = { .cmd = ETHTOOL_SRXCLSRLDEL, .fs.location = location };

	return usd_xdp_ethtool(table->fd, table->ifname, &rule);
}

static bool port_is_free(uint32_t ipaddr_be, uint16_t port_be)
{
	struct sockaddr_in name = { .sin_family = AF_INET,
				    .sin_addr.s_addr = ipaddr_be,
				    .sin_port = port_be };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool is_free;

	if (fd < 0)
		return false;
	is_free = bind(fd, (struct sockaddr *)&name, sizeof(name)) == 0;
	close(fd);
	return is_free;
}

/* Rules have no owner, but a live process keeps its port bound for as long as its rule. */
static void delete_leftovers(struct rule_table *table, struct usd_addr addr)
{
	struct ethtool_rxnfc *listing = table->listing;
	uint32_t kept = 0;

	for (uint32_t i = 0; i < listing->rule_cnt; i++) {
		uint32_t location = listing->rule_locs[i];
		uint16_t port_be = steered_port(table, location, addr.ipaddr_be);

		if (port_be && (port_be == addr.port_be || port_is_free(addr.ipaddr_be, port_be)) &&
		    delete_rule(table, location) == 0)
			usd_info("xdp: removed the leftover rule %u for port %u from %s", location,
				 ntohs(port_be), table->ifname);
		else
			listing->rule_locs[kept++] = location;
	}
	listing->rule_cnt = kept;
}

static bool is_occupied(const struct ethtool_rxnfc *listing, uint32_t location)
{
	for (uint32_t i = 0; i < listing->rule_cnt; i++)
		if (listing->rule_locs[i] == location)
			return true;
	return false;
}

/* The last places have the lowest priority, so an administrator's rules come first. */
static int choose_location(const struct rule_table *table, uint32_t *location)
{
	if (table->driver_places_rules) {
		*location = RX_CLS_LOC_ANY;
		return 0;
	}
	for (*location = (uint32_t)table->listing->data & ~RX_CLS_LOC_SPECIAL; (*location)--;)
		if (!is_occupied(table->listing, *location))
			return 0;
	return -ENOSPC;
}

static int insert_rule(const struct rule_table *table, struct usd_addr addr, uint32_t nic_queue,
		       uint32_t *location)
{
	struct ethtool_rxnfc rule = { .cmd = ETHTOOL_SRXCLSRLINS };
	int ret = choose_location(table, &rule.fs.location);

	if (ret)
		return ret;
	rule.fs.flow_type = UDP_V4_FLOW;
	rule.fs.h_u.udp_ip4_spec.ip4dst = addr.ipaddr_be;
	rule.fs.m_u.udp_ip4_spec.ip4dst = UINT32_MAX;
	rule.fs.h_u.udp_ip4_spec.pdst = addr.port_be;
	rule.fs.m_u.udp_ip4_spec.pdst = UINT16_MAX;
	rule.fs.ring_cookie = nic_queue;
	ret = usd_xdp_ethtool(table->fd, table->ifname, &rule);
	if (!ret)
		*location = rule.fs.location;
	return ret;
}

/* Inserting overwrites, so two processes must not pick a place at the same time. */
static int lock_rules(int ifindex)
{
	unsigned int tries = 0;
	int lock;

	do
		lock = usd_xdp_claim(ifindex, XDP_CLAIM_RULES);
	while (lock == -EADDRINUSE && usd_xdp_retry(&tries));
	return lock == -EADDRINUSE ? -EBUSY : lock;
}

int usd_xdp_steer(int fd, const struct usd_device_attrs *attrs, struct usd_addr addr,
		  uint32_t nic_queue, uint32_t *location)
{
	struct rule_table table = { .fd = fd, .ifname = attrs->ifname };
	int lock = lock_rules(attrs->ifindex);
	int ret;

	if (lock < 0)
		return lock;
	ret = list_rules(&table);
	if (!ret) {
		delete_leftovers(&table, addr);
		ret = insert_rule(&table, addr, nic_queue, location);
	}
	free(table.listing);
	close(lock);
	return ret;
}

void usd_xdp_unsteer(int fd, const struct usd_device_attrs *attrs, struct usd_addr addr,
		     uint32_t location)
{
	struct rule_table table = { .fd = fd, .ifname = attrs->ifname };

	/* An administrator may have put another rule there since. */
	if (steered_port(&table, location, addr.ipaddr_be) == addr.port_be)
		delete_rule(&table, location);
}
