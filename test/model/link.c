/* SPDX-License-Identifier: BSD-2-Clause */
/* Follows the real interface, and tells programs of its changes as the kernel module does. */
#include <err.h>
#include <glob.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>

#include "test/model/model.h"

static int notices = -1;

static bool ask(unsigned long question, struct ifreq *request)
{
	int fd = must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
	bool answered;

	snprintf(request->ifr_name, sizeof(request->ifr_name), INTERFACE);
	answered = !ioctl(fd, question, request);
	close(fd);
	return answered;
}

static bool on_test_host(void)
{
	struct stat ours, host;
	bool found = false;
	glob_t hosts;

	must(stat("/proc/self/ns/net", &ours), "/proc/self/ns/net");
	if (!getenv("TESTNET_HOSTS") || glob("/run/netns/h[0-9]*", 0, NULL, &hosts))
		return false;
	for (size_t i = 0; i < hosts.gl_pathc; i++)
		found |= !stat(hosts.gl_pathv[i], &host) && host.st_dev == ours.st_dev &&
			 host.st_ino == ours.st_ino;
	globfree(&hosts);
	return found;
}

void link_require_test_host(void)
{
	struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };

	if (!on_test_host())
		errx(EXIT_USAGE,
		     "this is not a test host; use: testnet -- on-host 1 vic-model ...");
	if (!ask(SIOCETHTOOL, &(struct ifreq){ .ifr_data = (void *)&driver }) ||
	    strcmp(driver.driver, "veth") != 0)
		errx(EXIT_USAGE, INTERFACE " is not a test host's veth");
}

static struct link read_link(void)
{
	struct ethtool_value carrier = { .cmd = ETHTOOL_GLINK };
	struct ifreq request = { .ifr_data = (void *)&carrier };
	struct link link = { 0 };

	link.carrier = ask(SIOCETHTOOL, &request) && carrier.data && !card.faults.link_down;
	if (ask(SIOCGIFHWADDR, &request))
		memcpy(link.mac, request.ifr_hwaddr.sa_data, ETH_ALEN);
	if (ask(SIOCGIFMTU, &request))
		link.mtu = MIN(request.ifr_mtu, MAX_FRAME - ETH_HLEN);
	memset(&request, 0, sizeof(request));
	if (ask(SIOCGIFADDR, &request))
		link.address = ((struct sockaddr_in *)&request.ifr_addr)->sin_addr;
	return link;
}

int link_open(void)
{
	struct sockaddr_nl groups = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR,
	};

	notices = must(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), "netlink");
	must(bind(notices, (struct sockaddr *)&groups, sizeof(groups)), "netlink");
	card.link = read_link();
	return notices;
}

void link_fail_qps(void)
{
	struct qp *qp;

	LIST_FOREACH(qp, &card.qps, entry)
		qp_force_error(qp);
}

void link_refresh(void)
{
	struct link old = card.link;
	bool new_mac, new_address;

	/* A notice only says when to look. */
	while (recv(notices, NULL, 0, MSG_DONTWAIT | MSG_TRUNC) > 0)
		;
	card.link = read_link();
	if (card.vanished)
		return;
	new_mac = memcmp(old.mac, card.link.mac, ETH_ALEN) != 0;
	new_address = old.address.s_addr != card.link.address.s_addr;

	if ((old.carrier && !card.link.carrier) || new_mac || (new_address && old.address.s_addr) ||
	    old.mtu != card.link.mtu)
		link_fail_qps();
	if (old.carrier != card.link.carrier)
		context_broadcast(card.link.carrier ? EVENT_PORT_ACTIVE : EVENT_PORT_ERROR);
	if (new_mac || new_address) {
		sysfs_update_link();
		context_broadcast(EVENT_ADDRESS_CHANGE);
	}
}
