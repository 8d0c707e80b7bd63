/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/vic/discover.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "usd/base.h"
#include "usd/log.h"
#include "usd/vic/descriptor.h"
#include "usd/vic/uverbs.h"

#define CLASS "/sys/class/infiniband_verbs"
#define NODES "/dev/infiniband"
#define NAME_PREFIX "usnic"
#define CISCO 0x1137
#define VF_PART 0x00cf
#define MAX_CQ_DEPTH 65535
#define MAX_COUNT 65535 /* so that a product of two fits 32 bits */

static const struct {
	uint16_t id;
	const char *model;
	const char *product;
} models[] = {
	{ 0x04f, "VIC 1280", "UCSC-VIC-M82-8P" },
	{ 0x084, "VIC 1240", "UCSB-MLOM-40G-01" },
	{ 0x085, "VIC 1225", "UCSC-PCIE-CSC-02" },
	{ 0x0cd, "VIC 1285", "UCSC-PCIE-C40Q-02" },
	{ 0x0ce, "VIC 1225T", "UCSC-PCIE-C10T-02" },
	{ 0x12c, "VIC 1340", "UCSB-MLOM-40G-03" },
	{ 0x12e, "VIC 1227", "UCSC-MLOM-CSC-02" },
	{ 0x137, "VIC 1380", "UCSB-VIC-M83-8P" },
	{ 0x138, "UCSB-B3116S", "UCSB-B3116S-LOM" },
	{ 0x139, "VIC 1227T", "UCSC-MLOM-C10T-02" },
	{ 0x14b, "", "UCSC-C3260-SIOC" },
	{ 0x14d, "VIC 1385", "UCSC-PCIE-C40Q-03" },
	{ 0x157, "", "UCSC-C3260-SIOC" },
	{ 0x15d, "VIC 1387", "UCSC-MLOM-C40Q-03" },
	{ 0x215, "VIC 1440", "UCSB-MLOM-40G-04" },
	{ 0x216, "VIC 1480", "UCSB-VIC-M84-4P" },
	{ 0x217, "VIC 1455", "UCSC-PCIE-C25Q-04" },
	{ 0x218, "VIC 1457", "UCSC-MLOM-C25Q-04" },
	{ 0x219, "VIC 1485", "UCSC-PCIE-C40Q-04" },
	{ 0x21a, "VIC 1487", "UCSC-MLOM-C40Q-04" },
	{ 0x24a, "VIC 1495", "UCSC-PCIE-C100-04" },
	{ 0x24b, "VIC 1497", "UCSC-MLOM-C100-04" },
};

/* One entry of the class, as far as it could be read. */
struct card {
	struct usd_device_attrs attrs;
	char node[VIC_NODE_SIZE];
	char folder[256];
	int error; /* the first */
	char reason[USD_REASON_SIZE];
};

static void garbled(struct card *card, int error, const char *file, const char *problem)
{
	if (!card->error)
		card->error =
			usd_refuse(card->reason, error, "%s/%s %s", card->folder, file, problem);
}

/* One line of printable text, without the spaces around it. */
static int read_line(const struct card *card, const char *file, char *text, size_t size)
{
	char path[PATH_MAX], bytes[256];
	const char *start = bytes;

	snprintf(path, sizeof(path), "%s/%s", card->folder, file);

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -errno;

	ssize_t length = read(fd, bytes, sizeof(bytes));
	int ret = length < 0 ? -errno : 0;

	close(fd);
	if (length < 0)
		return ret;
	while (length && isspace((unsigned char)start[length - 1]))
		length--;
	for (; length && isspace((unsigned char)*start); length--)
		start++;
	if ((size_t)length >= size)
		return -EINVAL;
	for (ssize_t i = 0; i < length; i++)
		if (start[i] < ' ' || start[i] > '~')
			return -EINVAL;
	snprintf(text, size, "%.*s", (int)length, start);
	return 0;
}

static void read_text(struct card *card, const char *file, char *text, size_t size)
{
	int ret = read_line(card, file, text, size);

	if (ret == -EINVAL)
		garbled(card, ret, file, "is too long, or is not text");
	else if (ret)
		garbled(card, ret, file, ret == -ENOENT ? "is missing" : "cannot be read");
}

static uint32_t read_count(struct card *card, const char *file, bool optional)
{
	char text[16] = "", *end;

	if (optional && read_line(card, file, text, sizeof(text)) == -ENOENT)
		return 0;
	read_text(card, file, text, sizeof(text));

	unsigned long count = strtoul(text, &end, 10);

	if (isdigit((unsigned char)text[0]) && !*end && count <= MAX_COUNT)
		return (uint32_t)count;
	garbled(card, -EINVAL, file, "does not hold a number from 0 to 65535");
	return 0;
}

