/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Send one message between two reliable (RDM) endpoints, and echo it back.
 *
 *	cc rdm_echo.c $(pkg-config --cflags --libs libfabric) -o rdm_echo
 *	./rdm_echo 192.0.2.1 7000		on the host with that address
 *	./rdm_echo 192.0.2.1 7000 hello		on another
 */
#include <err.h>
#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define TIMEOUT_MS 60000

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
};

struct message {
	struct sockaddr_in reply_to;
	char text[240];
};

static void check(ssize_t ret, const char *what)
{
	if (ret < 0)
		errx(1, "cannot %s: %s", what, fi_strerror((int)-ret));
}

static struct fi_info *find_device(const char *host, const char *port, bool is_server)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	if (!hints || !(hints->fabric_attr->prov_name = strdup("usnic")))
		errx(1, "out of memory");
	hints->caps = FI_MSG;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_RDM;
	/* A send completes once the peer has the message, so closing afterwards loses nothing. */
	hints->tx_attr->op_flags = FI_TRANSMIT_COMPLETE;
	check(fi_getinfo(FI_VERSION(1, 17), host, port, is_server ? FI_SOURCE : 0, hints, &info),
	      "find a usnic device for that address");
	fi_freeinfo(hints);
	return info;
}

static void open_node(struct node *node)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };

	check(fi_fabric(node->info->fabric_attr, &node->fabric, NULL), "open the fabric");
	check(fi_domain(node->fabric, node->info, &node->domain, NULL), "open the domain");
	check(fi_av_open(node->domain, &av_attr, &node->av, NULL), "open the address vector");
	check(fi_cq_open(node->domain, &cq_attr, &node->cq, NULL), "open the completion queue");
	check(fi_endpoint(node->domain, node->info, &node->ep, NULL), "open the endpoint");
	check(fi_ep_bind(node->ep, &node->av->fid, 0), "bind the address vector");
	check(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV), "bind the queue");
	check(fi_enable(node->ep), "enable the endpoint");
}

static void close_node(struct node *node)
{
	struct fid *objects[] = { &node->ep->fid, &node->cq->fid, &node->av->fid,
				  &node->domain->fid, &node->fabric->fid };

	for (size_t i = 0; i < sizeof(objects) / sizeof(objects[0]); i++)
		check(fi_close(objects[i]), "close");
	fi_freeinfo(node->info);
}

/* A program that wants the lowest latency calls fi_cq_read() in a loop and never sleeps. */
static void await_completion(struct node *node, const char *what)
{
	struct fi_cq_err_entry failure = { 0 };
	struct fi_cq_entry entry;
	ssize_t ret = fi_cq_sread(node->cq, &entry, 1, NULL, TIMEOUT_MS);

	if (ret == -FI_EAVAIL && fi_cq_readerr(node->cq, &failure, 0) == 1)
		ret = -failure.err;
	check(ret == -FI_EAGAIN ? -FI_ETIMEDOUT : ret, what);
}

static void send_to(struct node *node, const void *address, const struct message *message)
{
	fi_addr_t peer;
	ssize_t ret;

	if (fi_av_insert(node->av, address, 1, &peer, 0, NULL) != 1)
		errx(1, "cannot use the peer's address");
	/* -FI_EAGAIN asks for progress; reading no completions makes some. */
	while ((ret = fi_send(node->ep, message, sizeof(*message), NULL, peer, NULL)) == -FI_EAGAIN)
		fi_cq_read(node->cq, NULL, 0);
	check(ret, "send");
	await_completion(node, "send");
}

/* A message that arrives before its receive is posted waits in the provider. */
static void receive(struct node *node, struct message *message)
{
	check(fi_recv(node->ep, message, sizeof(*message), NULL, FI_ADDR_UNSPEC, NULL), "receive");
	await_completion(node, "receive");
}

static void serve(struct node *node)
{
	struct message message = { 0 };

	puts("ready");
	fflush(stdout);
	receive(node, &message);
	send_to(node, &message.reply_to, &message);
}

static void ask(struct node *node, const char *text)
{
	struct message request = { 0 }, reply = { 0 };
	size_t length = sizeof(request.reply_to);

	if (snprintf(request.text, sizeof(request.text), "%s", text) >= (int)sizeof(request.text))
		errx(2, "the text is longer than %zu bytes", sizeof(request.text) - 1);
	check(fi_getname(&node->ep->fid, &request.reply_to, &length), "get the endpoint's name");
	send_to(node, node->info->dest_addr, &request);
	receive(node, &reply);
	printf("echo: %.*s\n", (int)sizeof(reply.text), reply.text);
}

int main(int argc, char **argv)
{
	const bool is_server = argc == 3;
	struct node node = { 0 };

	if (argc != 3 && argc != 4)
		errx(2, "usage: rdm_echo HOST PORT [TEXT]; without TEXT, be the server");
	node.info = find_device(argv[1], argv[2], is_server);
	open_node(&node);
	if (is_server)
		serve(&node);
	else
		ask(&node, argv[3]);
	close_node(&node);
	return 0;
}
