/* SPDX-License-Identifier: BSD-2-Clause */
/* The commands that programs write to the node. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include <rdma/ib_user_verbs.h>

#include "test/model/model.h"

#define QP_TYPE_UD 4
#define TRANSPORT_UDP 2
#define ATTRIBUTE_STATE 1
#define CAPABILITY_COUNT 6
#define CAPABILITY_MAP_PER_RESOURCE 1
#define CAPABILITY_GROUP_INTERRUPT 4

enum port_state {
	PORT_DOWN = 1,
	PORT_NO_ADDRESS = 2,
	PORT_ACTIVE = 4
};

/* The module's own parts of requests and responses. */
struct context_request {
	uint32_t version, capabilities;
};

struct context_response {
	uint32_t version, count, present[CAPABILITY_COUNT];
};

struct pd_response {
	uint32_t version, unused, vf, group_vector_length;
};

struct qp_request {
	uint32_t transport, socket, version, unused, resources_length, unused2;
	uint64_t resources;
};

struct qp_response {
	uint32_t vf, group;
	uint64_t bar_bus_address;
	uint32_t bar_length, wq_count, rq_count, cq_count, wqs[8], rqs[8], cqs[16];
	uint32_t transport, version, resource_count;
	uint32_t wq_error_interrupt, rq_error_interrupt, cq_interrupts[2], bar_head_length;
	uint32_t reserved[2];
};

_Static_assert(sizeof(struct qp_response) == 200, "the module's response to CREATE_QP");

struct command {
	struct context *context;
	const void *request, *private_request; /* zero beyond what the program wrote */
	size_t private_room;
	struct reply *reply;
	void *response;
	int *fd;
};

static void respond_privately(struct command *command, const void *data, size_t length)
{
	memcpy(command->reply->data + command->reply->length, data, length);
	command->reply->length += length;
}

static void open_event_file(int ends[2])
{
	must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "socketpair");
}

static int get_context(struct command *command)
{
	const struct context_request *wanted = command->private_request;
	struct ib_uverbs_get_context_resp *response = command->response;
	struct context_response extension = { .version = 1, .count = CAPABILITY_COUNT };
	struct context *context = command->context;

	if (context->events[0] >= 0)
		return -EINVAL;
	open_event_file(context->events);
	*command->fd = must(dup(context->events[1]), "dup");
	response->num_comp_vectors = 1;
	if (card.options.module == MODULE_MAINLINE || wanted->version != 1)
		return 0;
	extension.count = MIN(extension.count, wanted->capabilities);
	extension.present[CAPABILITY_MAP_PER_RESOURCE] = 1;
	extension.present[CAPABILITY_GROUP_INTERRUPT] = card.options.module == MODULE_CISCO;
	respond_privately(command, &extension, MIN(sizeof(extension), command->private_room));
	return 0;
}

static int query_device(struct command *command)
{
	struct ib_uverbs_query_device_resp *response = command->response;

	response->vendor_id = 0x1137;
	response->vendor_part_id = 0xcf;
	response->hw_ver = BOARD_ID;
	response->phys_port_cnt = 1;
	/* Mainline answers from a copy that it took before it had counted the VFs. */
	if (card.options.module != MODULE_MAINLINE)
		response->max_qp = response->max_cq = card.options.vfs * QUEUES_PER_VF;
	return 0;
}

static int query_port(struct command *command)
{
	const struct ib_uverbs_query_port *request = command->request;
	struct ib_uverbs_query_port_resp *response = command->response;

	if (request->port_num != 1)
		return -EINVAL;
	link_refresh();
	response->max_msg_sz = card.link.mtu;
	if (!card.link.carrier)
		response->state = PORT_DOWN;
	else
		response->state = card.link.address.s_addr ? PORT_ACTIVE : PORT_NO_ADDRESS;
	/* 10 Gb/s, which is also what a veth claims. */
	response->active_speed = 8;
	response->active_width = 1;
	return 0;
}

static int alloc_pd(struct command *command)
{
	const uint32_t *version = command->private_request;
	struct ib_uverbs_alloc_pd_resp *response = command->response;
	struct pd *pd = object_create(command->context, OBJECT_PD, sizeof(*pd));
	struct pd_response extension = { .version = 1, .group_vector_length = PAGE };

	response->pd_handle = pd->object.handle;
	if (card.options.module != MODULE_CISCO || !*version)
		return 0;
	pd->reserved = vf_claim(pd, 0);
	if (!pd->reserved) {
		object_destroy(&pd->object);
		return -ENOMEM;
	}
	extension.vf = pd->reserved->id;
	respond_privately(command, &extension, MIN(sizeof(extension), command->private_room));
	return 0;
}

static int destroy(struct command *command, enum object_kind kind, uint32_t handle)
{
	struct object *object = object_find(command->context, kind, handle);

	if (!object)
		return -EINVAL;
	if (object->users)
		return -EBUSY;
	object_destroy(object);
	return 0;
}

