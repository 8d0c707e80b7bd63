/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/xdp/filter.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "usd/log.h"
#include "usd/xdp/claim.h"
#include "usd/xdp/maps.h"
#include "usd/xdp/object.h"

#define MAP_COUNT 2

struct attached_program {
	uint32_t id;
	uint32_t map_ids[MAP_COUNT];
};

/* Returns 0 for our program, -ENOENT for none, -EBUSY for another, -EPERM if we may not look. */
static int inspect(int ifindex, struct attached_program *program)
{
	struct bpf_xdp_query_opts query = { .sz = sizeof(query) };
	struct bpf_prog_info info = { .nr_map_ids = MAP_COUNT,
				      .map_ids = (uintptr_t)program->map_ids };
	uint32_t size = sizeof(info);
	int ret = bpf_xdp_query(ifindex, 0, &query);
	int fd;

	if (ret)
		return ret;
	program->id = query.drv_prog_id ? query.drv_prog_id : query.skb_prog_id;
	if (!program->id)
		return -ENOENT;
	fd = bpf_prog_get_fd_by_id(program->id);
	if (fd < 0)
		return fd;
	ret = bpf_obj_get_info_by_fd(fd, &info, &size);
	close(fd);
	if (ret)
		return ret;
	return strcmp(info.name, XDP_FILTER_NAME) == 0 && info.nr_map_ids == MAP_COUNT ? 0 : -EBUSY;
}

int usd_xdp_filter_probe(const struct usd_device_attrs *attrs, char reason[USD_REASON_SIZE])
{
	struct attached_program program = { 0 };
	int ret = inspect(attrs->ifindex, &program);

	if (!ret || ret == -ENOENT || (ret == -EPERM && usd_xdp_has_users(attrs->ifindex)))
		return 0;
	if (!program.id)
		return usd_refuse(reason, ret, "cannot ask about XDP on %s: %s", attrs->ifname,
				  strerror(-ret));
	return usd_refuse(
		reason, -EBUSY,
		"another XDP program (id %u) is attached to %s: stop its owner, run \"ip link set %s xdp off\", or use the sock driver",
		program.id, attrs->ifname, attrs->ifname);
}

static int open_link(uint32_t program_id, int ifindex)
{
	for (uint32_t id = 0; bpf_link_get_next_id(id, &id) == 0;) {
		struct bpf_link_info info;
		uint32_t size = sizeof(info);
		int fd = bpf_link_get_fd_by_id(id);

		if (fd < 0)
			continue;
		memset(&info, 0, sizeof(info));
		if (bpf_obj_get_info_by_fd(fd, &info, &size) == 0 &&
		    info.type == BPF_LINK_TYPE_XDP && info.prog_id == program_id &&
		    info.xdp.ifindex == (uint32_t)ifindex)
			return fd;
		close(fd);
	}
	return -ENOENT;
}

static int open_map(const struct attached_program *program, const char *name)
{
	for (int i = 0; i < MAP_COUNT; i++) {
		struct bpf_map_info info = { 0 };
		uint32_t size = sizeof(info);
		int fd = bpf_map_get_fd_by_id(program->map_ids[i]);

		if (fd < 0)
			return fd;
		if (bpf_obj_get_info_by_fd(fd, &info, &size) == 0 && strcmp(info.name, name) == 0)
			return fd;
		close(fd);
	}
	return -ENOENT;
}

/* A killed owner's ports would otherwise lead to the sockets that we are about to add. */
static void forget_last_owner(const struct xdp_filter *filter)
{
	struct xdp_port_key key;
	struct xdp_port_key next;
	int ret = bpf_map_get_next_key(filter->ports_fd, NULL, &next);

	while (!ret) {
		key = next;
		ret = bpf_map_get_next_key(filter->ports_fd, &key, &next);
		if (key.nic_queue == filter->nic_queue)
			bpf_map_delete_elem(filter->ports_fd, &key);
	}
}

/* Returns -EAGAIN if the program's last user is just leaving. */
static int join(struct xdp_filter *filter, const struct usd_device_attrs *attrs,
		const struct attached_program *program)
{
	int ret = filter->link_fd = open_link(program->id, attrs->ifindex);

	if (ret >= 0)
		ret = filter->ports_fd = open_map(program, XDP_PORTS_MAP);
	if (ret >= 0)
		ret = filter->sockets_fd = open_map(program, XDP_SOCKETS_MAP);
	if (ret == -ENOENT)
		return -EAGAIN;
	if (ret < 0)
		return usd_fail(ret, "xdp: cannot join the program on %s", attrs->ifname);
	forget_last_owner(filter);
	return 0;
}

