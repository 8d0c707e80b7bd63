/* SPDX-License-Identifier: BSD-2-Clause */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "usd/base.h"
#include "usd/frame.h"
#include "usd/tools/ping.h"

/* Enough that ordinary loss is not taken for a dead host or a smaller MTU. */
#define CONTACT_TRIES 10
#define SIZE_TRIES 5
#define LOSSY_SIZE_TRIES 40

struct client {
	struct usd_queue *queue;
	struct usd_addr server;
	uint64_t timeout_ns;
	uint32_t sequence;
	unsigned int corrupted;
	uint32_t largest; /* payload that has made a round trip */
	char bytes[USD_MAX_BATCH_BYTES];
};

static bool is_reply(struct client *client, const struct usd_rx *rx, uint32_t size)
{
	const size_t header = sizeof(struct probe);
	struct probe reply;

	if (rx->length < header)
		return false;
	memcpy(&reply, rx->data, header);
	if (memcmp(reply.kind, PROBE_REPLY, sizeof(reply.kind)) != 0 ||
	    reply.sequence != client->sequence)
		return false;
	if (rx->length == size &&
	    !memcmp((const char *)rx->data + header, client->bytes + header, size - header))
		return true;
	client->corrupted++;
	return false;
}

/* The round trip in nanoseconds, -ETIMEDOUT, or the error that the host or the path gave. */
static int64_t exchange(struct client *client, uint32_t size)
{
	const struct probe probe = { PROBE_REQUEST, ++client->sequence };
	const struct iovec bytes = { client->bytes, size };
	const struct usd_tx tx = {
		.iov = &bytes, .iov_count = 1, .length = size, .to = client->server
	};
	uint64_t start, deadline;
	struct usd_rx rx;
	int ret;

	memcpy(client->bytes, &probe, sizeof(probe));
	start = ping_now_ns();
	deadline = start + client->timeout_ns;
	do
		ret = usd_send(client->queue, &tx, 1);
	while (!ret && ping_now_ns() < deadline);
	if (ret < 0)
		return ret;
	while (ping_receive(client->queue, deadline, &rx)) {
		uint64_t now = ping_now_ns();

		if (usd_addr_equal(rx.from, client->server)) {
			if (rx.error)
				return -rx.error;
			if (is_reply(client, &rx, size))
				return (int64_t)(now - start);
		}
		if (now >= deadline)
			break;
	}
	return -ETIMEDOUT;
}

static int insist(struct client *client, uint32_t size, int tries)
{
	int64_t ret = -ETIMEDOUT;

	while (ret == -ETIMEDOUT && tries--)
		ret = exchange(client, size);
	return (int)MIN(ret, 0);
}

static bool make_contact(struct usd_device *device, struct client *client)
{
	int ret;

	while ((ret = usd_resolve(device, client->server.ipaddr_be, NULL)) == -EINPROGRESS)
		usleep(1000);
	if (!ret)
		ret = insist(client, sizeof(struct probe), CONTACT_TRIES);
	if (!ret)
		puts("Reachable:  yes");
	else if (ret == -ECONNREFUSED)
		printf("Reachable:  no, the port is closed; run \"usd_ping --server -d %s\" on that host\n",
		       cli_ip(client->server.ipaddr_be).text);
	else if (ret == -ETIMEDOUT)
		puts("Reachable:  no answer; check the server, and the firewalls for this UDP port");
	else
		printf("Reachable:  no (%s)\n", strerror(-ret));
	return !ret;
}

/* While small probes get lost too, silence at @size takes more tries to believe. */
static bool carries(struct client *client, uint32_t size)
{
	int tries = SIZE_TRIES;

	for (int tried = 0; tried < tries; tried++) {
		int64_t ret = exchange(client, size);

		if (ret != -ETIMEDOUT)
			return ret >= 0;
		for (int i = 0; i < SIZE_TRIES && tries == SIZE_TRIES; i++) {
			if (exchange(client, sizeof(struct probe)) < 0)
				tries = LOSSY_SIZE_TRIES;
		}
	}
	return false;
}

/* Returns whether the path carries all that this host believes it does. */
static bool measure_mtu(struct client *client)
{
	uint32_t works = sizeof(struct probe);
	uint32_t fails = usd_queue_info(client->queue)->max_payload + 1;
	int believed = usd_path_payload(client->queue, client->server);

	while (works + 1 < fails) {
		/* The kernel's belief is nearly always right, and ICMP errors may correct it. */
		bool try_belief = believed > (int)works && believed < (int)fails;
		uint32_t size = try_belief ? (uint32_t)believed : works + (fails - works) / 2;

		if (carries(client, size))
			works = size;
		else
			fails = size;
		believed = usd_path_payload(client->queue, client->server);
		if ((int)works >= believed)
			break;
	}
	client->largest = works;
	printf("Usable MTU: %u (%u bytes of payload)\n", works + USD_IP_UDP_HEADERS, works);
	if ((int)works >= believed)
		return true;
	printf("            This host sends up to %d, and larger packets vanish without an error.\n"
	       "            Give every interface and switch on the path the same MTU.\n",
	       believed + USD_IP_UDP_HEADERS);
	return false;
}