static int dealloc_pd(struct command *command)
{
	const struct ib_uverbs_dealloc_pd *request = command->request;

	return destroy(command, OBJECT_PD, request->pd_handle);
}

static int reg_mr(struct command *command)
{
	const struct ib_uverbs_reg_mr *request = command->request;
	struct ib_uverbs_reg_mr_resp *response = command->response;
	struct pd *pd = object_find(command->context, OBJECT_PD, request->pd_handle);
	struct mr *mr;
	int ret;

	if (!pd || request->start % PAGE != request->hca_va % PAGE)
		return -EINVAL;
	ret = memory_pin(pd, request->start, request->length, &mr);
	if (!ret)
		response->mr_handle = mr->object.handle;
	return ret;
}

static int dereg_mr(struct command *command)
{
	const struct ib_uverbs_dereg_mr *request = command->request;

	return destroy(command, OBJECT_MR, request->mr_handle);
}

static ino_t inode_of(int fd)
{
	struct stat status;

	must(fstat(fd, &status), "fstat");
	return status.st_ino;
}

static int create_channel(struct command *command)
{
	struct channel *channel = object_create(command->context, OBJECT_CHANNEL, sizeof(*channel));
	int ends[2];

	open_event_file(ends);
	channel->fd = ends[0];
	channel->inode = inode_of(ends[1]);
	*command->fd = ends[1];
	return 0;
}

static struct channel *find_channel(struct context *context, int program_fd)
{
	int fd = context_borrow_fd(context, program_fd);
	struct object *object;

	if (fd < 0)
		return NULL;
	LIST_FOREACH(object, &context->objects, entry)
		if (object->kind == OBJECT_CHANNEL &&
		    ((struct channel *)object)->inode == inode_of(fd))
			break;
	close(fd);
	return (struct channel *)object;
}

static int create_cq(struct command *command)
{
	const struct ib_uverbs_create_cq *request = command->request;
	struct ib_uverbs_create_cq_resp *response = command->response;
	struct channel *channel = NULL;
	struct cq *cq;

	if (request->comp_vector)
		return -EINVAL;
	if (request->comp_channel >= 0) {
		channel = find_channel(command->context, request->comp_channel);
		if (!channel)
			return -EBADF;
	}
	cq = object_create(command->context, OBJECT_CQ, sizeof(*cq));
	cq->cookie = request->user_handle;
	cq->channel = channel;
	response->cq_handle = cq->object.handle;
	return 0;
}

static int destroy_cq(struct command *command)
{
	const struct ib_uverbs_destroy_cq *request = command->request;

	return destroy(command, OBJECT_CQ, request->cq_handle);
}

static int add_cisco_details(struct command *command, const struct qp *qp, struct qp_response *out)
{
	const struct qp_request *wanted = command->private_request;
	struct resource_record records[16];

	out->version = MIN(wanted->version, card.options.module == MODULE_CISCO ? 2U : 1U);
	if (out->version >= 2) {
		out->cq_interrupts[SEND] = qp->cq_indices[SEND];
		out->cq_interrupts[RECEIVE] = qp->cq_indices[RECEIVE];
		out->bar_head_length = bar_head_length();
		command->context->knows_bar_head = true;
	}
	if (!out->version)
		return 0;
	out->resource_count =
		bar_describe(qp->vf, records,
			     MIN(COUNT_OF(records), wanted->resources_length / sizeof(*records)));
	return memory_write(command->context, wanted->resources, records,
			    out->resource_count * sizeof(*records));
}

static int describe_qp(struct command *command, const struct qp *qp)
{
	bool shared_cq = qp->cqs[SEND] == qp->cqs[RECEIVE];
	struct qp_response out = {
		.vf = qp->vf->id,
		.bar_bus_address = bar_bus_address(qp->vf),
		.bar_length = bar_length(),
		.wq_count = 1,
		.rq_count = 1,
		.cq_count = shared_cq ? 1 : 2,
		.wqs = { qp->queues[SEND].index },
		.rqs = { qp->queues[RECEIVE].index },
		.cqs = { qp->cq_indices[RECEIVE], shared_cq ? 0 : qp->cq_indices[SEND] },
		.transport = TRANSPORT_UDP,
	};

	if (card.options.module != MODULE_MAINLINE && add_cisco_details(command, qp, &out))
		return -EFAULT;
	respond_privately(command, &out, sizeof(out));
	return 0;
}

