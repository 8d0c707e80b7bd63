/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/proto/minifloat.h"

#include <string.h>

#include "usnic/util/base.h"

#define DOUBLE_FRACTION_BITS 52
#define DOUBLE_BIAS 1023
#define DOUBLE_NOT_FINITE 0x7ff

static uint64_t ones(unsigned int count)
{
	return (1ULL << count) - 1;
}

static double make_double(int exponent, uint64_t fraction)
{
	uint64_t bits = (uint64_t)exponent << DOUBLE_FRACTION_BITS | fraction;
	double number;

	memcpy(&number, &bits, sizeof(number));
	return number;
}

static unsigned int magnitude_bits(const struct minifloat *format)
{
	return format->exponent_bits + format->fraction_bits;
}

static int bias(const struct minifloat *format)
{
	return (int)ones(format->exponent_bits - 1);
}

static uint64_t first_not_finite(const struct minifloat *format)
{
	return ones(magnitude_bits(format)) &
	       ~(format->has_infinity ? ones(format->fraction_bits) : 0);
}

double minifloat_widen(const struct minifloat *format, uint16_t bits)
{
	uint64_t magnitude = bits & ones(magnitude_bits(format));
	int exponent = (int)(magnitude >> format->fraction_bits);
	uint64_t fraction = (magnitude & ones(format->fraction_bits))
			    << (DOUBLE_FRACTION_BITS - format->fraction_bits);
	int rebias = DOUBLE_BIAS - bias(format);
	double number;

	if (magnitude >= first_not_finite(format))
		number = make_double(DOUBLE_NOT_FINITE, fraction);
	else if (exponent)
		number = make_double(exponent + rebias, fraction);
	else
		number = make_double(1 + rebias, fraction) - make_double(1 + rebias, 0);
	return bits == magnitude ? number : -number;
}

static uint64_t shift_to_even(uint64_t value, unsigned int shift)
{
	return shift > DOUBLE_FRACTION_BITS + 1 ?
		       0 :
		       (value + ones(shift - 1) + (value >> shift & 1)) >> shift;
}

uint16_t minifloat_narrow(const struct minifloat *format, double number)
{
	unsigned int shift = DOUBLE_FRACTION_BITS - format->fraction_bits;
	uint64_t bits, magnitude;

	memcpy(&bits, &number, sizeof(bits));

	uint64_t fraction = bits & ones(DOUBLE_FRACTION_BITS);
	int exponent = (int)(bits >> DOUBLE_FRACTION_BITS & DOUBLE_NOT_FINITE);

	if (exponent == DOUBLE_NOT_FINITE) {
		magnitude = first_not_finite(format) | MAX(fraction >> shift, fraction != 0);
	} else {
		/* The leading one, and any carry from rounding, add to the exponent. */
		int above_least = exponent - DOUBLE_BIAS + bias(format) - 1;

		magnitude = ((uint64_t)MAX(above_least, 0) << format->fraction_bits) +
			    shift_to_even(fraction | 1ULL << DOUBLE_FRACTION_BITS,
					  shift + (unsigned int)MAX(-above_least, 0));
		magnitude = MIN(magnitude, first_not_finite(format));
	}
	return (uint16_t)(bits >> 63 << magnitude_bits(format) | magnitude);
}
