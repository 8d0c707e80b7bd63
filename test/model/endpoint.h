/* SPDX-License-Identifier: BSD-2-Clause */
/* A DGRAM endpoint of whichever usnic provider libfabric has loaded. Any failure exits. */
#ifndef MODEL_ENDPOINT_H
#define MODEL_ENDPOINT_H

#include <stdbool.h>

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#define PORT 4791

struct endpoint {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *send_cq, *receive_cq;
	struct fid_ep *ep;
	struct fid_mr *mr;
	void *descriptor;
	fi_addr_t peer;
	size_t prefix;
	uint8_t *send_buffer, *receive_buffer; /* each starts with the prefix */
};

void check(ssize_t result, const char *what);

/* @mode is "prefix", "plain", or "blocking": plain, with a descriptor to wait on. */
void endpoint_open(struct endpoint *endpoint, const char *mode, int host, int peer_host);
void endpoint_close(struct endpoint *endpoint);

void pattern_fill(uint8_t *data, size_t length, unsigned int round);
void pattern_check(const uint8_t *data, size_t length, size_t expected_length, unsigned int round);

#endif