static void read_attributes(struct card *card)
{
	struct usd_device_attrs *attrs = &card->attrs;
	struct usd_vic_attrs *vic = &attrs->vic;

	read_text(card, "iface", attrs->ifname, sizeof(attrs->ifname));
	if (!attrs->ifname[0])
		garbled(card, -EINVAL, "iface", "names no interface");
	read_text(card, "fw_ver", vic->firmware, sizeof(vic->firmware));
	vic->num_vf = read_count(card, "max_vf", false);
	vic->qp_per_vf = read_count(card, "qp_per_vf", false);
	vic->cq_per_vf = read_count(card, "cq_per_vf", false);
	vic->intr_per_vf = read_count(card, "intr_per_vf", true);
	vic->device_id = read_count(card, "board_id", true);
	vic->vendor_id = CISCO;
	vic->vendor_part_id = VF_PART;

	/* Linux's module answers 0 when asked for this product. */
	attrs->max_queues = vic->num_vf * vic->qp_per_vf;
	attrs->max_send_depth = VIC_MAX_RING - 1;
	attrs->max_recv_depth = VIC_MAX_RING - 1;
	attrs->max_cq_depth = MAX_CQ_DEPTH;
}

/* False if @entry is another kind of device. The suffix of a VIC's name can be anything. */
static bool read_card(const char *entry, struct card *card)
{
	char *name = card->attrs.name;

	*card = (struct card){ 0 };
	if (snprintf(card->node, sizeof(card->node), NODES "/%s", entry) >= VIC_NODE_SIZE)
		return false;
	snprintf(card->folder, sizeof(card->folder), CLASS "/%.64s", entry);
	read_text(card, "ibdev", name, USD_NAME_SIZE);
	if (card->error)
		return true;
	if (strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0)
		return false;
	snprintf(card->folder, sizeof(card->folder), CLASS "/%.64s/device/infiniband/%s", entry,
		 name);
	read_attributes(card);
	return true;
}

static bool next_card(DIR *class, struct card *card)
{
	for (const struct dirent *entry; class && (entry = readdir(class));)
		if (!strncmp(entry->d_name, "uverbs", strlen("uverbs")) &&
		    read_card(entry->d_name, card))
			return true;
	return false;
}

/* A user who may not open the node still sees all that sysfs tells. */
static void ask_kernel(struct card *card)
{
	struct vic_context context;

	if (vic_context_open(&context, card->node))
		return;
	card->attrs.vic.capabilities = context.capabilities;
	vic_query_ids(&context, &card->attrs.vic);
	vic_context_close(&context);
}

static void name_model(struct usd_vic_attrs *vic)
{
	const char *model = vic->vendor_id == CISCO ? "Unknown Cisco Device" : "Unknown";
	const char *product = model;

	for (size_t i = 0; vic->vendor_id == CISCO && i < USD_COUNT(models); i++) {
		if (models[i].id == vic->device_id) {
			model = models[i].model;
			product = models[i].product;
		}
	}
	snprintf(vic->model, sizeof(vic->model), "%s", model);
	snprintf(vic->product_id, sizeof(vic->product_id), "%s", product);
}

static int compare_names(const void *left, const void *right)
{
	const struct usd_device_attrs *a = left, *b = right;

	return strverscmp(a->name, b->name);
}

int usd_vic_discover(struct usd_device_attrs **devices)
{
	struct usd_device_attrs *found = NULL;
	DIR *class = opendir(CLASS);
	struct card card;
	size_t count = 0;

	if (!class)
		return 0;
	while (next_card(class, &card)) {
		if (card.error) {
			usd_warn("a VIC is left out: %s", card.reason);
			continue;
		}

		struct usd_device_attrs *more = reallocarray(found, count + 1, sizeof(*found));

		if (!more) {
			free(found);
			closedir(class);
			return usd_fail(-ENOMEM, "cannot list the VICs");
		}
		ask_kernel(&card);
		name_model(&card.attrs.vic);
		found = more;
		found[count++] = card.attrs;
	}
	closedir(class);
	if (count)
		qsort(found, count, sizeof(*found), compare_names);
	*devices = found;
	return (int)count;
}

int vic_find_node(const struct usd_device_attrs *device, char node[VIC_NODE_SIZE],
		  char reason[USD_REASON_SIZE])
{
	DIR *class = opendir(CLASS);
	struct card card;
	int ret = usd_refuse(
		reason, -ENODEV,
		device->is_vic ? "the VIC of %s is gone" :
				 "%s is not a Cisco VIC, or the usnic_verbs module is not loaded",
		device->ifname);

	while (ret && next_card(class, &card)) {
		/* A card whose interface cannot be read may be this one. */
		if (card.attrs.ifname[0] && strcmp(card.attrs.ifname, device->ifname) != 0)
			continue;
		if (card.error) {
			ret = usd_refuse(reason, card.error, "%s", card.reason);
		} else if (!device->is_vic) {
			usd_refuse(reason, ret, "a VIC serves only the first address of %s",
				   device->ifname);
		} else if (!strcmp(card.attrs.name, device->name)) {
			memcpy(node, card.node, VIC_NODE_SIZE);
			reason[0] = '\0';
			ret = 0;
		}
	}
	if (class)
		closedir(class);
	return ret;
}
