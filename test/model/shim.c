/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Preloaded into the programs under test. Opening a node yields a socket to the model, and
 * write(), mmap() and close() on such a socket become requests. It keeps no table of
 * descriptors, so they can be duplicated and inherited like any other.
 */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/model/protocol.h"

#define EXPORT __attribute__((visibility("default")))
#define ALIAS(target) __attribute__((visibility("default"), alias(#target)))

/* The definition that ours hides. */
#define NEXT(name) ((__typeof__(&(name)))find_next(&next_##name, #name))

static _Atomic(void *) next_openat, next_write, next_mmap, next_close;
static atomic_bool opened_node;

static void *find_next(_Atomic(void *) *cache, const char *name)
{
	if (!*cache)
		*cache = dlsym(RTLD_NEXT, name);
	return *cache;
}

static int fail_with(int error)
{
	errno = error;
	return -1;
}

static bool is_model(int fd)
{
	struct sockaddr_un peer = { 0 };
	socklen_t length = sizeof(peer);
	int saved = errno;
	bool found = !getpeername(fd, (struct sockaddr *)&peer, &length) &&
		     peer.sun_family == AF_UNIX && !peer.sun_path[0] &&
		     !strncmp(peer.sun_path + 1, SOCKET_PREFIX, strlen(SOCKET_PREFIX));

	errno = saved;
	return found;
}

/* Returns the descriptor that came with the reply, or -1. */
static int call(int fd, enum call kind, uint64_t address, uint64_t length, bool shared,
		struct reply *reply)
{
	struct request request;
	int pair[2], attached = -1;
	bool sent;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair)) {
		reply->result = -errno;
		return -1;
	}
	memset(&request, 0, sizeof(request)); /* the padding too, for valgrind */
	request.call = kind;
	request.pid = getpid();
	request.address = address;
	request.length = length;
	request.shared = shared;
	sent = send_with_fd(fd, &request, sizeof(request), pair[1]) > 0;
	NEXT(close)(pair[1]);
	if (!sent || receive_with_fd(pair[0], reply, sizeof(*reply), &attached) <= 0)
		reply->result = -EIO;
	NEXT(close)(pair[0]);
	return attached;
}

static int connect_for(enum call kind, int flags)
{
	struct sockaddr_un address;
	socklen_t length = model_address(&address);
	struct reply reply = { .result = -ENODEV };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | (flags & O_CLOEXEC ? SOCK_CLOEXEC : 0), 0);

	if (fd < 0)
		return -1;
	if (length && !connect(fd, (struct sockaddr *)&address, length))
		call(fd, kind, 0, 0, false, &reply);
	if (reply.result >= 0)
		return fd;
	NEXT(close)(fd);
	return fail_with(-reply.result);
}

static bool in_node_dir(int fd)
{
	struct stat file, dir;

	return !fstat(fd, &file) && !stat(NODE_DIR, &dir) && file.st_dev == dir.st_dev;
}

static int open_file(int dir, const char *path, int flags, mode_t mode)
{
	int fd = NEXT(openat)(dir, path, flags, mode);
	bool node;

	if (fd < 0)
		return fd;
	node = !strncmp(basename(path), "uverbs", strlen("uverbs"));
	if ((!node && strcmp(path, CONTROL_PATH) != 0) || !in_node_dir(fd))
		return fd;
	NEXT(close)(fd);
	if (node)
		opened_node = true;
	return connect_for(node ? CALL_OPEN_NODE : CALL_OPEN_CONTROL, flags);
}

static mode_t mode_argument(int flags, va_list arguments)
{
	bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;

	return creates ? va_arg(arguments, mode_t) : 0;
}

EXPORT int open(const char *file, int oflag, ...)
{
	va_list arguments;
	mode_t mode;

	va_start(arguments, oflag);
	mode = mode_argument(oflag, arguments);
	va_end(arguments);
	return open_file(AT_FDCWD, file, oflag, mode);
}

EXPORT int openat(int fd, const char *file, int oflag, ...)
{
	va_list arguments;
	mode_t mode;

	va_start(arguments, oflag);
	mode = mode_argument(oflag, arguments);
	va_end(arguments);
	return open_file(fd, file, oflag, mode);
}

static int fortified_open(const char *path, int flags)
{
	return open_file(AT_FDCWD, path, flags, 0);
}

static int fortified_openat(int dir, const char *path, int flags)
{
	return open_file(dir, path, flags, 0);
}

EXPORT ssize_t write(int fd, const void *buf, size_t n)
{
	struct reply reply;
	int attached;

	if (!is_model(fd))
		return NEXT(write)(fd, buf, n);
	attached = call(fd, CALL_WRITE, (uintptr_t)buf, n, false, &reply);
	if (reply.result < 0)
		return fail_with(-reply.result);
	if (attached >= 0)
		memcpy(reply.data, &attached, sizeof(attached));
	/* Copied here so that memory checkers see the response being written. */
	if (reply.length)
		memcpy((void *)(uintptr_t)reply.address, reply.data, reply.length);
	return reply.result;
}

EXPORT void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
	struct reply reply;
	void *mapping;
	int bar;

	if (flags & MAP_ANONYMOUS || !is_model(fd))
		return NEXT(mmap)(addr, len, prot, flags, fd, offset);
	bar = call(fd, CALL_MMAP, offset, len, flags & MAP_SHARED, &reply);
	if (reply.result < 0) {
		errno = -reply.result;
		return MAP_FAILED;
	}
	mapping = NEXT(mmap)(addr, len, prot, flags, bar, reply.result);
	NEXT(close)(bar);
	return mapping;
}

EXPORT int close(int fd)
{
	struct reply reply;

	if (opened_node && is_model(fd))
		call(fd, CALL_CLOSE, 0, 0, false, &reply);
	return NEXT(close)(fd);
}

/* A process that is killed cannot clean up, so the model has to know the difference. */
__attribute__((destructor)) static void announce_exit(void)
{
	int fd = opened_node ? connect_for(CALL_EXIT, O_CLOEXEC) : -1;

	if (fd >= 0)
		NEXT(close)(fd);
}

/* ASan otherwise refuses to start behind a preloaded library. */
static const char *asan_options(void)
{
	return "verify_asan_link_order=0";
}

ALIAS(asan_options) const char *__asan_default_options(void);
ALIAS(fortified_open) int __open_2(const char *path, int flags);
ALIAS(fortified_open) int __open64_2(const char *path, int flags);
ALIAS(fortified_openat) int __openat_2(int dir, const char *path, int flags);
ALIAS(fortified_openat) int __openat64_2(int dir, const char *path, int flags);
/* NOLINTBEGIN(readability-redundant-declaration): these are the definitions */
ALIAS(open) int open64(const char *file, int oflag, ...);
ALIAS(openat) int openat64(int fd, const char *file, int oflag, ...);
ALIAS(mmap) void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset);
/* NOLINTEND(readability-redundant-declaration) */
