/* SPDX-License-Identifier: BSD-2-Clause */
/* The benchmark's figures count only if its check notices what a transport can do wrong. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "test/bench/payload.h"

#define SIZE 10001
#define PACKET 1400

static uint8_t message[SIZE];

static void flags_survive_at_every_small_size(void **state)
{
	for (size_t size = 1; size <= 2100; size++) {
		for (unsigned int flags = 0; flags <= (PAYLOAD_FULL | PAYLOAD_LAST); flags++) {
			payload_write(message, size, size, flags);
			assert_int_equal(payload_check(message, size, size), flags);
		}
	}
}

static void a_full_payload_shows_any_changed_byte(void **state)
{
	payload_write(message, SIZE, 7, PAYLOAD_FULL);
	for (size_t i = 0; i < SIZE; i++) {
		message[i] ^= 0x10;
		assert_false(payload_is_intact(message, SIZE, 7));
		message[i] ^= 0x10;
	}
}

static void a_timed_payload_shows_a_stale_packet_anywhere(void **state)
{
	static uint8_t previous[SIZE];

	payload_write(previous, SIZE, 6, 0);
	for (size_t offset = 0; offset + PACKET <= SIZE; offset++) {
		payload_write(message, SIZE, 7, 0);
		memcpy(message + offset, previous + offset, PACKET);
		assert_false(payload_is_intact(message, SIZE, 7));
	}
}

static void a_repeated_message_is_not_the_next_one(void **state)
{
	for (uint64_t number = 0; number < 1000; number++) {
		payload_write(message, 8, number, 0);
		assert_false(payload_is_intact(message, 8, number + 1));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(flags_survive_at_every_small_size),
		cmocka_unit_test(a_full_payload_shows_any_changed_byte),
		cmocka_unit_test(a_timed_payload_shows_a_stale_packet_anywhere),
		cmocka_unit_test(a_repeated_message_is_not_the_next_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
