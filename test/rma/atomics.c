/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomics, against a reference that follows the pseudo-code of fi_atomic(3). */
#include "test/rma/duo.h"

#define MAX_BYTES 4096
#define ELEMENTS 81 /* every triple of three values, three times */

enum form {
	PLAIN,
	FETCH,
	COMPARE,
	FORMS
};
enum family {
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX
};

static const struct type {
	enum fi_datatype id;
	enum family family;
	size_t size;
} types[] = {
	{ FI_INT8, SIGNED, 1 },
	{ FI_UINT8, UNSIGNED, 1 },
	{ FI_INT16, SIGNED, 2 },
	{ FI_UINT16, UNSIGNED, 2 },
	{ FI_INT32, SIGNED, 4 },
	{ FI_UINT32, UNSIGNED, 4 },
	{ FI_INT64, SIGNED, 8 },
	{ FI_UINT64, UNSIGNED, 8 },
	{ FI_INT128, SIGNED, 16 },
	{ FI_UINT128, UNSIGNED, 16 },
	{ FI_FLOAT, REAL, sizeof(float) },
	{ FI_DOUBLE, REAL, sizeof(double) },
	{ FI_LONG_DOUBLE, REAL, sizeof(long double) },
	{ FI_FLOAT_COMPLEX, COMPLEX, 2 * sizeof(float) },
	{ FI_DOUBLE_COMPLEX, COMPLEX, 2 * sizeof(double) },
	{ FI_LONG_DOUBLE_COMPLEX, COMPLEX, 2 * sizeof(long double) },
};

/* Any element: an integer's bits, or a number's parts. The other fields are zero. */
struct value {
	__uint128_t bits;
	long double real;
	long double imaginary;
};

static long double load_real(const char *from, size_t size)
{
	union {
		float single;
		double twice;
		long double longest;
	} number;

	memcpy(&number, from, size);
	return size == sizeof(float)  ? number.single :
	       size == sizeof(double) ? number.twice :
					number.longest;
}

static void store_real(char *to, size_t size, long double number)
{
	if (size == sizeof(float))
		memcpy(to, &(float){ (float)number }, size);
	else if (size == sizeof(double))
		memcpy(to, &(double){ (double)number }, size);
	else
		memcpy(to, &number, size);
}

static struct value load(const struct type *type, const char *array, size_t index)
{
	const char *from = array + index * type->size;
	size_t half = type->size / 2;
	struct value value = { 0 };

	if (type->family == COMPLEX)
		return (struct value){ 0, load_real(from, half), load_real(from + half, half) };
	if (type->family == REAL)
		value.real = load_real(from, type->size);
	else
		memcpy(&value.bits, from, type->size);
	return value;
}

static void store(const struct type *type, char *array, size_t index, struct value value)
{
	char *to = array + index * type->size;

	if (type->family == COMPLEX) {
		store_real(to, type->size / 2, value.real);
		store_real(to + type->size / 2, type->size / 2, value.imaginary);
	} else if (type->family == REAL) {
		store_real(to, type->size, value.real);
	} else {
		memcpy(to, &value.bits, type->size);
	}
}

static bool equal(struct value a, struct value b)
{
	return a.bits == b.bits && a.real == b.real && a.imaginary == b.imaginary;
}

static bool less(const struct type *type, struct value a, struct value b)
{
	__uint128_t sign = type->family == SIGNED ? (__uint128_t)1 << (8 * type->size - 1) : 0;

	return (a.bits ^ sign) < (b.bits ^ sign) || a.real < b.real;
}

static struct value truth(bool holds)
{
	return (struct value){ holds, holds, 0 };
}

