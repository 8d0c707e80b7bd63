/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/xdp/object.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "usd/log.h"

#define EMBED(symbol, path)                                                                     \
	__asm__(".pushsection .rodata\n.balign 8\n" #symbol ":\n.incbin \"" path "\"\n" #symbol \
		"_end:\n.popsection")

EMBED(filter_elf, "usd/xdp/filter.bpf.o");
EMBED(doorbell_elf, "usd/xdp/doorbell.bpf.o");

#pragma GCC visibility push(hidden)
extern const char filter_elf[], filter_elf_end[], doorbell_elf[], doorbell_elf_end[];
#pragma GCC visibility pop

static const struct {
	const char *name;
	const char *start;
	const char *end;
} objects[] = {
	[XDP_OBJECT_FILTER] = { "usnic_filter", filter_elf, filter_elf_end },
	[XDP_OBJECT_DOORBELL] = { "usnic_doorbell", doorbell_elf, doorbell_elf_end },
};

void usd_xdp_close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

__attribute__((format(printf, 2, 0))) static int log_libbpf(enum libbpf_print_level level,
							    const char *format, va_list arguments)
{
	char line[USD_REASON_SIZE];

	if (level != LIBBPF_WARN)
		return 0;
	vsnprintf(line, sizeof(line), format, arguments);
	usd_info("%.*s", (int)strcspn(line, "\n"), line);
	return 0;
}

static int duplicate(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	return copy < 0 ? -errno : copy;
}

static int take_fds(const struct bpf_object *loaded, const char *const *map_names, int *map_fds,
		    unsigned int count)
{
	unsigned int taken;
	int ret = 0;

	for (taken = 0; taken < count && ret >= 0; taken++) {
		ret = duplicate(bpf_object__find_map_fd_by_name(loaded, map_names[taken]));
		map_fds[taken] = ret;
	}
	if (ret >= 0)
		ret = duplicate(bpf_program__fd(bpf_object__next_program(loaded, NULL)));
	while (ret < 0 && taken)
		usd_xdp_close_fd(&map_fds[--taken]);
	return ret;
}

int usd_xdp_object_load(enum xdp_object object, const char *const *map_names, int *map_fds,
			unsigned int count)
{
	const struct bpf_object_open_opts options = { .sz = sizeof(options),
						      .object_name = objects[object].name };
	/* libbpf prints by default, and its hook belongs to the whole process. */
	libbpf_print_fn_t previous = libbpf_set_print(log_libbpf);
	size_t size = (size_t)(objects[object].end - objects[object].start);
	struct bpf_object *loaded = bpf_object__open_mem(objects[object].start, size, &options);
	int ret = loaded ? bpf_object__load(loaded) : -errno;

	if (!ret)
		ret = take_fds(loaded, map_names, map_fds, count);
	bpf_object__close(loaded);
	libbpf_set_print(previous);
	if (ret >= 0)
		return ret;
	return usd_fail(
		ret,
		"xdp: cannot load the BPF program %s, which needs Linux 5.18, and CAP_BPF and CAP_NET_ADMIN outside any user namespace",
		objects[object].name);
}
