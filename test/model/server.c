/* SPDX-License-Identifier: BSD-2-Clause */
/* Answers the shim. */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>

#include "test/model/model.h"

static int listener = -1, poller = -1;

static void watch(int fd, struct context *context)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = context };

	must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

int server_open(void)
{
	struct sockaddr_un address;
	socklen_t length;
	uint64_t number;
	char id[32];

	must(getrandom(&number, sizeof(number), 0), "getrandom");
	snprintf(id, sizeof(id), "%" PRIx64, number);
	must(setenv(ID_VARIABLE, id, 0), "setenv");
	length = model_address(&address);
	listener = must(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket");
	if (bind(listener, (struct sockaddr *)&address, length))
		err(EXIT_USAGE, "this command already has a model on this host");
	must(listen(listener, SOMAXCONN), "listen");
	poller = must(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
	watch(listener, NULL);
	return poller;
}

static int64_t write_control(const struct context *context, const struct request *request)
{
	char text[PATH_MAX] = "";

	if (request->length >= sizeof(text) ||
	    memory_read(context, request->address, text, request->length))
		return -EINVAL;
	if (request->length && text[request->length - 1] == '\n')
		text[request->length - 1] = '\0';
	return inject(text) ? -EINVAL : (int64_t)request->length;
}

static void note_exit(pid_t pid)
{
	struct context *context;

	LIST_FOREACH(context, &card.contexts, entry)
		context->exited |= context->pid == pid;
}

static int64_t handle(struct context *context, const struct request *request, struct reply *reply,
		      int *fd)
{
	int64_t offset;
	int bar;

	switch (request->call) {
	case CALL_OPEN_NODE:
		return card.vanished ? -ENODEV : 0;
	case CALL_EXIT:
		note_exit(request->pid);
		context->control = true;
		return 0;
	case CALL_OPEN_CONTROL:
		context->control = true;
		return 0;
	case CALL_CLOSE:
		context->closed |= request->pid == context->pid;
		return 0;
	case CALL_WRITE:
		if (context->control)
			return write_control(context, request);
		return card.vanished ? -EIO : verbs_write(context, request, reply, fd);
	case CALL_MMAP:
		if (card.vanished)
			return -EIO;
		offset = inject_failure() ? -ENOMEM : bar_map(context, request, &bar);
		if (offset >= 0)
			*fd = must(dup(bar), "dup");
		return offset;
	}
	return -EINVAL;
}

static void serve(struct context *context)
{
	struct request request;
	struct reply reply;
	int caller, fd = -1;

	if (receive_with_fd(context->fd, &request, sizeof(request), &caller) <= 0) {
		must(epoll_ctl(poller, EPOLL_CTL_DEL, context->fd, NULL), "epoll_ctl");
		context_destroy(context);
		return;
	}
	if (caller < 0) {
		violation("process %d wrote to the model with a call other than write()",
			  context->pid);
		return;
	}
	memset(&reply, 0, sizeof(reply));
	reply.result = handle(context, &request, &reply, &fd);
	send_with_fd(caller, &reply, sizeof(reply), fd);
	close(caller);
	if (fd >= 0)
		close(fd);
}

void server_work(void)
{
	struct epoll_event event;

	while (epoll_wait(poller, &event, 1, 0) == 1) {
		if (event.data.ptr) {
			serve(event.data.ptr);
		} else {
			int fd = must(accept4(listener, NULL, NULL, SOCK_CLOEXEC), "accept");

			watch(fd, context_create(fd));
		}
	}
}