static struct value reference(const struct type *type, enum fi_op op, struct value addr,
			      struct value buf, struct value compare)
{
	bool a = !equal(addr, truth(false)), b = !equal(buf, truth(false));
	const struct value outcomes[] = {
		[FI_MIN] = less(type, buf, addr) ? buf : addr,
		[FI_MAX] = less(type, addr, buf) ? buf : addr,
		[FI_SUM] = { addr.bits + buf.bits, addr.real + buf.real,
			     addr.imaginary + buf.imaginary },
		[FI_PROD] = { addr.bits * buf.bits,
			      addr.real * buf.real - addr.imaginary * buf.imaginary,
			      addr.real * buf.imaginary + addr.imaginary * buf.real },
		[FI_LOR] = truth(a || b),
		[FI_LAND] = truth(a && b),
		[FI_BOR] = { .bits = addr.bits | buf.bits },
		[FI_BAND] = { .bits = addr.bits & buf.bits },
		[FI_LXOR] = truth((a && !b) || (!a && b)),
		[FI_BXOR] = { .bits = addr.bits ^ buf.bits },
		[FI_ATOMIC_READ] = addr,
		[FI_ATOMIC_WRITE] = buf,
		[FI_CSWAP] = equal(compare, addr) ? buf : addr,
		[FI_CSWAP_NE] = !equal(compare, addr) ? buf : addr,
		[FI_CSWAP_LE] = !less(type, addr, compare) ? buf : addr,
		[FI_CSWAP_LT] = less(type, compare, addr) ? buf : addr,
		[FI_CSWAP_GE] = !less(type, compare, addr) ? buf : addr,
		[FI_CSWAP_GT] = less(type, addr, compare) ? buf : addr,
		[FI_MSWAP] = { .bits = (buf.bits & compare.bits) | (addr.bits & ~compare.bits) },
	};

	return outcomes[op];
}

static bool is_allowed(const struct type *type, enum fi_op op, enum form form)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	bool ordered = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	if ((bitwise && type->family >= REAL) || (ordered && type->family == COMPLEX))
		return false;
	return op >= FI_CSWAP	    ? form == COMPARE :
	       op == FI_ATOMIC_READ ? form == FETCH :
				      form != COMPARE;
}

/* Zero, a positive and a negative value; others in each round. The numbers' products are exact. */
static struct value sample(size_t round, size_t which)
{
	struct value value = { 0 };

	if (!which)
		return value;
	pattern_fill(&value.bits, sizeof(value.bits), round * 3 + which);
	value.bits &= ~(__uint128_t)0 / 0xff * 0x7f;
	value.bits = which == 1 ? value.bits : ~value.bits;
	value.real = (which == 1 ? 1.25L : -2.5L) * (long double)round;
	value.imaginary = which == 1 ? 3 : 0.5L;
	if (round == 2)
		value.real = 7;
	return value;
}

static ssize_t call(struct fid_ep *ep, enum form form, const void *buf, const void *compare,
		    void *result, size_t count, uint64_t addr, uint64_t key, enum fi_datatype type,
		    enum fi_op op)
{
	if (form == PLAIN)
		return fi_atomic(ep, buf, count, NULL, PEER, addr, key, type, op, result);
	if (form == FETCH)
		return fi_fetch_atomic(ep, buf, count, NULL, result, NULL, PEER, addr, key, type,
				       op, result);
	return fi_compare_atomic(ep, buf, count, NULL, compare, NULL, result, NULL, PEER, addr, key,
				 type, op, result);
}