static int create_qp(struct command *command)
{
	const struct ib_uverbs_create_qp *request = command->request;
	const struct qp_request *wanted = command->private_request;
	struct ib_uverbs_create_qp_resp *response = command->response;
	struct pd *pd = object_find(command->context, OBJECT_PD, request->pd_handle);
	struct cq *send_cq = object_find(command->context, OBJECT_CQ, request->send_cq_handle);
	struct cq *receive_cq = object_find(command->context, OBJECT_CQ, request->recv_cq_handle);
	struct qp *qp;
	int ret;

	if (!pd || !send_cq || !receive_cq || wanted->transport != TRANSPORT_UDP)
		return -EINVAL;
	if (request->qp_type != QP_TYPE_UD)
		return -EOPNOTSUPP;
	if (command->private_room < sizeof(struct qp_response)) {
		violation("CREATE_QP leaves %zu bytes for a private response of %zu",
			  command->private_room, sizeof(struct qp_response));
		return -EFAULT;
	}
	ret = qp_create(pd, send_cq, receive_cq, wanted->socket, &qp);
	if (ret)
		return ret;
	qp->cookie = request->user_handle;
	response->qp_handle = qp->object.handle;
	response->qpn = ntohs(qp->address.sin_port);
	ret = describe_qp(command, qp);
	if (ret)
		object_destroy(&qp->object);
	return ret;
}

static int modify_qp(struct command *command)
{
	const struct ib_uverbs_modify_qp *request = command->request;
	struct qp *qp = object_find(command->context, OBJECT_QP, request->qp_handle);

	if (!qp || !(request->attr_mask & ATTRIBUTE_STATE))
		return -EINVAL;
	return qp_modify(qp, request->qp_state);
}

static int destroy_qp(struct command *command)
{
	const struct ib_uverbs_destroy_qp *request = command->request;

	return destroy(command, OBJECT_QP, request->qp_handle);
}

#define VERB(number, handler, layout, response_length, acquires)                              \
	[IB_USER_VERBS_CMD_##number] = { #number, handler, sizeof(struct ib_uverbs_##layout), \
					 response_length, acquires }
#define ANSWERED(number, handler, layout, acquires) \
	VERB(number, handler, layout, sizeof(struct ib_uverbs_##layout##_resp), acquires)

static const struct verb {
	const char *name;
	int (*handler)(struct command *command);
	size_t request_length, response_length;
	bool acquires; /* and so may be made to fail */
} verbs[] = {
	ANSWERED(GET_CONTEXT, get_context, get_context, true),
	ANSWERED(QUERY_DEVICE, query_device, query_device, false),
	ANSWERED(QUERY_PORT, query_port, query_port, false),
	ANSWERED(ALLOC_PD, alloc_pd, alloc_pd, true),
	VERB(DEALLOC_PD, dealloc_pd, dealloc_pd, 0, false),
	ANSWERED(REG_MR, reg_mr, reg_mr, true),
	VERB(DEREG_MR, dereg_mr, dereg_mr, 0, false),
	ANSWERED(CREATE_COMP_CHANNEL, create_channel, create_comp_channel, true),
	ANSWERED(CREATE_CQ, create_cq, create_cq, true),
	ANSWERED(DESTROY_CQ, destroy_cq, destroy_cq, false),
	ANSWERED(CREATE_QP, create_qp, create_qp, true),
	VERB(MODIFY_QP, modify_qp, modify_qp, 0, true),
	ANSWERED(DESTROY_QP, destroy_qp, destroy_qp, false),
};

static int run(const struct verb *verb, struct command *command, size_t length, size_t room)
{
	if (length < verb->request_length || room < verb->response_length)
		return -ENOSPC;
	if (command->context->events[0] < 0 && verb->handler != get_context)
		return -EINVAL;
	if (verb->acquires && inject_failure())
		return -ENOMEM;
	command->private_request = (const uint8_t *)command->request + verb->request_length;
	command->private_room = room - verb->response_length;
	command->reply->length = verb->response_length;
	if (verb->response_length) {
		memcpy(&command->reply->address, command->request, sizeof(uint64_t));
		if (!command->reply->address)
			return -EFAULT;
	}
	return verb->handler(command);
}

int64_t verbs_write(struct context *context, const struct request *request, struct reply *reply,
		    int *fd)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		uint64_t body[64];
	} in = { 0 };
	struct command command = {
		.context = context,
		.request = in.body,
		.reply = reply,
		.response = reply->data,
		.fd = fd,
	};
	const struct verb *verb;
	int ret;

	if (request->pid != context->pid)
		return -EACCES;
	if (memory_read(context, request->address, &in, MIN(request->length, sizeof(in))))
		return -EFAULT;
	if (request->length < sizeof(in.header) || in.header.in_words * 4U != request->length)
		return -EINVAL;
	if (in.header.command >= COUNT_OF(verbs) || !verbs[in.header.command].handler)
		return -EOPNOTSUPP;
	verb = &verbs[in.header.command];
	ret = run(verb, &command, request->length - sizeof(in.header), in.header.out_words * 4U);
	trace("%d: %s: %s", context->pid, verb->name, strerror(-ret));
	return ret ? ret : (int64_t)request->length;
}
