/* SPDX-License-Identifier: BSD-2-Clause */
/* usd_ping: a client sends probes, and a server returns each at its own size. */
#ifndef USD_TOOLS_PING_H
#define USD_TOOLS_PING_H

#include "usd/tools/cli.h"

#define NS_PER_MS 1000000ULL
#define NS_PER_SECOND (1000 * NS_PER_MS)

/* A reply differs from a request, so two servers cannot keep each other talking. */
#define PROBE_REQUEST "usd?"
#define PROBE_REPLY "usd!"

struct probe {
	char kind[4];
	uint32_t sequence; /* only the client reads it */
};

struct ping_options {
	const char *device;
	const char *host; /* NULL: be the server */
	enum usd_driver driver;
	unsigned int port;
	unsigned int count;
	unsigned int size;
	unsigned int timeout_ms;
	unsigned int seconds;
};

uint64_t ping_now_ns(void);

/* Take one arrival; false if there is none by @deadline_ns. Exits if the device is gone. */
bool ping_receive(struct usd_queue *queue, uint64_t deadline_ns, struct usd_rx *rx);

/* Both return an exit status. */
int ping_serve(struct usd_queue *queue, const struct ping_options *options);
int ping_measure(struct usd_device *device, struct usd_queue *queue, struct usd_addr server,
		 const struct ping_options *options);

#endif
