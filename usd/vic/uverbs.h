/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Commands to the usnic_verbs kernel module, Linux's or Cisco's. libibverbs cannot
 * open a usNIC. These calls log nothing, and may come from any thread.
 */
#ifndef USD_VIC_UVERBS_H
#define USD_VIC_UVERBS_H

#include <usd.h>

/* Bits of usd_vic_attrs.capabilities. Linux's module has none. */
#define VIC_CAP_MAP_PER_RESOURCE (1U << 1)
#define VIC_CAP_GROUP_INTERRUPTS (1U << 4)

struct vic_context {
	int fd;
	int event_fd;
	uint32_t capabilities;
	uint32_t pd;
};

/* Closing frees all that was made through it. */
int vic_context_open(struct vic_context *context, const char *node);
void vic_context_close(struct vic_context *context);

/* Fills the vendor, part and device ids. */
int vic_query_ids(const struct vic_context *context, struct usd_vic_attrs *attrs);

/* Returns 0 with a link and an address, else -ENETDOWN or the command's error. */
int vic_query_port(const struct vic_context *context);

/* The commands after these two need the PD. */
int vic_alloc_pd(struct vic_context *context);
int vic_dealloc_pd(const struct vic_context *context);

int vic_register(const struct vic_context *context, const void *start, size_t length,
		 uint32_t *handle);
int vic_deregister(const struct vic_context *context, uint32_t handle);

int vic_create_cq(const struct vic_context *context, uint32_t entries, uint32_t *handle);
int vic_destroy_cq(const struct vic_context *context, uint32_t handle);

struct vic_qp_request {
	uint64_t cookie; /* comes back in its events */
	int socket;	 /* bound to the port that it takes over */
	uint32_t send_cq;
	uint32_t recv_cq;
	uint32_t send_entries;
	uint32_t recv_entries;
};

#define VIC_RESOURCE_TYPES 37

struct vic_resource {
	int32_t type;
	uint64_t bus_address;
	uint64_t length;
};

/* What the kernel lends. Nothing in it has been checked against the BAR. */
struct vic_grant {
	uint32_t handle;
	uint32_t vf;
	uint64_t bar_address;
	uint32_t bar_length;
	uint32_t head_length; /* of the part with the resource table; 0: not told */
	uint32_t wq;
	uint32_t rq;
	uint32_t send_cq;
	uint32_t recv_cq;
	uint32_t resource_count; /* 0: map the whole BAR */
	struct vic_resource resources[VIC_RESOURCE_TYPES];
};

/* -EPROTO if the kernel's answer lacks a queue. */
int vic_create_qp(const struct vic_context *context, const struct vic_qp_request *wanted,
		  struct vic_grant *grant);

/* Takes a new QP through INIT and RTR to RTS. */
int vic_activate_qp(const struct vic_context *context, uint32_t handle);
int vic_destroy_qp(const struct vic_context *context, uint32_t handle);

/*
 * Take the next QP failure without blocking. Returns 0 and its cookie, -EAGAIN, or
 * -ENODEV once the card is gone. Events of the port are skipped: each that matters
 * also fails the QPs.
 */
int vic_next_failed_qp(const struct vic_context *context, uint64_t *cookie);

#endif
