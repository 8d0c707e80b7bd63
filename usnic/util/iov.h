/* SPDX-License-Identifier: BSD-2-Clause */
/* Copies to and from iovec arrays. Each stops at the array's end and returns the bytes done. */
#ifndef USNIC_UTIL_IOV_H
#define USNIC_UTIL_IOV_H

#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

#include "usnic/util/base.h"

/* Saturates, so that a limit check also catches overflow. */
static inline size_t iov_length(const struct iovec *iov, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++) {
		if (__builtin_add_overflow(length, iov[i].iov_len, &length))
			return SIZE_MAX;
	}
	return length;
}

static inline size_t iov_scatter(const struct iovec *iov, size_t count, size_t offset,
				 const void *from, size_t length)
{
	size_t done = 0;

	for (size_t i = 0; i < count && done < length; i++) {
		if (offset >= iov[i].iov_len) {
			offset -= iov[i].iov_len;
			continue;
		}
		size_t part = MIN(iov[i].iov_len - offset, length - done);

		memcpy((char *)iov[i].iov_base + offset, (const char *)from + done, part);
		done += part;
		offset = 0;
	}
	return done;
}

static inline size_t iov_gather(void *to, const struct iovec *iov, size_t count, size_t offset,
				size_t length)
{
	size_t done = 0;

	for (size_t i = 0; i < count && done < length; i++) {
		if (offset >= iov[i].iov_len) {
			offset -= iov[i].iov_len;
			continue;
		}
		size_t part = MIN(iov[i].iov_len - offset, length - done);

		memcpy((char *)to + done, (const char *)iov[i].iov_base + offset, part);
		done += part;
		offset = 0;
	}
	return done;
}

/* Describe @length bytes from @offset in @slice, which has room for @count. Returns its count. */
static inline size_t iov_slice(struct iovec *slice, const struct iovec *iov, size_t count,
			       size_t offset, size_t length)
{
	size_t used = 0;

	for (size_t i = 0; i < count && length; i++) {
		if (offset >= iov[i].iov_len) {
			offset -= iov[i].iov_len;
			continue;
		}
		size_t part = MIN(iov[i].iov_len - offset, length);

		slice[used++] = (struct iovec){ (char *)iov[i].iov_base + offset, part };
		length -= part;
		offset = 0;
	}
	return used;
}

#endif
