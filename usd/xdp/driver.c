/* SPDX-License-Identifier: BSD-2-Clause */
/* The xdp driver's entry in the table, and the reasons why it cannot start. */
#include <bpf/bpf.h>
#include <errno.h>
#include <linux/capability.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "usd/log.h"
#include "usd/xdp/filter.h"
#include "usd/xdp/queue.h"

static bool has_capability(unsigned int capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return syscall(SYS_capget, &header, sets) == 0 &&
	       (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

static int probe_interface(const struct usd_device_attrs *attrs, char reason[USD_REASON_SIZE])
{
	struct ifreq request = { 0 };
	int fd;
	int ret;

	if (attrs->is_loopback)
		return usd_refuse(reason, -EOPNOTSUPP,
				  "%s is loopback, which has no queue to map: use the sock driver",
				  attrs->ifname);
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", attrs->ifname);
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	ret = fd < 0 || ioctl(fd, SIOCGIFHWADDR, &request) ? -errno : 0;
	if (fd >= 0)
		close(fd);
	if (ret)
		return usd_refuse(reason, ret, "cannot ask about %s: %s", attrs->ifname,
				  strerror(-ret));
	if (request.ifr_hwaddr.sa_family != ARPHRD_ETHER)
		return usd_refuse(reason, -EOPNOTSUPP, "%s is not Ethernet: use the sock driver",
				  attrs->ifname);
	return 0;
}

static int probe_privilege(char reason[USD_REASON_SIZE])
{
	bool raw = has_capability(CAP_NET_RAW);
	bool admin = has_capability(CAP_NET_ADMIN);
	bool bpf = has_capability(CAP_BPF) || has_capability(CAP_SYS_ADMIN);

	if (raw && admin && bpf)
		return 0;
	return usd_refuse(
		reason, -EPERM,
		"missing privilege:%s%s%s; run as root, grant that with setcap, or use the sock driver",
		raw ? "" : " CAP_NET_RAW", admin ? "" : " CAP_NET_ADMIN", bpf ? "" : " CAP_BPF");
}

/* Inside a user namespace or a sandbox, capabilities do not tell the whole story. */
static int probe_kernel(char reason[USD_REASON_SIZE])
{
	int fd = bpf_map_create(BPF_MAP_TYPE_XSKMAP, NULL, sizeof(int), sizeof(int), 1, NULL);

	if (fd >= 0) {
		close(fd);
		return 0;
	}
	if (fd == -EPERM)
		return usd_refuse(
			reason, fd,
			"BPF is not allowed here: run outside any user namespace or sandbox, or use the sock driver");
	return usd_refuse(
		reason, -EOPNOTSUPP,
		"the kernel offers no AF_XDP (%s): boot one with CONFIG_XDP_SOCKETS, or use the sock driver",
		strerror(-fd));
}

static int probe_memlock(const struct usd_device_attrs *attrs, char reason[USD_REASON_SIZE])
{
	size_t needed = usd_xdp_pool_min_size(attrs->mtu);
	struct rlimit limit;

	if (has_capability(CAP_IPC_LOCK) || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    limit.rlim_cur >= needed)
		return 0;
	return usd_refuse(
		reason, -ENOMEM,
		"the memlock limit is %zu KiB and frames need %zu KiB: raise \"ulimit -l\" or grant CAP_IPC_LOCK",
		(size_t)limit.rlim_cur / 1024, needed / 1024);
}

static int probe(const struct usd_device_attrs *attrs, char reason[USD_REASON_SIZE])
{
	int ret = probe_interface(attrs, reason);

	if (!ret)
		ret = probe_privilege(reason);
	if (!ret)
		ret = probe_kernel(reason);
	if (!ret)
		ret = probe_memlock(attrs, reason);
	return ret ? ret : usd_xdp_filter_probe(attrs, reason);
}

const struct usd_driver_ops usd_xdp_driver = {
	.id = USD_DRIVER_XDP,
	.probe = probe,
	.queue_open = usd_xdp_queue_open,
};
