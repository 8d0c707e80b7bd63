/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/model/toy.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdma/ib_user_verbs.h>

#include "test/model/hosts.h"

#define PAUSE 100 /* microseconds */
#define MAX_PAUSES 100000
#define ASK(toy, name, request, response)                                                    \
	toy_command(toy, IB_USER_VERBS_CMD_##name, &(request), sizeof(request), &(response), \
		    sizeof(response))
#define TELL(toy, name, request) \
	toy_command(toy, IB_USER_VERBS_CMD_##name, &(request), sizeof(request), NULL, 0)

static void need(int result, const char *what)
{
	if (result < 0)
		errx(1, "%s: %s", what, strerror(-result));
}

int toy_command(struct toy *toy, uint32_t number, const void *request, size_t length,
		void *response, size_t room)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		uint64_t body[16];
	} message = { .header = { number, (sizeof(message.header) + length) / 4, room / 4 } };

	memcpy(message.body, request, length);
	if (response)
		message.body[0] = (uintptr_t)response;
	return write(toy->node, &message, sizeof(message.header) + length) < 0 ? -errno : 0;
}

int toy_register(struct toy *toy, void *start, size_t length, uint32_t *handle)
{
	struct ib_uverbs_reg_mr request = {
		.start = (uintptr_t)start,
		.length = length,
		.hca_va = (uintptr_t)start,
		.pd_handle = toy->pd,
		.access_flags = 1,
	};
	struct ib_uverbs_reg_mr_resp response = { 0 };
	int ret = ASK(toy, REG_MR, request, response);

	*handle = response.mr_handle;
	return ret;
}

int toy_deregister(struct toy *toy, uint32_t handle)
{
	return TELL(toy, DEREG_MR, handle);
}

