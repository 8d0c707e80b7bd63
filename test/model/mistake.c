/* SPDX-License-Identifier: BSD-2-Clause */
/* A driver that makes the one mistake it is asked to, and otherwise ends well. */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test/model/toy.h"

#define PAGE ((size_t)getpagesize())

static struct toy toy;

static void send_to_self(void)
{
	toy_send(&toy, toy.memory->out, toy_frame(&toy, 100), EOP | SIGNALLED);
}

static void send_badly(const void *buffer, uint16_t length, uint16_t flags)
{
	toy_send(&toy, buffer, length, flags);
	toy_await(&toy.wq[WQ_STATUS], true);
}

static void receive_badly(void *buffer, uint16_t length)
{
	toy_receive(&toy, buffer, length);
	send_to_self();
	toy_await(&toy.rq[RQ_STATUS], true);
}

/* Two pages, of which the first is registered. */
static uint8_t *half_registered(uint32_t *handle)
{
	uint8_t *pages =
		mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (toy_register(&toy, pages, 1, handle))
		errx(1, "REG_MR failed");
	return pages;
}

static void stop(volatile uint32_t *queue)
{
	queue[ENABLE] = 0;
	toy_await(&queue[RUNNING], false);
}

static void restart_badly(volatile uint32_t *reg, uint32_t value)
{
	stop(toy.wq);
	*reg = value;
	toy.wq[ENABLE] = 1;
	toy_await(&toy.wq[WQ_STATUS], true);
}

static void none(void)
{
	toy_receive(&toy, toy.memory->in, sizeof(toy.memory->in));
	send_to_self();
	toy_next_send(&toy);
	toy_next_receive(&toy);
}

static void send_past_registration(void)
{
	uint32_t mr;

	send_badly(half_registered(&mr) + PAGE - 59, 60, EOP);
	toy_deregister(&toy, mr);
}

static void receive_after_deregistering(void)
{
	uint32_t mr;
	uint8_t *buffer = half_registered(&mr);

	toy_deregister(&toy, mr);
	receive_badly(buffer, 2048);
}

static void receive_after_unmapping(void)
{
	uint32_t mr;
	uint8_t *buffer = half_registered(&mr);

	munmap(buffer, PAGE);
	receive_badly(buffer, 2048);
	toy_deregister(&toy, mr);
}

static void unregistered_ring(void)
{
	stop(toy.wq);
	toy.wq[ADDRESS + 1] ^= 1;
	toy.wq[ENABLE] = 1;
	send_badly(toy.memory->out, 60, EOP);
}

static void unregistered_cq(void)
{
	stop(toy.wq);
	toy.send_cq[ADDRESS + 1] ^= 1;
	toy.wq[ENABLE] = 1;
	send_badly(toy.memory->out, 60, EOP | SIGNALLED);
}

static void skipped_state(void)
{
	toy_modify(&toy, STATE_INIT);
	toy_modify(&toy, STATE_RTS);
}

static void set_up_while_running(void)
{
	toy.wq[ENTRIES] = 32;
	toy_await(&toy.wq[WQ_STATUS], true);
}

static void overrun_sends(void)
{
	stop(toy.wq);
	toy.send_cq[ENTRIES] = 32;
	for (int i = 0; i < 33; i++)
		send_to_self();
	toy.wq[ENABLE] = 1;
	toy_await(&toy.wq[WQ_STATUS], true);
}

static void overrun_receives(void)
{
	stop(toy.rq);
	toy.receive_cq[ENTRIES] = 32;
	toy.rq[ENABLE] = 1;
	for (int i = 0; i < 32; i++)
		toy_receive(&toy, toy.memory->in, sizeof(toy.memory->in));
	receive_badly(toy.memory->in, sizeof(toy.memory->in));
}

static void small_cq(void)
{
	restart_badly(&toy.send_cq[ENTRIES], 32);
}

static void misaligned_ring(void)
{
	restart_badly(&toy.wq[ADDRESS], toy.wq[ADDRESS] + 16);
}

static void foreign_cq(void)
{
	restart_badly(&toy.wq[CQ], 5);
}

static void cq_not_set_up(void)
{
	restart_badly(&toy.send_cq[0x18 / 4], 0);
}

static void posted_outside_ring(void)
{
	toy.wq[POSTED] = TOY_QUEUE_ENTRIES;
	toy_await(&toy.wq[WQ_STATUS], true);
}

static void empty_send(void)
{
	send_badly(toy.memory->out, 0, EOP);
}

static void empty_receive(void)
{
	receive_badly(toy.memory->in, 0);
}

static void reserved_kind(void)
{
	receive_badly(toy.memory->in, 0x8000 | 2048);
}

static void oversize_frame(void)
{
	send_badly(toy.memory->out, 1515, EOP);
}

static void early_doorbell(void)
{
	send_badly(toy.memory->out, 60, 0);
}

static void forgotten_region(void)
{
	uint32_t mr;

	half_registered(&mr);
}

static void exit_early(void)
{
	exit(0);
}

static void forgotten_node(void)
{
	glob_t nodes;

	if (glob("/dev/infiniband/uverbs*", 0, NULL, &nodes) || open(*nodes.gl_pathv, O_RDWR) < 0)
		errx(1, "cannot open the node");
	globfree(&nodes);
}

static void killed(void)
{
	raise(SIGKILL);
}

static void hang_after_mistake(void)
{
	empty_send();
	sleep(60);
	errx(1, "still alive");
}

#define MISTAKE(function)           \
	{                           \
#function, function \
	}

static const struct {
	const char *name;
	void (*make)(void);
} mistakes[] = {
	MISTAKE(none),
	MISTAKE(send_past_registration),
	MISTAKE(receive_after_deregistering),
	MISTAKE(receive_after_unmapping),
	MISTAKE(unregistered_ring),
	MISTAKE(unregistered_cq),
	MISTAKE(skipped_state),
	MISTAKE(set_up_while_running),
	MISTAKE(overrun_sends),
	MISTAKE(overrun_receives),
	MISTAKE(small_cq),
	MISTAKE(misaligned_ring),
	MISTAKE(foreign_cq),
	MISTAKE(cq_not_set_up),
	MISTAKE(posted_outside_ring),
	MISTAKE(empty_send),
	MISTAKE(empty_receive),
	MISTAKE(reserved_kind),
	MISTAKE(oversize_frame),
	MISTAKE(early_doorbell),
	MISTAKE(forgotten_region),
	MISTAKE(exit_early),
	MISTAKE(forgotten_node),
	MISTAKE(killed),
	MISTAKE(hang_after_mistake),
};

int main(int argc, char **argv)
{
	for (size_t i = 0; argc == 2 && i < sizeof(mistakes) / sizeof(*mistakes); i++) {
		if (!strcmp(argv[1], mistakes[i].name)) {
			toy_start(&toy, TOY_PORT);
			mistakes[i].make();
			toy_close(&toy);
			return 0;
		}
	}
	errx(2, "usage: mistake NAME");
}