static void check_advertised(struct node *node, const struct type *type, enum fi_op op,
			     enum form form)
{
	static const uint64_t flags[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	int expected = is_allowed(type, op, form) ? 0 : -FI_EOPNOTSUPP;
	struct fi_atomic_attr attr;
	size_t count;

	assert_int_equal(form == PLAIN ? fi_atomicvalid(node->ep, type->id, op, &count) :
			 form == FETCH ? fi_fetch_atomicvalid(node->ep, type->id, op, &count) :
					 fi_compare_atomicvalid(node->ep, type->id, op, &count),
			 expected);
	assert_int_equal(fi_query_atomic(node->rig->domain, type->id, op, &attr, flags[form]),
			 expected);
	if (expected) {
		assert_int_equal(call(node->ep, form, NULL, NULL, NULL, 0, 0, 0, type->id, op),
				 expected);
		return;
	}
	assert_int_equal(count, MAX_BYTES / type->size);
	assert_int_equal(attr.count, count);
	assert_int_equal(attr.size, type->size);
}

/* One operation's own memory, so that all of a type can be under way at once. */
struct trial {
	char before[MAX_BYTES], buf[MAX_BYTES], compare[MAX_BYTES], result[MAX_BYTES];
};

#define TRIALS ((size_t)(FI_MSWAP + 1) * FORMS)

static void check_trial(const struct type *type, enum fi_op op, enum form form,
			const struct trial *trial, const char *after)
{
	char expected[2 * sizeof(long double)];

	for (size_t i = 0; i < ELEMENTS; i++) {
		store(type, expected, 0,
		      reference(type, op, load(type, trial->before, i), load(type, trial->buf, i),
				load(type, trial->compare, i)));
		if (!equal(load(type, after, i), load(type, expected, 0)))
			fail_msg("type %d, operation %d, form %d: element %zu", type->id, op, form,
				 i);
	}
	if (form != PLAIN)
		assert_memory_equal(trial->result, trial->before, ELEMENTS * type->size);
	assert_memory_equal(after + ELEMENTS * type->size, trial->before + ELEMENTS * type->size,
			    MAX_BYTES - ELEMENTS * type->size);
}

static void check_type(struct duo duo, const struct type *type, struct region region,
		       struct trial *trials)
{
	size_t posted = 0;

