/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/model/endpoint.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#include "test/model/hosts.h"

#define BUFFER_BYTES 16384
/* Small, so that short tests take every ring round several times. */
#define QUEUE_SIZE 31

void check(ssize_t result, const char *what)
{
	if (result < 0)
		errx(1, "%s: %s", what, fi_strerror(-result));
}

static struct fi_info *find_provider(bool prefix, int host)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	char node[32], service[8];

	if (!hints)
		errx(1, "fi_allocinfo failed");
	hints->fabric_attr->prov_name = strdup("usnic");
	hints->ep_attr->type = FI_EP_DGRAM;
	hints->caps = FI_MSG;
	hints->mode = prefix ? FI_MSG_PREFIX : 0;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->tx_attr->size = hints->rx_attr->size = QUEUE_SIZE;
	snprintf(node, sizeof(node), "10.77.0.%d", host);
	snprintf(service, sizeof(service), "%d", PORT);
	check(fi_getinfo(FI_VERSION(1, 17), node, service, FI_SOURCE, hints, &info), "fi_getinfo");
	fi_freeinfo(hints);
	if (prefix != !!(info->mode & FI_MSG_PREFIX))
		errx(1, "the provider does not follow the choice of prefix mode");
	printf("%s %u.%u on %s\n", info->fabric_attr->prov_name,
	       FI_MAJOR(info->fabric_attr->prov_version), FI_MINOR(info->fabric_attr->prov_version),
	       info->domain_attr->name);
	return info;
}

static void register_buffers(struct endpoint *endpoint)
{
	endpoint->send_buffer = calloc(2, BUFFER_BYTES);
	if (!endpoint->send_buffer)
		err(1, "calloc");
	endpoint->receive_buffer = endpoint->send_buffer + BUFFER_BYTES;
	check(fi_mr_reg(endpoint->domain, endpoint->send_buffer, 2 * BUFFER_BYTES,
			FI_SEND | FI_RECV, 0, 0, 0, &endpoint->mr, NULL),
	      "fi_mr_reg");
	endpoint->descriptor = fi_mr_desc(endpoint->mr);
}

void endpoint_open(struct endpoint *endpoint, const char *mode, int host, int peer_host)
{
	bool prefix = !strcmp(mode, "prefix"), blocking = !strcmp(mode, "blocking");
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_MSG, .size = 2 * QUEUE_SIZE };
	struct fi_av_attr av_attr = { .type = FI_AV_MAP };
	struct sockaddr_in peer = host_address(peer_host, PORT);
	struct fi_info *info;

	if (!prefix && !blocking && strcmp(mode, "plain") != 0)
		errx(2, "the mode is prefix, plain or blocking, not '%s'", mode);
	info = find_provider(prefix, host);
	*endpoint = (struct endpoint){
		.info = info,
		.prefix = prefix ? info->ep_attr->msg_prefix_size : 0,
	};
	check(fi_fabric(info->fabric_attr, &endpoint->fabric, NULL), "fi_fabric");
	check(fi_domain(endpoint->fabric, info, &endpoint->domain, NULL), "fi_domain");
	check(fi_av_open(endpoint->domain, &av_attr, &endpoint->av, NULL), "fi_av_open");
	check(fi_cq_open(endpoint->domain, &cq_attr, &endpoint->send_cq, NULL), "fi_cq_open");
	cq_attr.wait_obj = blocking ? FI_WAIT_FD : FI_WAIT_NONE;
	check(fi_cq_open(endpoint->domain, &cq_attr, &endpoint->receive_cq, NULL), "fi_cq_open");
	check(fi_endpoint(endpoint->domain, info, &endpoint->ep, NULL), "fi_endpoint");
	check(fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0), "fi_ep_bind");
	check(fi_ep_bind(endpoint->ep, &endpoint->send_cq->fid, FI_SEND), "fi_ep_bind");
	check(fi_ep_bind(endpoint->ep, &endpoint->receive_cq->fid, FI_RECV), "fi_ep_bind");
	check(fi_enable(endpoint->ep), "fi_enable");
	register_buffers(endpoint);
	if (fi_av_insert(endpoint->av, &peer, 1, &endpoint->peer, 0, NULL) != 1)
		errx(1, "fi_av_insert failed");
}

void endpoint_close(struct endpoint *endpoint)
{
	struct fid *fids[] = {
		&endpoint->ep->fid,	 &endpoint->mr->fid,
		&endpoint->send_cq->fid, &endpoint->receive_cq->fid,
		&endpoint->av->fid,	 &endpoint->domain->fid,
		&endpoint->fabric->fid,	 NULL,
	};

	for (struct fid **fid = fids; *fid; fid++)
		check(fi_close(*fid), "fi_close");
	fi_freeinfo(endpoint->info);
	free(endpoint->send_buffer);
}

static uint8_t pattern(size_t offset, unsigned int round)
{
	return offset * 7 + (offset >> 8) + round * 13;
}

void pattern_fill(uint8_t *data, size_t length, unsigned int round)
{
	for (size_t i = 0; i < length; i++)
		data[i] = pattern(i, round);
}

void pattern_check(const uint8_t *data, size_t length, size_t expected_length, unsigned int round)
{
	if (length != expected_length)
		errx(1, "message %u has %zu bytes, not %zu", round, length, expected_length);
	for (size_t i = 0; i < length; i++)
		if (data[i] != pattern(i, round))
			errx(1, "message %u differs at byte %zu", round, i);
}
