/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/proto/arithmetic.h"

#include <rdma/fi_domain.h>
#include <string.h>

#include "usnic/proto/minifloat.h"
#include "usnic/util/base.h"

#define OP(name) (1U << (name))
#define COMMON_OPS                                                                                 \
	(OP(FI_SUM) | OP(ARITHMETIC_DIFF) | OP(FI_PROD) | OP(FI_LOR) | OP(FI_LAND) | OP(FI_LXOR) | \
	 OP(FI_ATOMIC_READ) | OP(FI_ATOMIC_WRITE) | OP(FI_CSWAP) | OP(FI_CSWAP_NE))
#define ORDER_OPS                                                                        \
	(OP(FI_MIN) | OP(FI_MAX) | OP(FI_CSWAP_LE) | OP(FI_CSWAP_LT) | OP(FI_CSWAP_GE) | \
	 OP(FI_CSWAP_GT))
#define BIT_OPS (OP(FI_BOR) | OP(FI_BAND) | OP(FI_BXOR) | OP(FI_MSWAP))

/*
 * Each group of cases works on the element x, the operand y and the comparand c.
 * Integers wrap, so they are added and multiplied as WIDE, an unsigned type.
 */
#define COMMON_CASES(TYPE, WIDE)                     \
	case FI_SUM:                                 \
		return (TYPE)((WIDE)x + (WIDE)y);    \
	case ARITHMETIC_DIFF:                        \
		return (TYPE)((WIDE)x - (WIDE)y);    \
	case FI_PROD:                                \
		return (TYPE)((WIDE)x * (WIDE)y);    \
	case FI_LOR:                                 \
		return (TYPE)(x != 0 || y != 0);     \
	case FI_LAND:                                \
		return (TYPE)(x != 0 && y != 0);     \
	case FI_LXOR:                                \
		return (TYPE)((x != 0) != (y != 0)); \
	case FI_CSWAP:                               \
		return c == x ? y : x;               \
	case FI_CSWAP_NE:                            \
		return c != x ? y : x;

#define ORDER_CASES                    \
	case FI_MIN:                   \
		return y < x ? y : x;  \
	case FI_MAX:                   \
		return y > x ? y : x;  \
	case FI_CSWAP_LE:              \
		return c <= x ? y : x; \
	case FI_CSWAP_LT:              \
		return c < x ? y : x;  \
	case FI_CSWAP_GE:              \
		return c >= x ? y : x; \
	case FI_CSWAP_GT:              \
		return c > x ? y : x;

#define BIT_CASES(TYPE)               \
	case FI_BOR:                  \
		return (TYPE)(x | y); \
	case FI_BAND:                 \
		return (TYPE)(x & y); \
	case FI_BXOR:                 \
		return (TYPE)(x ^ y); \
	case FI_MSWAP:                \
		return (TYPE)((y & c) | (x & ~c));

/* A failed comparison must not undo what the owner stores meanwhile, as to release a lock. */
static inline void store_if_changed(void *target, const void *old, const void *result, size_t size)
{
	if (memcmp(old, result, size) != 0)
		memcpy(target, result, size);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): CASES is a list of case labels */
#define DEFINE_APPLY(name, TYPE, CASES)                                     \
	static TYPE combine_##name(unsigned int op, TYPE x, TYPE y, TYPE c) \
	{                                                                   \
		switch (op) {                                               \
			CASES                                               \
		default:                                                    \
			return y;                                           \
		}                                                           \
	}                                                                   \
	DEFINE_LOOP(name, TYPE)

#define DEFINE_MINIFLOAT(name, TYPE, ...)                                                         \
	static TYPE combine_##name(unsigned int op, TYPE x, TYPE y, TYPE c)                       \
	{                                                                                         \
		static const struct minifloat format = { __VA_ARGS__ };                           \
		double result =                                                                   \
			combine_double(op, minifloat_widen(&format, x),                           \
				       minifloat_widen(&format, y), minifloat_widen(&format, c)); \
                                                                                                  \
		return (TYPE)minifloat_narrow(&format, result);                                   \
	}                                                                                         \
	DEFINE_LOOP(name, TYPE)

