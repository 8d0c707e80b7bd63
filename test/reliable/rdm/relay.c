/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/reliable/rdm/relay.h"

#include <poll.h>
#include <stdatomic.h>
#include <unistd.h>

#define TAPE_LENGTH 64
#define DELAY_SLOTS 4

struct packet {
	struct sockaddr_in to;
	size_t size;
	char bytes[2 * KIB];
};

static struct {
	bool running;
	atomic_bool stopping;
	pthread_t thread;
	int fd;
	struct sockaddr_in ends[2];
	struct relay_faults faults;
	uint64_t draws;
	struct packet delayed[DELAY_SLOTS];
	struct packet tape[TAPE_LENGTH];
	atomic_size_t taped;
} relay;

static size_t draw(size_t below)
{
	uint64_t random;

	pattern_fill(&random, sizeof(random), relay.draws++);
	return random % below;
}

/* A failure is one more loss. */
static void emit(const struct sockaddr_in *to, const void *data, size_t size)
{
	sendto(relay.fd, data, size, 0, (const struct sockaddr *)to, sizeof(*to));
}

static void pass(const struct packet *packet)
{
	struct packet *slot = &relay.delayed[draw(DELAY_SLOTS)];

	if (relay.taped < TAPE_LENGTH) {
		relay.tape[relay.taped] = *packet;
		relay.taped++;
	}
	if (draw(100) < relay.faults.cut)
		emit(&packet->to, packet->bytes, draw(packet->size));
	if (draw(100) < relay.faults.lost)
		return;
	if (!slot->size && draw(100) < relay.faults.delayed) {
		*slot = *packet;
		return;
	}
	emit(&packet->to, packet->bytes, packet->size);
	if (slot->size)
		emit(&slot->to, slot->bytes, slot->size);
	slot->size = 0;
	if (draw(100) < relay.faults.repeated)
		emit(&packet->to, packet->bytes, packet->size);
}

static void *run(void *arg)
{
	while (!relay.stopping) {
		struct packet packet;
		struct sockaddr_in from = { 0 };
		ssize_t size = recvfrom(relay.fd, packet.bytes, sizeof(packet.bytes), MSG_DONTWAIT,
					(struct sockaddr *)&from, &(socklen_t){ sizeof(from) });

		if (size <= 0) {
			poll(&(struct pollfd){ .fd = relay.fd, .events = POLLIN }, 1, MOMENT_MS);
			continue;
		}
		packet.size = (size_t)size;
		packet.to = relay.ends[from.sin_addr.s_addr == relay.ends[0].sin_addr.s_addr];
		pass(&packet);
	}
	return NULL;
}

void relay_start(struct pair pair, int host, struct relay_faults faults)
{
	struct sockaddr_in name = rig_address("10.77.0.0", 5000);

	assert_int_not_equal(pair.a->host, pair.b->host);
	name.sin_addr.s_addr |= htonl((uint32_t)host);
	memset(&relay, 0, sizeof(relay));
	relay.ends[0] = pair.a->name;
	relay.ends[1] = pair.b->name;
	relay.faults = faults;
	host_enter(host);
	relay.fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	assert_ok(bind(relay.fd, (struct sockaddr *)&name, sizeof(name)));
	assert_ok(pthread_create(&relay.thread, NULL, run, NULL));
	relay.running = true;
	assert_int_equal(node_learn(pair.a, &name), PEER);
	assert_int_equal(node_learn(pair.b, &name), PEER);
}

void relay_stop(void)
{
	if (!relay.running)
		return;
	relay.stopping = true;
	assert_ok(pthread_join(relay.thread, NULL));
	close(relay.fd);
	relay.running = false;
}

size_t relay_replay(void)
{
	size_t count = relay.taped;

	for (const struct packet *packet = relay.tape; packet < relay.tape + count; packet++) {
		emit(&packet->to, packet->bytes, packet->size);
		nodes_poll_for(1);
	}
	return count;
}

void relay_forge(const struct node *to, const void *data, size_t size)
{
	emit(&to->name, data, size);
}
