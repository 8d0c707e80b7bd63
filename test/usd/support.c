/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/usd/support.h"

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "usd/driver.h"

static char last_warning[512];
static int warning_count;

void assert_in_time(uint64_t deadline_ms, const char *awaited)
{
	if (usd_coarse_ms() > deadline_ms)
		fail_msg("waited in vain for %s", awaited);
}

void need_test_hosts(char **argv)
{
	if (getenv("TESTNET_HOSTS"))
		return;
	execlp("testnet", "testnet", "--hosts", "3", "--", argv[0], (char *)NULL);
	err(1, "cannot run testnet");
}

void enter_host(int host)
{
	char path[32];
	int fd;

	snprintf(path, sizeof(path), "/run/netns/h%d", host);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	assert_return_code(setns(fd, CLONE_NEWNET), errno);
	close(fd);
}

void enter_empty_host(void)
{
	assert_return_code(unshare(CLONE_NEWNET), errno);
	run("ip link set lo up");
}

void run(const char *command)
{
	char *argv[] = { "sh", "-ec", (char *)command, NULL };
	int status = -1;
	pid_t child;

	assert_int_equal(posix_spawnp(&child, argv[0], NULL, NULL, argv, environ), 0);
	waitpid(child, &status, 0);
	if (status)
		fail_msg("failed: %s", command);
}

static void record(enum usd_log_level level, const char *line)
{
	if (level != USD_LOG_WARN)
		return;
	snprintf(last_warning, sizeof(last_warning), "%s", line);
	warning_count++;
}

int watch_warnings(void **state)
{
	warning_count = 0;
	usd_set_log_handler(record);
	return 0;
}

void assert_warned(const char *text)
{
	if (warning_count != 1 || !strstr(last_warning, text))
		fail_msg("wanted one warning with \"%s\"; got %d, the last being \"%s\"", text,
			 warning_count, last_warning);
	warning_count = 0;
}

void assert_no_warning(void)
{
	if (warning_count)
		fail_msg("unexpected warning: %s", last_warning);
}

uint32_t ip(const char *dotted)
{
	uint32_t address = 0;

	assert_int_equal(inet_pton(AF_INET, dotted, &address), 1);
	return address;
}

struct usd_device_attrs device_at(const char *dotted)
{
	struct usd_device_attrs *devices, found = { 0 };
	int count = usd_get_devices(&devices);

	assert_true(count >= 0);
	for (int i = 0; i < count; i++)
		if (devices[i].ipaddr_be == ip(dotted))
			found = devices[i];
	usd_free_devices(devices);
	if (!found.ipaddr_be)
		fail_msg("no device has the address %s", dotted);
	return found;
}

struct usd_queue *open_queue(const char *dotted, struct usd_queue_params params)
{
	struct usd_device_attrs attrs = device_at(dotted);
	struct usd_device *device;
	struct usd_queue *queue;

	assert_int_equal(usd_open(&attrs, USD_DRIVER_SOCK, &device), 0);
	assert_int_equal(usd_queue_open(device, &params, &queue), 0);
	return queue;
}

void close_queue(struct usd_queue *queue)
{
	struct usd_device *device = queue->device;

	usd_queue_close(queue);
	assert_int_equal(usd_close(device), 0);
}

struct usd_addr address_of(const struct usd_queue *queue)
{
	return usd_queue_info(queue)->addr;
}

struct usd_queue_stats stats_of(struct usd_queue *queue)
{
	struct usd_queue_stats stats;

	usd_queue_stats(queue, &stats);
	return stats;
}

int send_bytes(struct usd_queue *queue, struct usd_addr to, const void *bytes, size_t length)
{
	const struct iovec piece = { (void *)bytes, length };
	const struct usd_tx tx = { .iov = &piece, .iov_count = 1, .length = length, .to = to };

	return usd_send(queue, &tx, 1);
}

void send_number(struct usd_queue *queue, struct usd_addr to, uint32_t number)
{
	assert_int_equal(send_bytes(queue, to, &number, sizeof(number)), 1);
}

struct usd_rx receive(struct usd_queue *queue)
{
	struct usd_rx rx;
	int count;

	UNTIL((count = usd_recv(queue, &rx, 1)))
		sched_yield();
	assert_int_equal(count, 1);
	return rx;
}

uint32_t number_in(const struct usd_rx *rx)
{
	uint32_t number;

	assert_int_equal(rx->length, sizeof(number));
	memcpy(&number, rx->data, sizeof(number));
	return number;
}

uint32_t receive_number(struct usd_queue *queue)
{
	struct usd_rx rx = receive(queue);

	assert_int_equal(rx.error, 0);
	return number_in(&rx);
}

bool would_wake(struct usd_queue *queue)
{
	struct pollfd polled[USD_QUEUE_MAX_FDS];
	int fds[USD_QUEUE_MAX_FDS];
	int count = usd_queue_fds(queue, fds);

	for (int i = 0; i < count; i++)
		polled[i] = (struct pollfd){ .fd = fds[i], .events = POLLIN };
	return poll(polled, count, 0) > 0;
}

const uint8_t *pattern(void)
{
	static uint8_t bytes[USD_MAX_BATCH_BYTES + 1];

	if (!bytes[1])
		for (size_t i = 0; i < sizeof(bytes); i++)
			bytes[i] = (uint8_t)(i % 251 + i / 251);
	return bytes;
}
