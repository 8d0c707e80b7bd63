/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Floating-point formats of 8 and 16 bits, which C lacks. A double has over twice
 * their precision, so a sum or product made there and narrowed is rounded correctly.
 */
#ifndef USNIC_PROTO_MINIFLOAT_H
#define USNIC_PROTO_MINIFLOAT_H

#include <stdbool.h>
#include <stdint.h>

struct minifloat {
	unsigned int exponent_bits;
	unsigned int fraction_bits;
	bool has_infinity; /* if not, the one magnitude that is no number has every bit set */
};

double minifloat_widen(const struct minifloat *format, uint16_t bits);

/* Rounds to the nearest, ties to even. What is too large becomes infinity, or else NaN. */
uint16_t minifloat_narrow(const struct minifloat *format, double number);

#endif
