/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/ep/msg_port.h"

#include <stdlib.h>
#include <string.h>

#include "usnic/proto/peer.h"

struct msg_port {
	struct transport *transport;
	bool is_default;
	uint8_t job_key[LINK_JOB_KEY_SIZE];
	size_t users;
	struct table channels;
	LIST_ENTRY(msg_port) entry;
};

static bool accept_on_channel(struct transport *transport, struct link_conn *conn, link_addr from,
			      uint64_t number)
{
	struct msg_port *port = transport->owner;

	/* Clients choose their channels, and two may choose the same. */
	for (struct table_node *node = table_find(&port->channels, number); node;
	     node = table_find_from(node->next, number)) {
		struct msg_channel *channel = container_of(node, struct msg_channel, node);

		if (channel->accept(channel, conn, from))
			return true;
	}
	return false;
}

static struct msg_port *find_port(const struct endpoint *ep, link_addr avoided)
{
	struct msg_port *port;

	LIST_FOREACH(port, &ep->domain->msg_ports, entry) {
		if ((ep->name & UINT16_MAX ? port->transport->name == ep->name :
					     port->is_default) &&
		    port->transport->name != avoided &&
		    !memcmp(port->job_key, ep->job_key, sizeof(port->job_key)))
			break;
	}
	return port;
}

static int open_port(const struct endpoint *ep, struct msg_port **opened)
{
	struct msg_port *port = calloc(1, sizeof(*port));
	struct transport_params params = {
		.name = ep->name,
		.job_key = ep->job_key,
		.upcalls = &peer_upcalls,
		.accept = accept_on_channel,
		.owner = port,
	};
	int ret = port ? transport_open(ep->domain, &params, &port->transport) : -FI_ENOMEM;

	if (ret) {
		free(port);
		return ret;
	}
	port->is_default = !(ep->name & UINT16_MAX);
	memcpy(port->job_key, ep->job_key, sizeof(port->job_key));
	table_init(&port->channels);
	LIST_INSERT_HEAD(&ep->domain->msg_ports, port, entry);
	*opened = port;
	return 0;
}

int msg_port_bind_apart(struct proto_ep *ep, link_addr avoided)
{
	if (ep->transport)
		return 0;

	struct msg_port *port = find_port(&ep->base, avoided);
	int ret = port ? 0 : open_port(&ep->base, &port);

	if (ret)
		return ret;
	port->users++;
	ep->transport = port->transport;
	ep->base.name = port->transport->name;
	return 0;
}

int msg_port_bind(struct proto_ep *ep)
{
	return msg_port_bind_apart(ep, 0);
}

void msg_port_release(struct transport *transport)
{
	struct msg_port *port = transport->owner;

	if (--port->users)
		return;
	LIST_REMOVE(port, entry);
	transport_close(transport);
	table_fini(&port->channels);
	free(port);
}

void msg_port_add_channel(struct transport *transport, struct msg_channel *channel, uint64_t number)
{
	struct msg_port *port = transport->owner;

	table_insert(&port->channels, &channel->node, number);
}

void msg_port_remove_channel(struct transport *transport, struct msg_channel *channel)
{
	struct msg_port *port = transport->owner;

	table_remove(&port->channels, &channel->node);
}