	for (size_t n = 0; n < TRIALS; n++) {
		struct trial *trial = &trials[n];
		/* No element is aligned. */
		size_t offset = 1 + n * MAX_BYTES;

		check_advertised(duo.initiator, type, n / FORMS, n % FORMS);
		if (!is_allowed(type, n / FORMS, n % FORMS))
			continue;
		pattern_fill(trial, sizeof(*trial), n);
		for (size_t i = 0; i < ELEMENTS; i++) {
			store(type, trial->before, i, sample(i / 27, i % 3));
			store(type, trial->buf, i, sample(i / 27, i / 3 % 3));
			store(type, trial->compare, i, sample(i / 27, i / 9 % 3));
		}
		memcpy(region.bytes + offset, trial->before, MAX_BYTES);
		post(call(on(duo.initiator), n % FORMS, trial->buf, trial->compare, trial->result,
			  ELEMENTS, offset, region.key, type->id, n / FORMS));
		posted++;
	}
	while (posted--) {
		struct fi_cq_tagged_entry entry =
			next_completion(duo.initiator, duo.initiator->tx, NULL);
		const struct trial *trial = container_of(entry.op_context, struct trial, result);
		size_t n = (size_t)(trial - trials);

		assert_int_equal(entry.flags,
				 FI_ATOMIC | (n % FORMS == PLAIN ? FI_WRITE : FI_READ));
		check_trial(type, n / FORMS, n % FORMS, trial, region.bytes + 1 + n * MAX_BYTES);
	}
}

static void every_type_and_operation_follows_the_manual(void **state)
{
	struct duo duo = duo_open();
	struct region region = region_open(duo.target, 1 + TRIALS * MAX_BYTES, REMOTE_ACCESS);
	struct trial *trials = scratch(TRIALS * sizeof(*trials));

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		check_type(duo, &types[i], region, trials);
	assert_guards(region);
}

static void vectors_pair_up_their_elements(void **state)
{
	struct duo duo = duo_open();
	struct region region = region_open(duo.target, 5 * sizeof(uint32_t), REMOTE_ACCESS);
	uint32_t buf[] = { 10, 11, 12, 13 }, compare[] = { 3, 0, 0, 1 }, result[5] = { 0 };
	const struct fi_ioc bufs[] = { { buf, 1 }, { buf + 1, 3 } };
	const struct fi_ioc compares[] = { { compare, 3 }, { compare + 3, 1 } };
	struct fi_ioc results[] = {
		{ result + 2, 2 }, { NULL, 0 }, { result, 2 }, { result + 4, 1 }
	};
	const struct fi_rma_ioc ranges[] = { { 12, 2, region.key }, { 0, 2, region.key } };
	const struct fi_msg_atomic msg = { bufs, NULL,	    2,	      PEER, ranges,
					   2,	 FI_UINT32, FI_CSWAP, buf,  9 };

	memcpy(region.bytes, (uint32_t[]){ 0, 1, 2, 3, 4 }, region.size);
	post(fi_compare_atomicmsg(on(duo.initiator), &msg, compares, NULL, 2, results, NULL, 4,
				  FI_REMOTE_CQ_DATA));
	await_done(&duo, buf, FI_ATOMIC | FI_READ);
	assert_memory_equal(region.bytes, ((uint32_t[]){ 12, 13, 2, 10, 4 }), region.size);
	assert_memory_equal(result, ((uint32_t[]){ 0, 1, 3, 4, 0 }), sizeof(result));
	assert_int_equal(await_receive(duo.target, NULL).data, 9);
}

static void atomics_apply_in_the_order_posted(void **state)
{
	enum {
		STEPS = 300
	};
	struct duo duo = duo_open();
	struct region region = region_open(duo.target, sizeof(uint64_t), REMOTE_ACCESS);
	uint64_t seen[STEPS][2], model = 0;

	memset(region.bytes, 0, region.size);
	for (uint64_t i = 0; i < STEPS; i++) {
		post(fi_inject_atomic(on(duo.initiator), &(uint64_t){ 3 }, 1, PEER, 0, region.key,
				      FI_UINT64, FI_PROD));
		post(fi_inject_atomic(on(duo.initiator), &i, 1, PEER, 0, region.key, FI_UINT64,
				      FI_SUM));
		post(call(on(duo.initiator), FETCH, NULL, NULL, &seen[i][0], 1, 0, region.key,
			  FI_UINT64, FI_ATOMIC_READ));
		post(fi_read(on(duo.initiator), &seen[i][1], 8, NULL, PEER, 0, region.key, NULL));
	}
	for (int i = 0; i < 2 * STEPS; i++)
		next_completion(duo.initiator, duo.initiator->tx, NULL);
	for (uint64_t i = 0; i < STEPS; i++) {
		model = model * 3 + i;
		assert_int_equal(seen[i][0], model);
		assert_int_equal(seen[i][1], model);
	}
}

/* Operands of several packets, so that those of two initiators arrive interleaved. */
static void every_ticket_is_drawn_once_across_endpoints(void **state)
{
	enum {
		DRAWERS = 3,
		EACH = 200,
		WORDS = MAX_BYTES / sizeof(uint32_t)
	};
	struct duo duo = duo_open();
	struct node *drawers[] = { duo.initiator, duo_add_initiator(&duo),
				   duo_add_initiator(&duo) };
	struct region region = region_open(duo.target, MAX_BYTES, REMOTE_ACCESS);
	uint32_t(*tickets)[WORDS] = scratch((size_t)DRAWERS * EACH * MAX_BYTES);
	bool drawn[DRAWERS * EACH] = { false };
	uint32_t ones[WORDS];

	memset(region.bytes, 0, region.size);
	for (size_t i = 0; i < WORDS; i++)
		ones[i] = 1;
	for (size_t i = 0; i < ARRAY_SIZE(drawn); i++)
		post(call(on(drawers[i % DRAWERS]), FETCH, ones, NULL, tickets[i], WORDS, 0,
			  region.key, FI_UINT32, FI_SUM));
	for (size_t i = 0; i < ARRAY_SIZE(drawn); i++) {
		struct node *node = drawers[i % DRAWERS];
		const uint32_t *ticket = next_completion(node, node->tx, NULL).op_context;

		assert_in_range(ticket[0], 0, ARRAY_SIZE(drawn) - 1);
		assert_false(drawn[ticket[0]]);
		drawn[ticket[0]] = true;
		assert_memory_equal(ticket, ticket + 1, MAX_BYTES - sizeof(*ticket));
	}
	assert_int_equal(load(&types[FI_UINT32], region.bytes, WORDS - 1).bits, ARRAY_SIZE(drawn));
}

static void refused_atomics_touch_nothing(void **state)
{
	struct duo duo = duo_open();
	struct region open = region_open(duo.target, 16, REMOTE_ACCESS);
	struct region readable = region_open(duo.target, 16, FI_REMOTE_READ);
	struct region writable = region_open(duo.target, 16, FI_REMOTE_WRITE);
	const struct {
		enum form form;
		enum fi_op op;
		uint64_t addr, key;
		int err;
	} cases[] = {
		{ PLAIN, FI_SUM, 0, open.key + 1, FI_EKEYREJECTED },
		{ COMPARE, FI_CSWAP_NE, 0, open.key + 1, FI_EKEYREJECTED },
		{ FETCH, FI_SUM, 1, open.key, FI_EACCES },
		{ PLAIN, FI_SUM, UINT64_MAX - 7, open.key, FI_EACCES },
		{ PLAIN, FI_SUM, 0, readable.key, FI_EACCES },
		{ FETCH, FI_SUM, 0, readable.key, FI_EACCES },
		{ FETCH, FI_SUM, 0, writable.key, FI_EACCES },
		{ FETCH, FI_ATOMIC_READ, 0, writable.key, FI_EACCES },
		{ COMPARE, FI_CSWAP_NE, 0, readable.key, FI_EACCES },
	};
	char *buf = scratch_pattern(MAX_BYTES + 1, 1), *result = scratch_pattern(16, 2);
	struct fid_ep *ep = on(duo.initiator);

	assert_int_equal(call(ep, PLAIN, buf, NULL, NULL, MAX_BYTES + 1, 0, 0, FI_INT8, FI_SUM),
			 -FI_EMSGSIZE);
	assert_int_equal(call(ep, PLAIN, buf, NULL, NULL, SIZE_MAX / 8 + 2, 0, 0, FI_INT64, FI_SUM),
			 -FI_EMSGSIZE);
	assert_int_equal(fi_inject_atomic(ep, buf, 1025, PEER, 0, 0, FI_INT8, FI_SUM),
			 -FI_EMSGSIZE);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		post(call(on(duo.initiator), cases[i].form, buf, buf, result, 2, cases[i].addr,
			  cases[i].key, FI_UINT64, cases[i].op));
		assert_ptr_equal(
			next_error(duo.initiator, duo.initiator->tx, cases[i].err).op_context,
			result);
	}
	assert_untouched(open);
	assert_untouched(readable);
	assert_untouched(writable);
	assert_pattern(result, 16, 2);
	post(call(on(duo.initiator), FETCH, NULL, NULL, result, 2, 0, readable.key, FI_UINT64,
		  FI_ATOMIC_READ));
	await_done(&duo, result, FI_ATOMIC | FI_READ);
	assert_pattern(result, 16, REGION_SEED);
}

