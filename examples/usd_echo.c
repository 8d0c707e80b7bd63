/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Send one datagram between two queues on the loopback device, and echo it back.
 *
 *	cc usd_echo.c $(pkg-config --cflags --libs libusd) -o usd_echo
 *	./usd_echo hello
 */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <usd.h>

static void print_warning(enum usd_log_level level, const char *line)
{
	if (level == USD_LOG_WARN)
		warnx("%s", line);
}

static void check(int ret, const char *what)
{
	if (ret < 0)
		errx(1, "cannot %s: %s", what, strerror(-ret));
}

static struct usd_device *open_loopback(void)
{
	struct usd_device_attrs *devices;
	struct usd_device *device = NULL;
	int count = usd_get_devices(&devices);

	check(count, "list the devices");
	for (int i = 0; i < count && !device; i++)
		if (devices[i].is_loopback)
			check(usd_open(&devices[i], USD_DRIVER_AUTO, &device), "open the device");
	usd_free_devices(devices);
	if (!device)
		errx(1, "the loopback interface has no address");
	return device;
}

static void send_to(struct usd_queue *queue, struct usd_addr to, const void *data, uint32_t length)
{
	const struct iovec piece = { (void *)data, length };
	const struct usd_tx tx = { .iov = &piece, .iov_count = 1, .length = length, .to = to };
	int taken = usd_send(queue, &tx, 1);

	check(taken, "send");
	if (!taken)
		errx(1, "the queue is full");
}

/* A program that wants the lowest latency calls usd_recv() in a loop and never sleeps. */
static struct usd_rx receive(struct usd_queue *queue)
{
	struct pollfd polled[USD_QUEUE_MAX_FDS];
	int fds[USD_QUEUE_MAX_FDS];
	int fd_count = usd_queue_fds(queue, fds), count;
	struct usd_rx rx;

	for (int i = 0; i < fd_count; i++)
		polled[i] = (struct pollfd){ .fd = fds[i], .events = POLLIN };
	while (!(count = usd_recv(queue, &rx, 1)))
		if (!usd_queue_arm(queue) && !poll(polled, (nfds_t)fd_count, 1000))
			errx(1, "nothing arrived within a second");
	check(count, "receive");
	return rx;
}

int main(int argc, char **argv)
{
	const char *text = argc > 1 ? argv[1] : "hello";
	const struct usd_queue_params any_port = { 0 };
	struct usd_queue *client, *server;
	struct usd_device *device;
	struct usd_rx rx;

	usd_set_log_handler(print_warning);
	device = open_loopback();
	check(usd_queue_open(device, &any_port, &client), "open a queue");
	check(usd_queue_open(device, &any_port, &server), "open a queue");

	send_to(client, usd_queue_info(server)->addr, text, (uint32_t)strlen(text));
	rx = receive(server);
	send_to(server, rx.from, rx.data, rx.length);
	rx = receive(client);
	printf("echo: %.*s\n", (int)rx.length, (const char *)rx.data);

	usd_queue_close(server);
	usd_queue_close(client);
	return usd_close(device) ? 1 : 0;
}
