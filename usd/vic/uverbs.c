/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * No installed header has the parts that are private to usnic_verbs. Linux's module
 * fills only that of CREATE_QP, so every response starts as zeros: "no extensions".
 * Cisco's module is known only through libfabric, so messages are padded to the
 * lengths that libfabric sends.
 */
#include "usd/vic/uverbs.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <string.h>
#include <unistd.h>

#include "usd/base.h"

/* The kernel's structures end in an empty array, to mark where the private part follows. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wgnu-variable-sized-type-not-at-end"
#endif

#define CAPABILITIES 6
#define TRANSPORT_UDP 2
#define MAX_REQUEST 416

/* The kernel exports no names for these values. */
#define PORT_ACTIVE 4
#define QP_ATTR_STATE 1
#define QP_STATE_INIT 1
#define QP_STATE_RTS 3
#define EVENT_QP_FATAL 1
#define EVENT_DEVICE_FATAL 8

/* A request that has a response starts with the response's address, which this fills in. */
static int command(const struct vic_context *context, uint32_t number, const void *request,
		   size_t request_size, void *response, size_t response_size)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		uint64_t body[MAX_REQUEST / sizeof(uint64_t)];
	} message;
	size_t size = sizeof(message.header) + request_size;

	message.header = (struct ib_uverbs_cmd_hdr){ number, (uint16_t)(size / 4),
						     (uint16_t)(response_size / 4) };
	memcpy(message.body, request, request_size);
	if (response) {
		memset(response, 0, response_size);
		message.body[0] = (uintptr_t)response;
	}
	ssize_t written = write(context->fd, &message, size);

	if (written == (ssize_t)size)
		return 0;
	/* EIO is how the kernel answers for a device that has been removed. */
	return written >= 0 ? -EPROTO : errno == EIO ? -ENODEV : -errno;
}

#define ASK(context, name, request, response)                                                \
	command(context, IB_USER_VERBS_CMD_##name, &(request), sizeof(request), &(response), \
		sizeof(response))
