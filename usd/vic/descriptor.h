/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The 16-byte entries of a VIC's rings, each as two words. The driver runs only on
 * little-endian hosts, which is the card's byte order too.
 */
#ifndef USD_VIC_DESCRIPTOR_H
#define USD_VIC_DESCRIPTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VIC_MAX_BUFFER 0x3fffU /* bytes that one descriptor can name */
#define VIC_MAX_RING 4096U     /* entries of a send or receive ring */
#define VIC_MIN_RING 64U
#define VIC_MIN_FRAME 60U /* shorter ones are padded */

/* A registered page has the same address for the card as for the process. */
struct vic_descriptor {
	uint64_t address;
	uint64_t control; /* the length, and the fields below */
};

#define VIC_SEND_LOOPBACK (1ULL << 17)
#define VIC_SEND_ARGUMENT(value) ((uint64_t)(value) << 18)
#define VIC_SEND_HEADER_LENGTH(bytes) ((uint64_t)(bytes) << 32)
#define VIC_SEND_MODE(mode) ((uint64_t)(mode) << 42)
#define VIC_SEND_END (1ULL << 44)    /* of its frame */
#define VIC_SEND_REPORT (1ULL << 45) /* write a completion */
#define VIC_SEND_FCOE (1ULL << 46)
#define VIC_SEND_INSERT_TAG (1ULL << 47)
#define VIC_SEND_TAG(tag) ((uint64_t)(tag) << 48)
/* The card fills in the IP and UDP checksums. No source explains bit 2; libfabric sets it. */
#define VIC_SEND_CHECKSUMS (VIC_SEND_MODE(0) | VIC_SEND_ARGUMENT(7))

#define VIC_RECV_CONTINUES (1ULL << 14) /* takes what the buffer before it could not */

/* @length is at most VIC_MAX_BUFFER. */
static inline struct vic_descriptor vic_describe(const void *buffer, size_t length, uint64_t fields)
{
	return (struct vic_descriptor){ (uintptr_t)buffer, length + fields };
}

/* A send ring's posted index, with a hint that lets the card prefetch a short frame. */
static inline uint64_t vic_hinted_doorbell(struct vic_descriptor frame, uint32_t index)
{
	const uint64_t line = 32, max_lines = 31;
	uint64_t end = frame.address % line + (frame.control & VIC_MAX_BUFFER);
	uint64_t lines = (end + line - 1) / line;

	return frame.address / line << 21 | (lines > max_lines ? 0 : lines) << 16 | index;
}

struct vic_completion {
	uint64_t origin;
	uint64_t status;
};

/* In origin */
#define VIC_DONE_INDEX 0xfffU
#define VIC_DONE_END (1U << 14) /* of a received frame */
#define VIC_DONE_QUEUE_SHIFT 16
#define VIC_MAX_QUEUE_INDEX 0x3ffU
#define VIC_DONE_QUEUE (VIC_MAX_QUEUE_INDEX << VIC_DONE_QUEUE_SHIFT)
#define VIC_DONE_NAME (VIC_DONE_QUEUE | VIC_DONE_INDEX) /* of a descriptor */

/* In status; all but the type and the colour are for receives */
#define VIC_DONE_PACKET_ERROR (1ULL << 14)
#define VIC_DONE_UDP_SUM_GOOD (1ULL << 48)
#define VIC_DONE_UDP (1ULL << 49)
#define VIC_DONE_IP_SUM_GOOD (1ULL << 51)
#define VIC_DONE_IPV4 (1ULL << 53)
#define VIC_DONE_FRAGMENT (1ULL << 54)
#define VIC_DONE_FCS_GOOD (1ULL << 55)
#define VIC_DONE_TYPE_SHIFT 56
#define VIC_COLOUR_BYTE 15 /* which the card writes last */
#define VIC_COLOUR 0x80

enum vic_completion_type {
	VIC_TYPE_SEND = 0,
	VIC_TYPE_RECV = 3,
	VIC_TYPE_FILTERED_RECV = 7,
};

static inline uint32_t vic_done_index(struct vic_completion done)
{
	return done.origin & VIC_DONE_INDEX;
}

static inline uint32_t vic_done_type(struct vic_completion done)
{
	return done.status >> VIC_DONE_TYPE_SHIFT & 0xf;
}

static inline bool vic_done_is_recv(struct vic_completion done)
{
	return (vic_done_type(done) & ~(VIC_TYPE_RECV ^ VIC_TYPE_FILTERED_RECV)) == VIC_TYPE_RECV;
}

/* Written to this entry's buffer. */
static inline uint32_t vic_done_bytes(struct vic_completion done)
{
	return done.status & VIC_MAX_BUFFER;
}

/* A receive of either type, in which the card vouches for a whole UDP datagram and all its
 * checksums. */
static inline bool vic_done_is_verified(struct vic_completion done)
{
	const uint64_t good = VIC_DONE_UDP_SUM_GOOD | VIC_DONE_UDP | VIC_DONE_IP_SUM_GOOD |
			      VIC_DONE_IPV4 | VIC_DONE_FCS_GOOD |
			      (uint64_t)VIC_TYPE_RECV << VIC_DONE_TYPE_SHIFT;
	const uint64_t bad =
		VIC_DONE_FRAGMENT | VIC_DONE_PACKET_ERROR | 8ULL << VIC_DONE_TYPE_SHIFT;

	return (done.status & (good | bad)) == good;
}

/* The frame filled its buffers and went on. */
static inline bool vic_done_is_truncated(struct vic_completion done)
{
	return !(done.status & VIC_DONE_FCS_GOOD) && !vic_done_bytes(done);
}

#endif
