/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The least driver that can test the model: one QP on host 1 under the mainline module, with
 * every part exposed. It states the device's offsets afresh, so it checks the model's.
 */
#ifndef MODEL_TOY_H
#define MODEL_TOY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TOY_PORT 4000
#define TOY_QUEUE_ENTRIES 64
#define TOY_CQ_ENTRIES 128
#define TOY_HEADERS 42

/* Registers, as indices of 32-bit words. */
enum {
	ADDRESS = 0,
	ENTRIES = 2,
	POSTED = 4,
	CQ = 6,
	ENABLE = 8,
	RUNNING = 10,
	FETCH = 12
};
enum {
	RQ_STATUS = 18,
	WQ_STATUS = 20
};
enum {
	STATE_RESET,
	STATE_INIT,
	STATE_RTR,
	STATE_RTS,
	STATE_ERR = 6
};
/* Of a send descriptor, and in the length of a receive descriptor. */
enum {
	EOP = 0x1000,
	SIGNALLED = 0x2000,
	CONTINUES = 0x4000
};

struct toy_descriptor {
	uint64_t address;
	uint16_t length, argument, flags, tag;
};

struct toy_completion {
	uint16_t index, queue;
	uint32_t hash;
	uint16_t bytes, tag, checksum;
	uint8_t flags, type;
};

struct toy_memory {
	struct toy_descriptor wq[TOY_QUEUE_ENTRIES], rq[TOY_QUEUE_ENTRIES];
	volatile struct toy_completion send_cq[TOY_CQ_ENTRIES], receive_cq[TOY_CQ_ENTRIES];
	uint8_t out[2048], in[2048];
};

struct toy {
	int node, events, socket;
	uint32_t pd, mr, cqs[2], qp; /* handles */
	struct toy_memory *memory;
	uint8_t *bar;
	uint32_t bar_length, send_cq_index, receive_cq_index;
	volatile uint32_t *wq, *rq, *send_cq, *receive_cq;
	unsigned int sends_seen, receives_seen; /* the CQs never wrap */
};

/* These exit on failure. */
void toy_open(struct toy *toy, uint16_t port);	/* all but the QP */
void toy_set_up(struct toy *toy);		/* the rings of a new QP */
void toy_activate(struct toy *toy);		/* to RTS, then waits for the queues to run */
void toy_start(struct toy *toy, uint16_t port); /* all three, and the QP between */
void toy_destroy_qp(struct toy *toy);
void toy_close(struct toy *toy);

/* These return 0 or a negative errno. */
int toy_command(struct toy *toy, uint32_t number, const void *request, size_t length,
		void *response, size_t room);
int toy_register(struct toy *toy, void *start, size_t length, uint32_t *handle);
int toy_deregister(struct toy *toy, uint32_t handle);
int toy_create_qp(struct toy *toy); /* -EBADMSG for a bad magic, -ERANGE for a bad table */
int toy_modify(struct toy *toy, int state);

/* Builds a frame from and to TOY_PORT on this host in memory->out, and returns its length. */
uint16_t toy_frame(struct toy *toy, uint16_t payload);
void toy_send(struct toy *toy, const void *buffer, uint16_t length, uint16_t flags);
void toy_receive(struct toy *toy, void *buffer, uint16_t length);

/* These wait, and exit if it takes 10 seconds. */
struct toy_completion toy_next_send(struct toy *toy);
struct toy_completion toy_next_receive(struct toy *toy);
void toy_await(const volatile uint32_t *reg, bool set);

#endif
