/* SPDX-License-Identifier: BSD-2-Clause */
/* A message of more than 4 GiB, in buffers whose middle is one piece of memory over and over. */
#include <sys/mman.h>
#include <unistd.h>

#include "test/reliable/rdm/calls.h"

/* It does not divide 4 GiB, so an offset that wraps puts bytes in the wrong place. */
#define PIECE (3 * MIB)
#define PIECES 1368
#define SIZE (PIECE * PIECES)

/* The first and last pieces are private. */
static char *map_buffer(void)
{
	char *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("piece", MFD_CLOEXEC);

	assert_ptr_not_equal(buffer, MAP_FAILED);
	assert_ok(ftruncate(fd, PIECE));
	for (char *piece = buffer + PIECE; piece < buffer + SIZE - PIECE; piece += PIECE)
		assert_ptr_equal(mmap(piece, PIECE, PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0),
				 piece);
	close(fd);
	return buffer;
}

static void a_message_of_over_4_gib_arrives_whole(void **state)
{
	static const size_t distinct[] = { 0, PIECE, SIZE - PIECE };
	struct pair pair = pair_open();
	char *out = map_buffer(), *in = map_buffer();
	struct fi_cq_tagged_entry entry;

	for (size_t i = 0; i < ARRAY_SIZE(distinct); i++)
		pattern_fill(out + distinct[i], PIECE, i);
	post(fi_tsend(on(pair.a), out, SIZE - 1, NULL, PEER, 1, out));
	assert_int_equal(await_peek(pair.b, 1, 0, CONTEXT(0)).len, SIZE - 1);
	assert_ok(fi_trecv(on(pair.b), in, SIZE, NULL, PEER, 1, 0, in));
	for (uint64_t end = now_ms() + 5 * (uint64_t)PATIENCE_MS;
	     fi_cq_read(pair.b->rx, &entry, 1) != 1; nodes_poll())
		assert_true(now_ms() < end);
	assert_int_equal(entry.len, SIZE - 1);
	await_send(pair.a, out);
	for (size_t i = 0; i < ARRAY_SIZE(distinct); i++)
		assert_pattern(in + distinct[i], MIN(PIECE, SIZE - 1 - distinct[i]), i);
	assert_int_equal(in[SIZE - 1], 0);
	munmap(out, SIZE);
	munmap(in, SIZE);
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		fixture_test(a_message_of_over_4_gib_arrives_whole),
	};

	return fixture_main(tests, argv);
}