static int compare_times(const void *left, const void *right)
{
	int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

	return (a > b) - (a < b);
}

static void print_percentiles(int64_t *times, size_t count, unsigned int size)
{
	static const struct {
		const char *name;
		size_t per_mille;
	} ranks[] = { { "min", 0 },   { "p50", 500 },	{ "p90", 900 },
		      { "p99", 990 }, { "p99.9", 999 }, { "max", 1000 } };

	qsort(times, count, sizeof(*times), compare_times);
	printf("Round trip:");
	for (size_t i = 0; i < USD_COUNT(ranks); i++) {
		size_t rank = (count * ranks[i].per_mille + 999) / 1000;

		printf(" %s %.1f", ranks[i].name, (double)times[MAX(rank, 1) - 1] / 1000);
	}
	printf(" us, at %u bytes\n", size);
}

/* Returns whether every probe came back. */
static bool measure_loss(struct client *client, const struct ping_options *options)
{
	uint64_t deadline = ping_now_ns() + options->seconds * NS_PER_SECOND;
	int64_t *times = calloc(options->count, sizeof(*times));
	unsigned int sent = 0, answered = 0;
	int64_t time;

	if (!times)
		err(EXIT_TROUBLE, "cannot keep %u times", options->count);
	do {
		time = exchange(client, options->size);
		if (time >= 0)
			times[answered++] = time;
	} while (++sent < options->count && ping_now_ns() < deadline &&
		 (time >= 0 || time == -ETIMEDOUT));

	printf("Loss:       %u of %u round trips (%.2f%%)\n", sent - answered, sent,
	       100.0 * (sent - answered) / sent);
	if (time < 0 && time != -ETIMEDOUT)
		printf("            Stopped early: %s.\n", strerror((int)-time));
	else if (sent < options->count)
		printf("            Stopped at the limit of %u s.\n", options->seconds);
	if (answered)
		print_percentiles(times, answered, options->size);
	free(times);
	return answered == sent;
}

/* A VIC queue whose card fails carries on through its socket, which must not pass for success. */
static bool report_card(struct usd_queue *queue)
{
	struct usd_queue_stats stats;

	usd_queue_stats(queue, &stats);

	uint64_t all = stats.tx_datagrams + stats.rx_datagrams;
	uint64_t by_kernel = MIN(stats.tx_syscalls + stats.rx_via_kernel, all);

	printf("Card:       carried %" PRIu64 " of %" PRIu64 " datagrams\n", all - by_kernel, all);
	/* The kernel takes a few, to find the neighbour. */
	if (by_kernel <= CONTACT_TRIES + all / 10 && by_kernel < all)
		return true;
	puts("            The rest went through the kernel: the card stopped, or the server is on this host.");
	return false;
}

int ping_measure(struct usd_device *device, struct usd_queue *queue, struct usd_addr server,
		 const struct ping_options *options)
{
	const struct usd_queue_info *info = usd_queue_info(queue);
	struct client client = {
		.queue = queue,
		.server = server,
		.timeout_ns = options->timeout_ms * NS_PER_MS,
	};
	bool healthy;

	if (options->size > info->max_payload) {
		warnx("--size %u is above this device's %u bytes", options->size,
		      info->max_payload);
		return EXIT_USAGE;
	}
	for (size_t i = 0; i < sizeof(client.bytes); i++)
		client.bytes[i] = (char)(i % 251);
	printf("Path:       %s to %s:%u, with the %s driver\n", cli_ip(info->addr.ipaddr_be).text,
	       cli_ip(server.ipaddr_be).text, ntohs(server.port_be), usd_driver_name(info->driver));
	if (!make_contact(device, &client))
		return EXIT_TROUBLE;
	healthy = measure_mtu(&client);
	if (options->size > client.largest) {
		printf("Loss:       not measured, as --size %u is more than the path carries\n",
		       options->size);
		return EXIT_FINDINGS;
	}
	healthy &= measure_loss(&client, options);
	if (info->driver == USD_DRIVER_VIC)
		healthy &= report_card(queue);
	if (client.corrupted)
		printf("Corrupted:  %u replies\n", client.corrupted);
	return healthy && !client.corrupted ? EXIT_SUCCESS : EXIT_FINDINGS;
}