#define TELL(context, name, request) \
	command(context, IB_USER_VERBS_CMD_##name, &(request), sizeof(request), NULL, 0)

static int get_context(struct vic_context *context)
{
	const struct {
		struct ib_uverbs_get_context core;
		uint32_t version;
		uint32_t capabilities;
		uint32_t padding[12];
	} request = { .version = 1, .capabilities = CAPABILITIES };
	struct {
		struct ib_uverbs_get_context_resp core;
		uint32_t version;
		uint32_t count;
		uint32_t present[CAPABILITIES];
		uint32_t padding[2];
	} response;
	int ret = ASK(context, GET_CONTEXT, request, response);

	if (ret)
		return ret;
	context->event_fd = (int)response.core.async_fd;
	for (uint32_t i = 0; response.version && i < MIN(response.count, CAPABILITIES); i++)
		context->capabilities |= (uint32_t)(response.present[i] != 0) << i;
	return fcntl(context->event_fd, F_SETFL, O_NONBLOCK) ? -errno : 0;
}

int vic_context_open(struct vic_context *context, const char *node)
{
	*context = (struct vic_context){ .fd = open(node, O_RDWR | O_CLOEXEC), .event_fd = -1 };
	if (context->fd < 0)
		return -errno;

	int ret = get_context(context);

	if (ret)
		vic_context_close(context);
	return ret;
}

void vic_context_close(struct vic_context *context)
{
	if (context->event_fd >= 0)
		close(context->event_fd);
	close(context->fd);
}

int vic_query_ids(const struct vic_context *context, struct usd_vic_attrs *attrs)
{
	const struct ib_uverbs_query_device request = { 0 };
	struct ib_uverbs_query_device_resp response;
	int ret = ASK(context, QUERY_DEVICE, request, response);

	if (ret)
		return ret;
	attrs->vendor_id = response.vendor_id;
	attrs->vendor_part_id = response.vendor_part_id;
	attrs->device_id = response.hw_ver;
	return 0;
}

int vic_query_port(const struct vic_context *context)
{
	const struct ib_uverbs_query_port request = { .port_num = 1 };
	struct ib_uverbs_query_port_resp response;
	int ret = ASK(context, QUERY_PORT, request, response);

	return ret || response.state == PORT_ACTIVE ? ret : -ENETDOWN;
}

/* We use no interrupts, but only the versions that came with them tell the BAR head's length. */
static bool has_newest_commands(const struct vic_context *context)
{
	return context->capabilities & VIC_CAP_GROUP_INTERRUPTS;
}

int vic_alloc_pd(struct vic_context *context)
{
	const struct {
		struct ib_uverbs_alloc_pd core;
		uint32_t version;
		uint32_t padding;
	} request = { .version = has_newest_commands(context) };
	struct {
		struct ib_uverbs_alloc_pd_resp core;
		uint32_t unused[4];
	} response;
	int ret = ASK(context, ALLOC_PD, request, response);

	context->pd = response.core.pd_handle;
	return ret;
}

int vic_dealloc_pd(const struct vic_context *context)
{
	const struct ib_uverbs_dealloc_pd request = { context->pd };

	return TELL(context, DEALLOC_PD, request);
}

int vic_register(const struct vic_context *context, const void *start, size_t length,
		 uint32_t *handle)
{
	const struct {
		struct ib_uverbs_reg_mr core;
		uint64_t padding;
	} request = { .core = { .start = (uintptr_t)start,
				.length = length,
				.hca_va = (uintptr_t)start,
				.pd_handle = context->pd,
				.access_flags = IB_UVERBS_ACCESS_LOCAL_WRITE } };
	struct {
		struct ib_uverbs_reg_mr_resp core;
		uint32_t padding[3];
	} response;
	int ret = ASK(context, REG_MR, request, response);

	*handle = response.core.mr_handle;
	return ret;
}

int vic_deregister(const struct vic_context *context, uint32_t handle)
{
	const struct ib_uverbs_dereg_mr request = { handle };

	return TELL(context, DEREG_MR, request);
}

int vic_create_cq(const struct vic_context *context, uint32_t entries, uint32_t *handle)
{
	const struct {
		struct ib_uverbs_create_cq core;
		uint64_t no_interrupts[5];
	} request = { .core = { .cqe = entries, .comp_channel = -1 } };
	struct {
		struct ib_uverbs_create_cq_resp core;
		uint64_t unused;
	} response;
	int ret = ASK(context, CREATE_CQ, request, response);

	*handle = response.core.cq_handle;
	return ret;
}

int vic_destroy_cq(const struct vic_context *context, uint32_t handle)
{
	const struct ib_uverbs_destroy_cq request = { .cq_handle = handle };
	struct ib_uverbs_destroy_cq_resp response;

	return ASK(context, DESTROY_CQ, request, response);
}

struct create_qp_request {
	struct ib_uverbs_create_qp core;
	uint32_t transport;
	int32_t socket;
	uint32_t version;
	uint32_t padding;
	uint32_t resources_size;
	uint32_t more_padding;
	uint64_t resources;
	uint8_t unused[328];
};

struct create_qp_response {
	struct ib_uverbs_create_qp_resp core;
	uint32_t vf;
	uint32_t group;
	uint64_t bar_address;
	uint32_t bar_length;
	uint32_t wq_count;
	uint32_t rq_count;
	uint32_t cq_count;
	uint32_t wqs[8];
	uint32_t rqs[8];
	uint32_t cqs[16]; /* the receive side's, then the send side's */
	uint32_t transport;
	uint32_t version;
	uint32_t resource_count;
	uint32_t interrupts[4];
	uint32_t head_length;
	uint32_t reserved[2];
};

static_assert(sizeof(struct create_qp_request) == MAX_REQUEST, "the longest request");
static_assert(sizeof(struct create_qp_response) == 232, "Linux writes all of it, unchecked");

int vic_create_qp(const struct vic_context *context, const struct vic_qp_request *wanted,
		  struct vic_grant *grant)
{
	const struct create_qp_request request = {
		.core = { .user_handle = wanted->cookie,
			  .pd_handle = context->pd,
			  .send_cq_handle = wanted->send_cq,
			  .recv_cq_handle = wanted->recv_cq,
			  .max_send_wr = wanted->send_entries,
			  .max_recv_wr = wanted->recv_entries,
			  .max_send_sge = 1,
			  .max_recv_sge = 1,
			  .max_inline_data = 1024,
			  .qp_type = IB_UVERBS_QPT_UD },
		.transport = TRANSPORT_UDP,
		.socket = wanted->socket,
		.version = has_newest_commands(context) ? 2 : 1,
		.resources_size = sizeof(grant->resources),
		.resources = (uintptr_t)grant->resources,
	};
	struct create_qp_response response;

	memset(grant, 0, sizeof(*grant));

	int ret = ASK(context, CREATE_QP, request, response);

	if (ret)
		return ret;
	if (!response.wq_count || !response.rq_count || response.cq_count < 2) {
		vic_destroy_qp(context, response.core.qp_handle);
		return -EPROTO;
	}
	grant->handle = response.core.qp_handle;
	grant->vf = response.vf;
	grant->bar_address = response.bar_address;
	grant->bar_length = response.bar_length;
	grant->wq = response.wqs[0];
	grant->rq = response.rqs[0];
	grant->recv_cq = response.cqs[0];
	grant->send_cq = response.cqs[1];
	if (response.version >= 1 && (context->capabilities & VIC_CAP_MAP_PER_RESOURCE))
		grant->resource_count = MIN(response.resource_count, VIC_RESOURCE_TYPES);
	if (response.version >= 2 && grant->resource_count)
		grant->head_length = response.head_length;
	return 0;
}

int vic_activate_qp(const struct vic_context *context, uint32_t handle)
{
	struct ib_uverbs_modify_qp request = { .qp_handle = handle, .attr_mask = QP_ATTR_STATE };
	int ret = 0;

	for (uint8_t state = QP_STATE_INIT; !ret && state <= QP_STATE_RTS; state++) {
		request.qp_state = state;
		ret = TELL(context, MODIFY_QP, request);
	}
	return ret;
}

int vic_destroy_qp(const struct vic_context *context, uint32_t handle)
{
	const struct ib_uverbs_destroy_qp request = { .qp_handle = handle };
	struct ib_uverbs_destroy_qp_resp response;

	return ASK(context, DESTROY_QP, request, response);
}

int vic_next_failed_qp(const struct vic_context *context, uint64_t *cookie)
{
	struct ib_uverbs_async_event_desc event;

	do {
		ssize_t size = read(context->event_fd, &event, sizeof(event));

		if (size < 0 && (errno == EAGAIN || errno == EINTR))
			return -EAGAIN;
		if (size != sizeof(event) || event.event_type == EVENT_DEVICE_FATAL)
			return -ENODEV;
	} while (event.event_type != EVENT_QP_FATAL);
	*cookie = event.element;
	return 0;
}
