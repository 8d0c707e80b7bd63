/* SPDX-License-Identifier: BSD-2-Clause */
/* The system calls that the shim forwards to the model. */
#ifndef MODEL_PROTOCOL_H
#define MODEL_PROTOCOL_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

#define NODE_DIR "/dev/infiniband"
#define CONTROL_PATH NODE_DIR "/control"
/* Shared by nested models. Abstract socket names are per host, so each host has its own card. */
#define ID_VARIABLE "VIC_MODEL_ID"
#define SOCKET_PREFIX "vic-model/"

enum call {
	CALL_OPEN_NODE,
	CALL_OPEN_CONTROL,
	CALL_WRITE,
	CALL_MMAP,
	CALL_CLOSE,
	CALL_EXIT, /* the caller is ending in good order */
};

/* Carries a socket for the reply, so that threads and forked children never share one. */
struct request {
	enum call call;
	pid_t pid;
	uint64_t address; /* of the bytes written, or the file offset to map */
	uint64_t length;
	bool shared;
};

/* May carry a descriptor: the file to map, or one whose number goes first in the data. */
struct reply {
	int64_t result; /* a length, the offset to map, or a negative errno */
	uint64_t address;
	uint32_t length;
	_Alignas(uint64_t) uint8_t data[256]; /* for the caller to copy to the address */
};

/* Returns the length of the address, or 0 outside a model. */
socklen_t model_address(struct sockaddr_un *address);

/* A descriptor of -1 means none. Both return as sendmsg() and recvmsg() do. */
ssize_t send_with_fd(int sock, const void *data, size_t length, int fd);
ssize_t receive_with_fd(int sock, void *data, size_t length, int *fd);

#endif
