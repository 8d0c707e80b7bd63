/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Message contents that the receiver can check. Every word depends on the message's number and on
 * its own offset. A timed message holds one such word in each KiB, and so in each packet, and one
 * at its end; a PAYLOAD_FULL message holds nothing else.
 */
#ifndef TEST_BENCH_PAYLOAD_H
#define TEST_BENCH_PAYLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Flags travel in the first byte, so that even a one-byte message can end a run. */
enum {
	PAYLOAD_FULL = 1,
	PAYLOAD_LAST = 2
};

/* @size is at least 1. */
void payload_write(uint8_t *buf, size_t size, uint64_t number, unsigned int flags);
bool payload_is_intact(const uint8_t *buf, size_t size, uint64_t number);

/* The message's flags. Ends the process unless the payload is intact. */
unsigned int payload_check(const uint8_t *buf, size_t size, uint64_t number);

#endif
