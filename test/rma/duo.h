/* SPDX-License-Identifier: BSD-2-Clause */
/* An initiator and a target, whose endpoints are RDM or MSG as the run requires. */
#ifndef TEST_RMA_DUO_H
#define TEST_RMA_DUO_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "test/msg/side.h"

#define DUO_CAPS (FI_MSG | FI_RMA | FI_ATOMIC)
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct duo {
	struct node *initiator;
	struct node *target;
	struct fid_cntr *reads; /* these two at the initiator */
	struct fid_cntr *writes;
	struct fid_cntr *remote_reads; /* and these at the target */
	struct fid_cntr *remote_writes;
};

/* Registered memory of the target, between guard bytes. It starts as the pattern REGION_SEED. */
struct region {
	struct fid_mr *mr;
	char *bytes;
	size_t size;
	uint64_t addr; /* of its first byte, for peers */
	uint64_t key;
};

#define REGION_SEED 0xbeef

/* Run @tests on RDM over each link, and on MSG. Their teardown must be side_test()'s. */
int duo_run(const struct CMUnitTest *tests, size_t count, const char *pattern);

/* The options are those of both nodes. The target is address PEER. */
#define duo_open(...) duo_open_with((struct node_options){ __VA_ARGS__ })
struct duo duo_open_with(struct node_options options);

/* A new initiator, and a new endpoint for it in the domain of @duo's target. */
struct node *duo_add_initiator(const struct duo *duo);

void duo_close_target(const struct duo *duo);

struct region region_open(struct node *target, size_t size, uint64_t access);
void region_close(struct node *target, struct region region);
void assert_guards(struct region region);
void assert_untouched(struct region region);

/* Wait for the initiator's next completion, which must have @context and @flags. */
void await_done(const struct duo *duo, void *context, uint64_t flags);

#endif
