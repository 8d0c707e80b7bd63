/* SPDX-License-Identifier: BSD-2-Clause */
/* The device's files in /sys and /dev, in a mount namespace of our own. */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "test/model/model.h"

#define DEVICE_CLASS "/sys/class/infiniband"
#define VERBS_CLASS "/sys/class/infiniband_verbs"
#define DEVICE_DIR DEVICE_CLASS "/" DEVICE_NAME
#define GID_FILE "ports/1/gids/0"

static char verbs_dir[64], node[64];
static bool gid_overridden;

static void make_parents(char *path)
{
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (mkdir(path, 0755) && errno != EEXIST)
			err(EXIT_USAGE, "%s", path);
		*slash = '/';
	}
}

static PRINTF(3) void put(const char *dir, const char *name, const char *format, ...)
{
	char path[PATH_MAX], draft[PATH_MAX];
	va_list arguments;
	int fd;

	snprintf(path, sizeof(path), "%s/%s", dir, name);
	snprintf(draft, sizeof(draft), "%s/.draft", dir);
	make_parents(path);
	fd = must(creat(draft, 0444), path);
	va_start(arguments, format);
	vdprintf(fd, format, arguments);
	va_end(arguments);
	close(fd);
	must(rename(draft, path), path);
}

static void touch(const char *path)
{
	close(must(creat(path, 0666), path));
}

static void show_again(int old_dir, const char *dir, const struct dirent *entry)
{
	char path[PATH_MAX], source[PATH_MAX] = "";

	snprintf(path, sizeof(path), "%s/%s", dir, entry->d_name);
	if (!strcmp(path, "/dev/ptmx")) { /* it finds no terminals when mounted alone */
		must(symlink("pts/ptmx", path), path);
	} else if (readlinkat(old_dir, entry->d_name, source, sizeof(source) - 1) > 0) {
		must(symlink(source, path), path);
	} else {
		if (entry->d_type == DT_DIR)
			must(mkdir(path, 0755), path);
		else
			touch(path);
		snprintf(source, sizeof(source), "/proc/self/fd/%d/%s", old_dir, entry->d_name);
		must(mount(source, path, NULL, MS_BIND | MS_REC, NULL), path);
	}
}

/* Covers a directory with one that has the same entries, less any RDMA devices, and takes more. */
static void make_extensible(const char *dir)
{
	DIR *old = opendir(dir);
	const struct dirent *entry;

	if (!old)
		err(EXIT_USAGE, "%s", dir);
	must(mount("tmpfs", dir, "tmpfs", 0, "mode=755"), dir);
	while ((entry = readdir(old)))
		if (entry->d_name[0] != '.' && !strstr(entry->d_name, "infiniband"))
			show_again(dirfd(old), dir, entry);
	closedir(old);
}

static void mount_empty(const char *dir)
{
	must(mkdir(dir, 0755), dir);
	must(mount("tmpfs", dir, "tmpfs", 0, "mode=755"), dir);
}

static void describe_device(void)
{
	const uint8_t *mac = card.link.mac;
	char path[PATH_MAX];

	put(VERBS_CLASS, "abi_version", "6\n");
	put(verbs_dir, "abi_version", "4\n");
	put(verbs_dir, "ibdev", DEVICE_NAME "\n");
	put(verbs_dir, "device/vendor", "0x1137\n");
	put(DEVICE_DIR, "iface", INTERFACE "\n");
	put(DEVICE_DIR, "max_vf", "%u\n", card.options.vfs);
	put(DEVICE_DIR, "qp_per_vf", "%d\n", QUEUES_PER_VF);
	put(DEVICE_DIR, "cq_per_vf", "%d\n", QUEUES_PER_VF);
	if (card.options.module == MODULE_CISCO)
		put(DEVICE_DIR, "intr_per_vf", "%d\n", QUEUES_PER_VF);
	put(DEVICE_DIR, "fw_ver", "4.1(1d)\n");
	put(DEVICE_DIR, "board_id", "%d\n", BOARD_ID);
	put(DEVICE_DIR, "node_type", "6: usNIC UDP\n");
	put(DEVICE_DIR, "config",
	    DEVICE_NAME ": 0000:06:0.0, " INTERFACE ", %02x:%02x:%02x:%02x:%02x:%02x, %u VFs\n"
			" Per VF: %d WQ, %d RQ, %d CQ, %d INT\n",
	    mac[0], mac[1], mac[2], mac[3], mac[4], mac[5], card.options.vfs, QUEUES_PER_VF,
	    QUEUES_PER_VF, QUEUES_PER_VF, QUEUES_PER_VF);
	sysfs_update_link();

	snprintf(path, sizeof(path), "%s/device/infiniband/" DEVICE_NAME, verbs_dir);
	make_parents(path);
	must(symlink(DEVICE_DIR, path), path);
	snprintf(path, sizeof(path), "%s/device", verbs_dir);
	must(symlink(path, DEVICE_DIR "/device"), path);
}

void sysfs_mount(void)
{
	unsigned int number = 1 + random_below(15); /* unrelated to the device's own */

	if (unshare(CLONE_NEWNS))
		err(errno == EPERM ? EXIT_NO_PRIVILEGE : EXIT_USAGE,
		    "cannot make a mount namespace");
	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "making mounts private");
	make_extensible("/sys/class");
	make_extensible("/dev");
	mount_empty(DEVICE_CLASS);
	mount_empty(VERBS_CLASS);
	mount_empty(NODE_DIR);

	snprintf(verbs_dir, sizeof(verbs_dir), VERBS_CLASS "/uverbs%u", number);
	snprintf(node, sizeof(node), NODE_DIR "/uverbs%u", number);
	touch(node);
	must(chmod(node, 0666), node);
	touch(CONTROL_PATH);
	describe_device();
}

void sysfs_update_link(void)
{
	static const uint8_t unknown[ETH_ALEN];
	const uint8_t *mac = card.options.choice[CHOICE_ZERO_GID] ? unknown : card.link.mac;
	uint32_t address = ntohl(card.link.address.s_addr);

	if (!gid_overridden && !card.vanished)
		put(DEVICE_DIR, GID_FILE, "fe80:0000:%04x:%04x:%02x%02x:%02xff:fe%02x:%02x%02x\n",
		    address >> 16, address & 0xffff, mac[0] ^ 2, mac[1], mac[2], mac[3], mac[4],
		    mac[5]);
}

int sysfs_override(const char *name, const char *content)
{
	const char *dir =
		!strcmp(name, "ibdev") || !strcmp(name, "abi_version") ? verbs_dir : DEVICE_DIR;
	char path[PATH_MAX], removed[PATH_MAX];
	struct stat status;

	/* A removed file keeps another name, so that it can come back though no new one can. */
	snprintf(path, sizeof(path), "%s/%s", dir, name);
	snprintf(removed, sizeof(removed), "%s/%s~", dir, name);
	if (strstr(name, "..") || (stat(path, &status) && stat(removed, &status)) ||
	    !S_ISREG(status.st_mode))
		return -ENOENT;
	gid_overridden |= !strcmp(name, GID_FILE);
	if (content)
		put(dir, name, "%s\n", content);
	else if (rename(path, removed))
		return -errno;
	return 0;
}

void sysfs_remove(void)
{
	must(umount2(DEVICE_CLASS, MNT_DETACH), DEVICE_CLASS);
	must(umount2(VERBS_CLASS, MNT_DETACH), VERBS_CLASS);
	put(VERBS_CLASS, "abi_version", "6\n");
	must(unlink(node), node);
}
