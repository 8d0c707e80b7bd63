/* SPDX-License-Identifier: BSD-2-Clause */
/* What atomic operations compute. Pure functions; memory may be unaligned. */
#ifndef USNIC_PROTO_ARITHMETIC_H
#define USNIC_PROTO_ARITHMETIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* libfabric 2's FI_DIFF, FI_FLOAT16 and so on, which older headers lack. */
#define ARITHMETIC_DIFF 19
#define ARITHMETIC_FLOAT16 16
#define ARITHMETIC_BFLOAT16 17
#define ARITHMETIC_FLOAT8_E4M3 18
#define ARITHMETIC_FLOAT8_E5M2 19

enum atomic_form {
	ATOMIC_PLAIN,
	ATOMIC_FETCH,
	ATOMIC_COMPARE,
};

/* The size of an element, or 0 if @op on @datatype in @form is not supported. Takes any values. */
size_t arithmetic_size(enum atomic_form form, unsigned int datatype, unsigned int op);

/*
 * Apply a supported operation to @count elements at @target. @operand and
 * @compare are read only by the operations that have them.
 */
void arithmetic_apply(unsigned int datatype, unsigned int op, void *target, const void *operand,
		      const void *compare, size_t count);

/* How many times the target's size the payload of a request is: operands, then comparands. */
static inline size_t arithmetic_inputs(enum atomic_form form, bool only_reads)
{
	return only_reads ? 0 : form == ATOMIC_COMPARE ? 2 : 1;
}

/* An ATOMIC frame's operation word. */
static inline uint64_t arithmetic_word(enum atomic_form form, unsigned int datatype,
				       unsigned int op)
{
	return form | datatype << 8 | op << 16;
}

#endif