static const char *attach_remedy(int error)
{
	switch (error) {
	case -ERANGE:
	case -EINVAL:
	case -EOPNOTSUPP:
		return "; its driver may need a smaller MTU or LRO off";
	case -ENOSPC:
	case -ENOMEM:
		return "; its driver may need other queue counts (ethtool -L)";
	default:
		return "";
	}
}

/* Returns -EAGAIN if another process was quicker. */
static int attach(struct xdp_filter *filter, const struct usd_device_attrs *attrs)
{
	const char *const names[MAP_COUNT] = { XDP_PORTS_MAP, XDP_SOCKETS_MAP };
	int map_fds[MAP_COUNT];
	int program_fd = usd_xdp_object_load(XDP_OBJECT_FILTER, names, map_fds, MAP_COUNT);
	int ret;

	if (program_fd < 0)
		return program_fd;
	filter->ports_fd = map_fds[0];
	filter->sockets_fd = map_fds[1];
	/* Given no mode, the kernel goes generic only where the driver has no XDP at all. */
	ret = filter->link_fd = bpf_link_create(program_fd, attrs->ifindex, BPF_XDP, NULL);
	close(program_fd);
	if (ret == -EBUSY || ret == -EEXIST)
		return -EAGAIN;
	if (ret < 0)
		return usd_fail(ret, "xdp: cannot attach to %s with MTU %u%s", attrs->ifname,
				attrs->mtu, attach_remedy(ret));
	return 0;
}

static int attach_or_join(struct xdp_filter *filter, const struct usd_device_attrs *attrs)
{
	struct attached_program program = { 0 };
	int ret = inspect(attrs->ifindex, &program);

	switch (ret) {
	case 0:
		return join(filter, attrs, &program);
	case -ENOENT:
		return attach(filter, attrs);
	case -EPERM:
		return -EUSERS;
	case -EBUSY:
		return usd_fail(ret, "xdp: another XDP program (id %u) is attached to %s",
				program.id, attrs->ifname);
	default:
		return usd_fail(ret, "xdp: cannot ask about XDP on %s", attrs->ifname);
	}
}

int usd_xdp_filter_open(struct xdp_filter *filter, const struct usd_device_attrs *attrs,
			uint16_t nic_queue)
{
	unsigned int tries = 0;
	int ret;

	*filter = (struct xdp_filter){
		.link_fd = -1, .ports_fd = -1, .sockets_fd = -1, .nic_queue = nic_queue
	};
	do {
		ret = attach_or_join(filter, attrs);
		if (ret)
			usd_xdp_filter_close(filter);
	} while (ret == -EAGAIN && usd_xdp_retry(&tries));
	if (ret == -EAGAIN)
		return usd_fail(-EBUSY, "xdp: can neither attach to %s nor join what holds it",
				attrs->ifname);
	return ret;
}

void usd_xdp_filter_close(struct xdp_filter *filter)
{
	usd_xdp_close_fd(&filter->link_fd);
	usd_xdp_close_fd(&filter->ports_fd);
	usd_xdp_close_fd(&filter->sockets_fd);
}

int usd_xdp_filter_add(const struct xdp_filter *filter, struct usd_addr addr, uint32_t max_frame,
		       uint32_t channel, int socket_fd)
{
	struct xdp_port_key key = { addr.ipaddr_be, addr.port_be, filter->nic_queue };
	struct xdp_port_value value = { .socket = filter->nic_queue * XDP_MAX_CHANNELS + channel,
					.max_frame = max_frame };
	int ret = bpf_map_update_elem(filter->sockets_fd, &value.socket, &socket_fd, BPF_ANY);

	if (!ret)
		ret = bpf_map_update_elem(filter->ports_fd, &key, &value, BPF_ANY);
	if (ret)
		return usd_fail(ret, "xdp: cannot add port %u to the program", ntohs(addr.port_be));
	return 0;
}

void usd_xdp_filter_remove(const struct xdp_filter *filter, struct usd_addr addr)
{
	struct xdp_port_key key = { addr.ipaddr_be, addr.port_be, filter->nic_queue };

	bpf_map_delete_elem(filter->ports_fd, &key);
}