void toy_open(struct toy *toy, uint16_t port)
{
	struct ib_uverbs_create_cq cq = { .cqe = TOY_CQ_ENTRIES, .comp_channel = -1 };
	uint32_t response[2] = { 0 };
	uint64_t plain = 0;
	glob_t nodes;

	if (glob("/dev/infiniband/uverbs*", 0, NULL, &nodes))
		errx(1, "there is no node");
	*toy = (struct toy){
		.node = open(nodes.gl_pathv[0], O_RDWR),
		.socket = open_bound(1, port),
		.memory = mmap(NULL, sizeof(*toy->memory), PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	};
	globfree(&nodes);
	need(ASK(toy, GET_CONTEXT, plain, response), "GET_CONTEXT");
	toy->events = response[0];
	need(ASK(toy, ALLOC_PD, plain, toy->pd), "ALLOC_PD");
	need(toy_register(toy, toy->memory, sizeof(*toy->memory), &toy->mr), "REG_MR");
	for (int i = 0; i < 2; i++) {
		need(ASK(toy, CREATE_CQ, cq, response), "CREATE_CQ");
		toy->cqs[i] = response[0];
	}
}

static int find_block(struct toy *toy, uint8_t type, uint32_t index, volatile uint32_t **block)
{
	const uint32_t *words = (uint32_t *)toy->bar, *end = words + toy->bar_length / 4;

	if (words[0] != 0x766e6963)
		return -EBADMSG;
	for (const uint32_t *entry = words + 2; entry + 3 <= end && (uint8_t)*entry; entry += 3) {
		if ((uint16_t)*entry != type)
			continue;
		*block = (uint32_t *)(toy->bar + entry[1] + 128 * index);
		return entry[1] + 128 * entry[2] <= toy->bar_length ? 0 : -ERANGE;
	}
	return -ERANGE;
}

int toy_create_qp(struct toy *toy)
{
	struct ib_uverbs_create_qp core = {
		.user_handle = (uintptr_t)toy,
		.pd_handle = toy->pd,
		.send_cq_handle = toy->cqs[0],
		.recv_cq_handle = toy->cqs[1],
		.qp_type = 4,
	};
	uint32_t request[16] = { [14] = 2, [15] = toy->socket }, response[58] = { 0 };
	const uint32_t *private = response + 8;
	int ret;

	memcpy(request, &core, sizeof(core));
	ret = ASK(toy, CREATE_QP, request, response);
	if (ret)
		return ret;
	toy->qp = response[0];
	toy->bar_length = private[4];
	toy->receive_cq_index = private[24];
	toy->send_cq_index = private[25];
	toy->bar = mmap(NULL, toy->bar_length, PROT_READ | PROT_WRITE, MAP_SHARED, toy->node,
			(off_t) private[0] * getpagesize());
	if (toy->bar == MAP_FAILED)
		return -errno;
	ret = find_block(toy, 1, private[8], &toy -> wq);
	if (!ret)
		ret = find_block(toy, 2, private[16], &toy -> rq);
	if (!ret)
		ret = find_block(toy, 3, toy->receive_cq_index, &toy->receive_cq);
	return ret ? ret : find_block(toy, 3, toy->send_cq_index, &toy->send_cq);
}

static void set_ring(volatile uint32_t *regs, const volatile void *ring, uint32_t entries)
{
	for (int i = 0; i < 24; i++)
		regs[i] = 0;
	regs[ADDRESS] = (uintptr_t)ring;
	regs[ADDRESS + 1] = (uint64_t)(uintptr_t)ring >> 32;
	regs[ENTRIES] = entries;
}

static void set_cq(volatile uint32_t *regs, const volatile void *ring)
{
	set_ring(regs, ring, TOY_CQ_ENTRIES);
	regs[0x18 / 4] = regs[0x30 / 4] = regs[0x40 / 4] = 1; /* colour on, colour, entries on */
}

static void set_queue(volatile uint32_t *regs, const void *ring, uint32_t cq)
{
	regs[ENABLE] = 0;
	toy_await(&regs[RUNNING], false);
	set_ring(regs, ring, TOY_QUEUE_ENTRIES);
	regs[CQ] = cq;
}

void toy_set_up(struct toy *toy)
{
	memset(toy->memory, 0, sizeof(*toy->memory));
	toy->sends_seen = toy->receives_seen = 0;
	set_cq(toy->send_cq, toy->memory->send_cq);
	set_cq(toy->receive_cq, toy->memory->receive_cq);
	set_queue(toy->wq, toy->memory->wq, toy->send_cq_index);
	set_queue(toy->rq, toy->memory->rq, toy->receive_cq_index);
}

int toy_modify(struct toy *toy, int state)
{
	struct ib_uverbs_modify_qp request = {
		.qp_handle = toy->qp,
		.attr_mask = 1,
		.qp_state = state,
	};

	return TELL(toy, MODIFY_QP, request);
}

void toy_activate(struct toy *toy)
{
	for (int state = STATE_INIT; state <= STATE_RTS; state++)
		need(toy_modify(toy, state), "MODIFY_QP");
	toy_await(&toy->wq[RUNNING], true);
	toy_await(&toy->rq[RUNNING], true);
	/* The model answers this only once it has finished starting them. */
	toy_command(toy, UINT8_MAX, &toy->qp, sizeof(toy->qp), NULL, 0);
}

void toy_start(struct toy *toy, uint16_t port)
{
	toy_open(toy, port);
	need(toy_create_qp(toy), "CREATE_QP");
	toy_set_up(toy);
	toy_activate(toy);
}

void toy_destroy_qp(struct toy *toy)
{
	struct ib_uverbs_destroy_qp request = { .qp_handle = toy->qp };
	struct ib_uverbs_destroy_qp_resp response;

	munmap(toy->bar, toy->bar_length);
	toy->bar = NULL;
	need(ASK(toy, DESTROY_QP, request, response), "DESTROY_QP");
}

void toy_close(struct toy *toy)
{
	if (toy->bar)
		toy_destroy_qp(toy);
	for (int i = 0; i < 2; i++) {
		struct ib_uverbs_destroy_cq request = { .cq_handle = toy->cqs[i] };
		struct ib_uverbs_destroy_cq_resp response;

		need(ASK(toy, DESTROY_CQ, request, response), "DESTROY_CQ");
	}
	need(toy_deregister(toy, toy->mr), "DEREG_MR");
	munmap(toy->memory, sizeof(*toy->memory));
	close(toy->socket);
	close(toy->events);
	close(toy->node);
}

uint16_t toy_frame(struct toy *toy, uint16_t payload)
{
	const uint16_t headers[] = {
		0x0800,	  0x4500,   payload + 28, 0, 0x4000, 0x0811, 0, /* type, IPv4 */
		0x0a4d,	  1,	    0x0a4d,	  1,			/* addresses */
		TOY_PORT, TOY_PORT, payload + 8,  0,			/* UDP */
	};
	struct ifreq interface = { .ifr_name = "eth0" };
	uint8_t *at = toy->memory->out;

	if (ioctl(toy->socket, SIOCGIFHWADDR, &interface))
		err(1, "eth0");
	at = mempcpy(at, interface.ifr_hwaddr.sa_data, 6);
	at = mempcpy(at, interface.ifr_hwaddr.sa_data, 6);
	for (size_t i = 0; i < sizeof(headers) / sizeof(*headers); i++)
		at = mempcpy(at, &(uint16_t){ htons(headers[i]) }, 2);
	for (unsigned int i = 0; i < payload; i++)
		*at++ = i + 1;
	return TOY_HEADERS + payload;
}

static void post(volatile uint32_t *regs, struct toy_descriptor *ring, struct toy_descriptor next)
{
	ring[regs[POSTED]] = next;
	atomic_thread_fence(memory_order_release);
	regs[POSTED] = (regs[POSTED] + 1) % TOY_QUEUE_ENTRIES;
}

void toy_send(struct toy *toy, const void *buffer, uint16_t length, uint16_t flags)
{
	post(toy->wq, toy->memory->wq,
	     (struct toy_descriptor){ (uintptr_t)buffer, length, 7 << 2, flags, 0 });
}

void toy_receive(struct toy *toy, void *buffer, uint16_t length)
{
	post(toy->rq, toy->memory->rq,
	     (struct toy_descriptor){ .address = (uintptr_t)buffer, .length = length });
}

static void pause_once(int *pauses)
{
	if (++*pauses > MAX_PAUSES)
		errx(1, "the device did not answer");
	usleep(PAUSE);
}

static struct toy_completion next(const volatile struct toy_completion *entry)
{
	for (int pauses = 0; !(entry->type & 0x80);)
		pause_once(&pauses);
	atomic_thread_fence(memory_order_acquire);
	return *entry;
}

struct toy_completion toy_next_send(struct toy *toy)
{
	return next(&toy->memory->send_cq[toy->sends_seen++]);
}

struct toy_completion toy_next_receive(struct toy *toy)
{
	return next(&toy->memory->receive_cq[toy->receives_seen++]);
}

void toy_await(const volatile uint32_t *reg, bool set)
{
	for (int pauses = 0; !!*reg != set;)
		pause_once(&pauses);
}
