/* SPDX-License-Identifier: BSD-2-Clause */
/* Cutting a struct usd_tx into its datagrams. */
#ifndef USD_GATHER_H
#define USD_GATHER_H

#include <string.h>
#include <usd.h>

static inline bool usd_tx_is_batch(const struct usd_tx *tx)
{
	return tx->segment_size && tx->length > tx->segment_size;
}

static inline uint32_t usd_tx_datagrams(const struct usd_tx *tx)
{
	return usd_tx_is_batch(tx) ? (tx->length - 1) / tx->segment_size + 1 : 1;
}

/* The length of its first datagram, which none of the others exceeds. */
static inline uint32_t usd_tx_largest(const struct usd_tx *tx)
{
	return usd_tx_is_batch(tx) ? tx->segment_size : tx->length;
}

/* A position in an entry's bytes. Start with { .iov = tx->iov }. */
struct usd_gather {
	const struct iovec *iov;
	size_t offset;
};

/* Step over the next contiguous bytes, at most @limit, and return them. May return none. */
static inline struct iovec usd_gather_next(struct usd_gather *gather, size_t limit)
{
	struct iovec piece = *gather->iov;

	if (gather->offset) {
		piece.iov_base = (char *)piece.iov_base + gather->offset;
		piece.iov_len -= gather->offset;
	}
	if (piece.iov_len > limit) {
		piece.iov_len = limit;
		gather->offset += limit;
	} else {
		gather->iov++;
		gather->offset = 0;
	}
	return piece;
}

/* Copy the next @length bytes, which the entry must still have. */
static inline void usd_gather_copy(struct usd_gather *gather, void *to, size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec piece = usd_gather_next(gather, length - done);

		if (piece.iov_len)
			memcpy((char *)to + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
}

#endif
