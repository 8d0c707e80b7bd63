/* SPDX-License-Identifier: BSD-2-Clause */
#include <err.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "usd/base.h"
#include "usd/tools/check.h"
#include "usd/tools/cli.h"

static int open_socket(void)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		err(EXIT_TROUBLE, "cannot open a UDP socket");
	return fd;
}

/* Asked of a socket, because not every network namespace shows the sysctl. */
static unsigned int granted_buffer(int fd, int option, int bytes)
{
	socklen_t size = sizeof(bytes);

	if (setsockopt(fd, SOL_SOCKET, option, &bytes, size) ||
	    getsockopt(fd, SOL_SOCKET, option, &bytes, &size))
		err(EXIT_TROUBLE, "cannot size a socket's buffer");
	return (unsigned int)bytes / 2; /* the kernel doubles what it grants */
}

void gather_host_facts(struct host_facts *facts)
{
	int fd = open_socket();
	struct rlimit locked;

	if (getrlimit(RLIMIT_MEMLOCK, &locked))
		err(EXIT_TROUBLE, "cannot read the locked-memory limit");
	*facts = (struct host_facts){
		.recv_buffer = granted_buffer(fd, SO_RCVBUF, WANTED_RECV_BUFFER),
		.send_buffer = granted_buffer(fd, SO_SNDBUF, WANTED_SEND_BUFFER),
		.locked_memory = locked.rlim_cur,
		.cpus = (unsigned int)sysconf(_SC_NPROCESSORS_ONLN),
	};
	close(fd);
}

static bool ask_ethtool(int fd, const struct usd_device_attrs *device, void *question)
{
	struct ifreq request = { .ifr_data = question };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", device->ifname);
	return !ioctl(fd, SIOCETHTOOL, &request);
}

static void probe(const struct usd_device_attrs *device, enum usd_driver driver, char *refusal)
{
	if (!usd_driver_probe(device, driver, refusal))
		refusal[0] = '\0';
}

void gather_device_facts(const struct usd_device_attrs *device, struct device_facts *facts)
{
	static const uint32_t questions[OFFLOAD_COUNT] = {
		[OFFLOAD_RX_CHECKSUM] = ETHTOOL_GRXCSUM,
		[OFFLOAD_TX_CHECKSUM] = ETHTOOL_GTXCSUM,
		[OFFLOAD_SCATTER_GATHER] = ETHTOOL_GSG,
		[OFFLOAD_GRO] = ETHTOOL_GGRO,
	};
	struct ethtool_channels channels = { .cmd = ETHTOOL_GCHANNELS };
	struct ethtool_value flags = { .cmd = ETHTOOL_GFLAGS };
	int fd = open_socket();

	*facts = (struct device_facts){ 0 };
	for (size_t i = 0; i < OFFLOAD_COUNT; i++) {
		struct ethtool_value offload = { .cmd = questions[i] };

		facts->offload_is_off[i] = ask_ethtool(fd, device, &offload) && !offload.data;
	}
	facts->steers_flows = ask_ethtool(fd, device, &flags) && (flags.data & ETH_FLAG_NTUPLE);
	if (ask_ethtool(fd, device, &channels)) {
		facts->has_combined_queues = channels.max_combined;
		facts->queues = channels.combined_count + channels.rx_count;
		facts->max_queues = channels.max_combined ? channels.max_combined : channels.max_rx;
	}
	close(fd);
	probe(device, USD_DRIVER_VIC, facts->vic_refusal);
	probe(device, USD_DRIVER_XDP, facts->xdp_refusal);
}
