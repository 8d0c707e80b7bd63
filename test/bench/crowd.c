/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Thousands of real peers, each of which exchanges one message with a rank. They live a batch at
 * a time and vanish without closing, so the rank is never told that it may forget them.
 */
#include <err.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/bench/fabric.h"

#define BATCH 50
#define FIRST_PORT 10000 /* below the ephemeral range, and never used twice */
#define GREETING_TAG 0x100
#define FIRST_IDLE_TAG 0x10000
#define SETTLE_NS 2000000

struct member {
	struct fid_ep *ep;
	struct sockaddr_in name;
	char answer;
	struct fi_context2 send_context, recv_context;
};

static pid_t organiser;

static size_t poll_or_nap(struct node *node)
{
	struct fi_cq_msg_entry entries[BATCH];
	size_t count = node_read(node, entries, BATCH);

	if (!count)
		sleep_ns(10000);
	return count;
}

/* Counts in @completed whatever completes while the provider is too busy for the send. */
static void send_greeting(struct node *node, struct member *member, size_t len, fi_addr_t to,
			  size_t *completed)
{
	ssize_t result;

	while ((result = fi_tsend(member->ep, &member->name, len, NULL, to, GREETING_TAG,
				  &member->send_context)) == -FI_EAGAIN)
		*completed += poll_or_nap(node);
	fabric_check(result, "fi_tsend");
}

static size_t batch_size(int first)
{
	return options.crowd - first < BATCH ? options.crowd - first : BATCH;
}

static void live_batch(struct fi_info *info, const void *host_name, int first)
{
	static struct member members[BATCH];
	size_t count = batch_size(first), completed = 0;
	struct sockaddr_in *source = info->src_addr;
	struct node node;
	fi_addr_t host;

	node_open(&node, info);
	host = node_insert(&node, host_name);
	for (size_t i = 0; i < count; i++) {
		struct member *member = &members[i];

		source->sin_port = htons(FIRST_PORT + first + i);
		member->name = *source;
		member->ep = node_endpoint(&node, info);
		CHECK(fi_trecv(member->ep, &member->answer, 1, NULL, FI_ADDR_UNSPEC, GREETING_TAG,
			       0, &member->recv_context));
		send_greeting(&node, member, sizeof(member->name), host, &completed);
	}
	while (completed < 2 * count)
		completed += poll_or_nap(&node);
	/* Let the last acknowledgements leave. */
	for (uint64_t end = now_ns() + SETTLE_NS; now_ns() < end;)
		poll_or_nap(&node);
}

static pid_t must_fork(void)
{
	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	return child;
}

static void must_succeed(pid_t child)
{
	int status;

	if (waitpid(child, &status, 0) < 0 || status)
		errx(1, "part of the crowd failed");
}

void crowd_start(void)
{
	char host_name[MAX_NAME];
	struct fi_info *info;

	organiser = must_fork();
	if (organiser)
		return;
	info = fabric_find(FI_EP_RDM);
	if (info->src_addrlen != sizeof(struct sockaddr_in))
		errx(2, "--crowd needs an IPv4 --address");
	info->rx_attr->size = BATCH;
	meet_fetch("name", !options.rank, host_name, sizeof(host_name), NULL);
	for (int first = 0; first < options.crowd; first += BATCH) {
		pid_t batch = must_fork();

		if (!batch) {
			live_batch(info, host_name, first);
			_exit(0);
		}
		must_succeed(batch);
	}
	_exit(0);
}

static void greet_batch(struct node *node, struct fid_ep *ep, size_t count)
{
	static struct member members[BATCH];
	size_t completed = 0;

	for (size_t i = 0; i < count; i++) {
		members[i].ep = ep;
		CHECK(fi_trecv(ep, &members[i].name, sizeof(members[i].name), NULL, FI_ADDR_UNSPEC,
			       GREETING_TAG, 0, &members[i].recv_context));
	}
	while (completed < count)
		completed += poll_or_nap(node);
	for (size_t i = 0; i < count; i++)
		send_greeting(node, &members[i], 1, node_insert(node, &members[i].name),
			      &completed);
	while (completed < 2 * count)
		completed += poll_or_nap(node);
}

void crowd_greet(struct node *node, struct fid_ep *ep)
{
	static struct fi_context2 *contexts; /* the provider's until the endpoint closes */
	static char never_written;

	for (int first = 0; first < options.crowd; first += BATCH)
		greet_batch(node, ep, batch_size(first));
	contexts = allocate(options.crowd * sizeof(*contexts));
	for (int i = 0; i < options.crowd; i++)
		CHECK(fi_trecv(ep, &never_written, 1, NULL, FI_ADDR_UNSPEC, FIRST_IDLE_TAG + i, 0,
			       &contexts[i]));
	meet_barrier("greeted", transport_find("rdm")->poll);
	must_succeed(organiser);
}