#define DEFINE_LOOP(name, TYPE)                                                      \
	static void apply_##name(unsigned int op, char *target, const char *operand, \
				 const char *compare, size_t count)                  \
	{                                                                            \
		for (size_t at = 0; at < count * sizeof(TYPE); at += sizeof(TYPE)) { \
			TYPE x, y, c = 0, result;                                    \
                                                                                     \
			memcpy(&x, target + at, sizeof(x));                          \
			memcpy(&y, operand + at, sizeof(y));                         \
			if (compare)                                                 \
				memcpy(&c, compare + at, sizeof(c));                 \
			memcpy(&result, &x, sizeof(x)); /* padding included */       \
			result = combine_##name(op, x, y, c);                        \
			store_if_changed(target + at, &x, &result, sizeof(x));       \
		}                                                                    \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

#define DEFINE_INTEGER(name, TYPE, WIDE) \
	DEFINE_APPLY(name, TYPE, COMMON_CASES(TYPE, WIDE) ORDER_CASES BIT_CASES(TYPE))
#define DEFINE_REAL(name, TYPE) DEFINE_APPLY(name, TYPE, COMMON_CASES(TYPE, TYPE) ORDER_CASES)
#define DEFINE_COMPLEX(name, TYPE) DEFINE_APPLY(name, TYPE, COMMON_CASES(TYPE, TYPE))

DEFINE_INTEGER(int8, int8_t, uint32_t)
DEFINE_INTEGER(uint8, uint8_t, uint32_t)
DEFINE_INTEGER(int16, int16_t, uint32_t)
DEFINE_INTEGER(uint16, uint16_t, uint32_t)
DEFINE_INTEGER(int32, int32_t, uint32_t)
DEFINE_INTEGER(uint32, uint32_t, uint32_t)
DEFINE_INTEGER(int64, int64_t, uint64_t)
DEFINE_INTEGER(uint64, uint64_t, uint64_t)
DEFINE_INTEGER(int128, __int128_t, __uint128_t)
DEFINE_INTEGER(uint128, __uint128_t, __uint128_t)
DEFINE_REAL(float, float)
DEFINE_REAL(double, double)
DEFINE_REAL(long_double, long double)
DEFINE_COMPLEX(float_complex, float _Complex)
DEFINE_COMPLEX(double_complex, double _Complex)
DEFINE_COMPLEX(long_double_complex, long double _Complex)

DEFINE_MINIFLOAT(float16, uint16_t, 5, 10, true)
DEFINE_MINIFLOAT(bfloat16, uint16_t, 8, 7, true)
DEFINE_MINIFLOAT(float8_e4m3, uint8_t, 4, 3, false)
DEFINE_MINIFLOAT(float8_e5m2, uint8_t, 5, 2, true)

#define INTEGER_OPS (COMMON_OPS | ORDER_OPS | BIT_OPS)
#define REAL_OPS (COMMON_OPS | ORDER_OPS)

static const struct {
	size_t size;
	unsigned int ops;
	void (*apply)(unsigned int op, char *target, const char *operand, const char *compare,
		      size_t count);
} types[] = {
	[FI_INT8] = { 1, INTEGER_OPS, apply_int8 },
	[FI_UINT8] = { 1, INTEGER_OPS, apply_uint8 },
	[FI_INT16] = { 2, INTEGER_OPS, apply_int16 },
	[FI_UINT16] = { 2, INTEGER_OPS, apply_uint16 },
	[FI_INT32] = { 4, INTEGER_OPS, apply_int32 },
	[FI_UINT32] = { 4, INTEGER_OPS, apply_uint32 },
	[FI_INT64] = { 8, INTEGER_OPS, apply_int64 },
	[FI_UINT64] = { 8, INTEGER_OPS, apply_uint64 },
	[FI_INT128] = { 16, INTEGER_OPS, apply_int128 },
	[FI_UINT128] = { 16, INTEGER_OPS, apply_uint128 },
	[FI_FLOAT] = { sizeof(float), REAL_OPS, apply_float },
	[FI_DOUBLE] = { sizeof(double), REAL_OPS, apply_double },
	[FI_LONG_DOUBLE] = { sizeof(long double), REAL_OPS, apply_long_double },
	[FI_FLOAT_COMPLEX] = { 2 * sizeof(float), COMMON_OPS, apply_float_complex },
	[FI_DOUBLE_COMPLEX] = { 2 * sizeof(double), COMMON_OPS, apply_double_complex },
	[FI_LONG_DOUBLE_COMPLEX] = { 2 * sizeof(long double), COMMON_OPS,
				     apply_long_double_complex },
	[ARITHMETIC_FLOAT16] = { 2, REAL_OPS, apply_float16 },
	[ARITHMETIC_BFLOAT16] = { 2, REAL_OPS, apply_bfloat16 },
	[ARITHMETIC_FLOAT8_E4M3] = { 1, REAL_OPS, apply_float8_e4m3 },
	[ARITHMETIC_FLOAT8_E5M2] = { 1, REAL_OPS, apply_float8_e5m2 },
};

static bool compares(unsigned int op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

size_t arithmetic_size(enum atomic_form form, unsigned int datatype, unsigned int op)
{
	if (form > ATOMIC_COMPARE || datatype >= ARRAY_SIZE(types) || op > ARITHMETIC_DIFF ||
	    !(types[datatype].ops & OP(op)) || compares(op) != (form == ATOMIC_COMPARE) ||
	    (op == FI_ATOMIC_READ && form != ATOMIC_FETCH))
		return 0;
	return types[datatype].size;
}

void arithmetic_apply(unsigned int datatype, unsigned int op, void *target, const void *operand,
		      const void *compare, size_t count)
{
	if (op != FI_ATOMIC_READ)
		types[datatype].apply(op, target, operand, compares(op) ? compare : NULL, count);
}
