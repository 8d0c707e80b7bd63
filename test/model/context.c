/* SPDX-License-Identifier: BSD-2-Clause */
/* Open files on the node: their objects, their events, and what is left when they close. */
#include <errno.h>
#include <stdlib.h>
#include <sys/pidfd.h>

#include "test/model/model.h"

#define MAX_UNREAD_EVENTS 1024

struct event_record {
	uint64_t element;
	uint32_t type, unused;
};

struct context *context_create(int fd)
{
	struct context *context = allocate(sizeof(*context));
	struct ucred peer;

	must(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }), "peer");
	context->fd = fd;
	context->pid = peer.pid;
	context->events[0] = context->events[1] = -1;
	LIST_INSERT_HEAD(&card.contexts, context, entry);
	return context;
}

static void check_for_leaks(const struct context *context)
{
	unsigned int left[OBJECT_PD + 1] = { 0 };
	const struct object *object;

	if (card.options.allow_leaks || card.vanished || (!context->closed && !context->exited))
		return;
	LIST_FOREACH(object, &context->objects, entry)
		left[object->kind]++;
	if (left[OBJECT_QP] || left[OBJECT_CQ] || left[OBJECT_MR])
		violation("leak: process %d %s with %u QPs, %u CQs and %u memory regions left"
			  " (see --allow-leaks)",
			  context->pid, context->closed ? "closed the node" : "exited",
			  left[OBJECT_QP], left[OBJECT_CQ], left[OBJECT_MR]);
	else if (card.options.strict && !context->closed && !context->control)
		violation("leak: process %d exited with the node open", context->pid);
}

void context_destroy(struct context *context)
{
	check_for_leaks(context);
	/* Newest first, so each object goes before those it uses. */
	for (struct object *object = LIST_FIRST(&context->objects), *next; object; object = next) {
		next = LIST_NEXT(object, entry);
		object_destroy(object);
	}
	if (context->events[0] >= 0) {
		close(context->events[0]);
		close(context->events[1]);
	}
	close(context->fd);
	LIST_REMOVE(context, entry);
	free(context);
}

void context_event(struct context *context, enum event_type type, uint64_t element)
{
	struct event_record record = { .element = element, .type = type };

	if (context->events[0] < 0)
		return;
	trace("%d: event %d", context->pid, type);
	send(context->events[0], &record, sizeof(record), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void context_broadcast(enum event_type type)
{
	struct context *context;

	LIST_FOREACH(context, &card.contexts, entry)
		context_event(context, type, type == EVENT_DEVICE_FATAL ? 0 : 1 /* the port */);
}

/* The kernel withdraws the unread events of a QP that is destroyed. */
void context_forget_events(struct context *context, uint64_t cookie)
{
	struct event_record kept[MAX_UNREAD_EVENTS];
	size_t count = 0;

	while (count < COUNT_OF(kept) &&
	       recv(context->events[1], &kept[count], sizeof(*kept), MSG_DONTWAIT) > 0)
		count += kept[count].type != EVENT_QP_FATAL || kept[count].element != cookie;
	for (size_t i = 0; i < count; i++)
		send(context->events[0], &kept[i], sizeof(*kept), MSG_DONTWAIT | MSG_NOSIGNAL);
}

int context_borrow_fd(const struct context *context, int fd)
{
	int process = pidfd_open(context->pid, 0), copy;

	if (process < 0)
		return -errno;
	copy = pidfd_getfd(process, fd, 0);
	close(process);
	return copy < 0 ? -EBADF : copy;
}

static struct object *find_handle(struct context *context, uint32_t handle)
{
	struct object *object;

	LIST_FOREACH(object, &context->objects, entry)
		if (object->handle == handle)
			break;
	return object;
}

void *object_create(struct context *context, enum object_kind kind, size_t size)
{
	struct object *object = allocate(size), *newest = LIST_FIRST(&context->objects);

	/* As in the kernel, 0 is a handle and handles are used again. */
	*object = (struct object){
		.context = context,
		.kind = kind,
		.handle = newest ? newest->handle + 1 : 0,
	};
	LIST_INSERT_HEAD(&context->objects, object, entry);
	return object;
}

void *object_find(struct context *context, enum object_kind kind, uint32_t handle)
{
	struct object *object = find_handle(context, handle);

	return object && object->kind == kind ? object : NULL;
}

static void release_pd(struct pd *pd)
{
	struct vf *vf = pd->reserved;

	pd->reserved = NULL;
	if (vf)
		vf_release_if_idle(vf);
}

void object_destroy(struct object *object)
{
	if (object->kind == OBJECT_QP) {
		qp_release((struct qp *)object);
	} else if (object->kind == OBJECT_MR) {
		struct mr *mr = (struct mr *)object;

		LIST_REMOVE(mr, entry);
		mr->pd->object.users--;
	} else if (object->kind == OBJECT_CHANNEL) {
		close(((struct channel *)object)->fd);
	} else if (object->kind == OBJECT_PD) {
		release_pd((struct pd *)object);
	}
	LIST_REMOVE(object, entry);
	free(object);
}
