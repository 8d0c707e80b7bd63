/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared by libusd's tests. These calls fail the running test rather than return an error. */
#ifndef TEST_USD_SUPPORT_H
#define TEST_USD_SUPPORT_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "usd/base.h"

#define PATIENCE_MS 5000

/* Repeats the statement that follows until @condition holds, for a limited time. */
#define UNTIL(condition)                                                         \
	for (uint64_t deadline_ms = usd_coarse_ms() + PATIENCE_MS; !(condition); \
	     assert_in_time(deadline_ms, #condition))

void assert_in_time(uint64_t deadline_ms, const char *awaited);

/* Start this program again beside test hosts 1 to 3, unless it already is. */
void need_test_hosts(char **argv);
void enter_host(int host);

/* Move to a new network namespace that has nothing but lo. */
void enter_empty_host(void);

/* Run a shell command in the present network namespace. */
void run(const char *command);

/* A set-up function: forget the warnings so far, and record those to come. */
int watch_warnings(void **state);

/* There has been exactly one since the last look, and it contains @text. */
void assert_warned(const char *text);
void assert_no_warning(void);

uint32_t ip(const char *dotted);
struct usd_device_attrs device_at(const char *dotted);

/* A sock queue on a device of its own. */
struct usd_queue *open_queue(const char *dotted, struct usd_queue_params params);
void close_queue(struct usd_queue *queue);

struct usd_addr address_of(const struct usd_queue *queue);
struct usd_queue_stats stats_of(struct usd_queue *queue);

/* What usd_send() returns for one datagram. */
int send_bytes(struct usd_queue *queue, struct usd_addr to, const void *bytes, size_t length);
void send_number(struct usd_queue *queue, struct usd_addr to, uint32_t number);

struct usd_rx receive(struct usd_queue *queue);
uint32_t number_in(const struct usd_rx *rx);
uint32_t receive_number(struct usd_queue *queue);

/* Whether a descriptor of the queue would wake a sleeper now. */
bool would_wake(struct usd_queue *queue);

/* USD_MAX_BATCH_BYTES + 1 bytes that do not repeat at any power of two. */
const uint8_t *pattern(void);

#endif
