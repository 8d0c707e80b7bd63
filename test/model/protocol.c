/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/model/protocol.h"

#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

union fd_message {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

socklen_t model_address(struct sockaddr_un *address)
{
	const char *id = getenv(ID_VARIABLE);

	if (!id)
		return 0;
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, SOCKET_PREFIX "%.32s",
			id);
}

ssize_t send_with_fd(int sock, const void *data, size_t length, int fd)
{
	struct iovec iov = { (void *)data, length };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };
	union fd_message control = { .space = { 0 } };
	ssize_t sent;

	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	do
		sent = sendmsg(sock, &message, MSG_NOSIGNAL);
	while (sent < 0 && errno == EINTR);
	return sent;
}

ssize_t receive_with_fd(int sock, void *data, size_t length, int *fd)
{
	struct iovec iov = { data, length };
	union fd_message control = { .space = { 0 } };
	struct msghdr message = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t received;

	do
		received = recvmsg(sock, &message, MSG_CMSG_CLOEXEC);
	while (received < 0 && errno == EINTR);
	*fd = -1;
	if (received > 0 && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	return received;
}