static void libfabric_2_has_half_floats_and_differences(void **state)
{
	const enum fi_datatype float16 = FI_UINT128 + 1;
	const enum fi_op diff = FI_MSWAP + 1;
	const uint16_t one = 0x3c00, two = 0x4000, three = 0x4200;
	struct duo duo = duo_open(.version = fi_version());
	struct region region = region_open(duo.target, sizeof(one), REMOTE_ACCESS);
	size_t count;

	if (fi_version() < FI_VERSION(2, 0)) {
		assert_int_equal(fi_atomicvalid(duo.initiator->ep, float16, FI_SUM, &count),
				 -FI_EOPNOTSUPP);
		assert_int_equal(fi_atomicvalid(duo.initiator->ep, FI_INT8, diff, &count),
				 -FI_EOPNOTSUPP);
		return;
	}
	memcpy(region.bytes, &three, sizeof(three));
	post(call(on(duo.initiator), PLAIN, &one, NULL, NULL, 1, 0, region.key, float16, diff));
	await_done(&duo, NULL, FI_ATOMIC | FI_WRITE);
	assert_memory_equal(region.bytes, &two, sizeof(two));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		side_test(every_type_and_operation_follows_the_manual),
		side_test(vectors_pair_up_their_elements),
		side_test(atomics_apply_in_the_order_posted),
		side_test(every_ticket_is_drawn_once_across_endpoints),
		side_test(refused_atomics_touch_nothing),
		side_test(libfabric_2_has_half_floats_and_differences),
	};

	return duo_run(tests, ARRAY_SIZE(tests), argv[1]);
}
