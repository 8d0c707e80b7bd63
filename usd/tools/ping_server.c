/* SPDX-License-Identifier: BSD-2-Clause */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "usd/tools/ping.h"

#define KIND_SIZE (sizeof(PROBE_REPLY) - 1)

static bool answer(struct usd_queue *queue, const struct usd_rx *rx)
{
	const struct iovec pieces[] = {
		{ PROBE_REPLY, KIND_SIZE },
		{ (char *)rx->data + KIND_SIZE, rx->length - KIND_SIZE },
	};
	const struct usd_tx tx = {
		.iov = pieces, .iov_count = 2, .length = rx->length, .to = rx->from
	};

	return usd_send(queue, &tx, 1) == 1;
}

int ping_serve(struct usd_queue *queue, const struct ping_options *options)
{
	uint64_t deadline = ping_now_ns() + options->seconds * NS_PER_SECOND;
	const struct usd_queue_info *info = usd_queue_info(queue);
	unsigned long long answered = 0;
	struct usd_rx rx;

	printf("Listening on %s:%u with the %s driver for %u s\n",
	       cli_ip(info->addr.ipaddr_be).text, ntohs(info->addr.port_be),
	       usd_driver_name(info->driver), options->seconds);
	fflush(stdout);
	while (ping_now_ns() < deadline && ping_receive(queue, deadline, &rx))
		if (rx.length >= sizeof(struct probe) && rx.length <= info->max_payload &&
		    rx.from.port_be && !memcmp(rx.data, PROBE_REQUEST, KIND_SIZE))
			answered += answer(queue, &rx);
	printf("Answered %llu probes\n", answered);
	return EXIT_SUCCESS;
}
