/* SPDX-License-Identifier: BSD-2-Clause */
/* The atomic types and the operation that libfabric 2 adds, whichever libfabric is here. */
#include <math.h>
#include <rdma/fi_domain.h>
#include <string.h>

#include "test/core/rig.h"
#include "usnic/proto/arithmetic.h"
#include "usnic/util/base.h"

/* As IEEE 754 and the Open Compute Project's 8-bit formats define them. */
static const struct format {
	unsigned int id;
	size_t size;
	uint16_t one, largest;
	int fraction_bits;
	double largest_value;
} formats[] = {
	{ 16, 2, 0x3c00, 0x7bff, 10, 65504 },
	{ 17, 2, 0x3f80, 0x7f7f, 7, 0x1.fep127 },
	{ 18, 1, 0x38, 0x7e, 3, 448 },
	{ 19, 1, 0x3c, 0x7b, 2, 57344 },
};

/* By magnitude, up to the first that is too large. */
static double values[0x8000];

static void list_values(const struct format *format)
{
	int per_binade = 1 << format->fraction_bits;
	double step = 1.0 / per_binade;

	for (int code = 2 * per_binade; code <= format->one; code += per_binade)
		step /= 2;
	for (int code = 1; code <= format->largest + 1; code++) {
		values[code] = values[code - 1] + step;
		if (code > per_binade && code % per_binade == 0)
			step *= 2;
	}
	assert_true(values[format->one] == 1);
	assert_true(values[format->largest] == format->largest_value);
}

static uint16_t sign_of(const struct format *format)
{
	return format->size == 1 ? 0x80 : 0x8000;
}

static double value_of(const struct format *format, uint16_t code)
{
	return code & sign_of(format) ? -values[code ^ sign_of(format)] : values[code];
}

static uint16_t nearest(const struct format *format, double exact)
{
	double size = fabs(exact);
	int low = 0, high = format->largest + 1;

	while (high - low > 1)
		*(values[(low + high) / 2] <= size ? &low : &high) = (low + high) / 2;

	double middle = (values[low] + values[high]) / 2;

	return (uint16_t)((size < middle || (size == middle && low % 2 == 0) ? low : high) |
			  (signbit(exact) ? sign_of(format) : 0));
}

static uint16_t apply(const struct format *format, unsigned int op, uint16_t x, uint16_t y,
		      uint16_t compare)
{
	arithmetic_apply(format->id, op, &x, &y, &compare, 1);
	return x;
}

static void check_pair(const struct format *format, uint16_t x, uint16_t y)
{
	double a = value_of(format, x), b = value_of(format, y);

	assert_int_equal(apply(format, FI_SUM, x, y, 0), nearest(format, a + b));
	assert_int_equal(apply(format, ARITHMETIC_DIFF, x, y, 0), nearest(format, a - b));
	assert_int_equal(apply(format, FI_PROD, x, y, 0), nearest(format, a * b));
	assert_int_equal(apply(format, FI_MIN, x, y, 0), b < a ? y : x);
	assert_int_equal(apply(format, FI_LAND, x, y, 0), a != 0 && b != 0 ? format->one : 0);
	assert_int_equal(apply(format, FI_CSWAP_GE, x, 1, y), b >= a ? 1 : x);
}

static void results_are_the_nearest_number(void **state)
{
	for (const struct format *format = formats; format < formats + ARRAY_SIZE(formats);
	     format++) {
		unsigned int sign = sign_of(format), stride = format->size == 1 ? 1 : 149;

		assert_int_equal(arithmetic_size(ATOMIC_FETCH, format->id, FI_SUM), format->size);
		assert_int_equal(arithmetic_size(ATOMIC_FETCH, format->id, FI_BOR), 0);
		list_values(format);
		for (unsigned int x = 0; x < 2 * sign; x += stride) {
			for (unsigned int y = x % stride; y < 2 * sign; y += stride + stride / 2) {
				if (x % sign <= format->largest && y % sign <= format->largest)
					check_pair(format, (uint16_t)x, (uint16_t)y);
			}
		}
	}
}

static void every_pattern_is_stored_as_it_is_and_nan_equals_nothing(void **state)
{
	for (const struct format *format = formats; format < formats + ARRAY_SIZE(formats);
	     format++) {
		uint16_t nan = sign_of(format) - 1;

		for (unsigned int y = 0; y < 2U * sign_of(format); y++)
			assert_int_equal(apply(format, FI_ATOMIC_WRITE, 0, (uint16_t)y, 0), y);
		assert_int_equal(apply(format, FI_CSWAP, nan, 0, nan), nan);
		assert_int_equal(apply(format, FI_SUM, nan, format->one, 0), nan);
	}
}

static void differences_wrap(void **state)
{
	int32_t numbers[] = { 5, INT32_MIN };

	arithmetic_apply(FI_INT32, ARITHMETIC_DIFF, numbers, (int32_t[]){ 7, 1 }, NULL, 2);
	assert_memory_equal(numbers, ((int32_t[]){ -2, INT32_MAX }), sizeof(numbers));
}

static void a_failed_comparison_stores_nothing(void **state)
{
	static const int64_t read_only = 7, operand = 9, compare = 8;

	arithmetic_apply(FI_INT64, FI_CSWAP, (void *)&read_only, &operand, &compare, 1);
	arithmetic_apply(FI_INT64, FI_MIN, (void *)&read_only, &operand, NULL, 1);
	arithmetic_apply(FI_DOUBLE, FI_CSWAP, (void *)&read_only, &operand, &compare, 1);
	assert_int_equal(*(const volatile int64_t *)&read_only, 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(results_are_the_nearest_number),
		cmocka_unit_test(every_pattern_is_stored_as_it_is_and_nan_equals_nothing),
		cmocka_unit_test(differences_wrap),
		cmocka_unit_test(a_failed_comparison_stores_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
