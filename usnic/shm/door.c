/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opening connections. Each side makes the ring that it writes and sends it in
 * a hello, so it can write at once. The opener's hello goes on a new socket and
 * the answer comes back on it. If two hellos cross, each serves as the other's
 * answer, and the connection keeps both sockets.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "usnic/log.h"
#include "usnic/shm/state.h"
#include "usnic/util/clock.h"

#define ACCEPTS_PER_ROUND 4096
/* A caller that we lack the resources for is retried for a while. */
#define RETRY_TIME (10 * MSEC)

static struct shm_conn *find_conn(const struct shm *shm, link_addr address)
{
	struct table_node *node = table_find(&shm->by_address, address);

	return node ? container_of(node, struct shm_conn, by_address) : NULL;
}

static void retry_later(struct shm *shm)
{
	shm->door_at = MIN(shm->door_at, clock_now() + RETRY_TIME);
}

/* Forget a caller whose socket and memory have found another owner. */
static void caller_free(struct shm *shm, struct shm_caller *caller)
{
	TAILQ_REMOVE(&shm->callers, caller, link);
	free(caller);
}

static void caller_drop(struct shm *shm, struct shm_caller *caller)
{
	shm_hang_up(shm, caller->fd);
	shm_peer_unmap(&caller->peer);
	caller_free(shm, caller);
}

static void caller_failed(struct shm *shm, struct shm_caller *caller, int error)
{
	uint64_t now = clock_now();

	if (!caller->give_up_at)
		caller->give_up_at = now + shm->config.patience;
	/* The user's descriptors in flight are at their limit only until other ranks poll. */
	if (error == -ETOOMANYREFS || (error != -EPROTO && now < caller->give_up_at)) {
		retry_later(shm);
		return;
	}
	log_warn(EP_CTRL, "refusing a local peer: %s", strerror(-error));
	caller_drop(shm, caller);
}

/* Returns -EAGAIN once nobody is waiting. */
static int accept_caller(struct shm *shm)
{
	struct shm_caller *caller = calloc(1, sizeof(*caller));

	if (!caller)
		return -ENOMEM;
	caller->fd = accept4(shm->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (caller->fd < 0) {
		int error = -errno;

		free(caller);
		return error;
	}
	TAILQ_INSERT_TAIL(&shm->callers, caller, link);

	int ret = shm_socket_process(caller->fd);

	if (ret >= 0)
		ret = shm_watch(shm, caller->fd, NULL);
	if (ret) {
		log_warn(EP_CTRL, "refusing a local peer: %s", strerror(-ret));
		caller_drop(shm, caller);
	}
	return 0;
}

/* Accept sockets and read their hellos, with no upcall. */
static void gather_callers(struct shm *shm)
{
	int ret = 0;

	for (int i = 0; i < ACCEPTS_PER_ROUND && !ret; i++)
		ret = accept_caller(shm);
	if (ret != -EAGAIN) {
		if (ret && !shm->accept_failing)
			log_warn(EP_CTRL, "cannot accept local peers for now: %s", strerror(-ret));
		retry_later(shm);
	}
	shm->accept_failing = ret && ret != -EAGAIN;

	for (struct shm_caller *caller = TAILQ_FIRST(&shm->callers), *next; caller; caller = next) {
		next = TAILQ_NEXT(caller, link);
		if (caller->peer.ring)
			continue;
		ret = shm_hello_receive(caller->fd, &shm->config, &caller->peer);
		if (ret == -EPIPE)
			caller_drop(shm, caller);
		else if (ret && ret != -EAGAIN)
			caller_failed(shm, caller, ret == -ENOMSG ? -EPROTO : ret);
	}
}

/* Make a connection of @caller, which is gone on success. */
static int answer(struct shm *shm, struct shm_caller *caller, struct shm_conn **conn)
{
	shm_unwatch(shm, caller->fd);

	int ret = shm_conn_create(shm, caller->peer.hello.from, caller->fd, conn);

	if (ret)
		return ret;
	shm_conn_pair(*conn, &caller->peer, caller->fd);
	caller_free(shm, caller);
	return 0;
}

/* @caller has the address of @conn: it is the other half, a leftover, or a successor. */
static void reconcile(struct shm *shm, struct shm_caller *caller, struct shm_conn *conn)
{
	shm_conn_read_socket(conn);

	bool caller_left = shm_socket_hung_up(caller->fd);

	if (!conn->peer.ring && !conn->broken && (caller_left || !conn->hung_up)) {
		shm_unwatch(shm, caller->fd);
		shm_conn_pair(conn, &caller->peer, caller->fd);
		caller_free(shm, caller);
		return;
	}
	/* A peer leaves its older connection first, so this order of checks cannot be fooled. */
	if (caller_left && !shm_socket_hung_up(conn->fd) && !shm_socket_orphaned(conn->fd)) {
		caller_drop(shm, caller);
		return;
	}
	caller->round = 0;
	conn->replaced = true;
	shm_conn_serve(conn);
}

static void admit(struct shm *shm, struct shm_caller *caller)
{
	link_addr from = caller->peer.hello.from;
	struct shm_conn *conn = find_conn(shm, from);

	if (conn) {
		reconcile(shm, caller, conn);
		return;
	}

	int ret = answer(shm, caller, &conn);

	if (ret)
		caller_failed(shm, caller, ret);
	else if (!shm->config.upcalls->accept(shm->config.owner, &conn->link, from, 0))
		shm_conn_free(conn);
}

static struct shm_caller *first_caller_from(const struct shm *shm, link_addr from)
{
	struct shm_caller *caller;

	TAILQ_FOREACH(caller, &shm->callers, link) {
		if (caller->peer.ring && caller->peer.hello.from == from)
			break;
	}
	return caller;
}

/* The next caller to admit in this round. Those of one address go in order. */
static struct shm_caller *next_caller(const struct shm *shm)
{
	struct shm_caller *caller;

	TAILQ_FOREACH(caller, &shm->callers, link) {
		if (caller->peer.ring && caller->round != shm->round &&
		    first_caller_from(shm, caller->peer.hello.from) == caller)
			break;
	}
	return caller;
}

void shm_door_serve(struct shm *shm)
{
	shm->door_at = NEVER;
	shm->round++;
	gather_callers(shm);
	/* Upcalls may connect, which changes the list: search it afresh each time. */
	for (struct shm_caller *caller; (caller = next_caller(shm));) {
		caller->round = shm->round;
		admit(shm, caller);
	}
	shm->door_due = false;
}

void shm_door_close(struct shm *shm)
{
	/* Closing the listener would not turn its queue away while a child has a copy. */
	if (getpid() == shm->pid)
		gather_callers(shm);
	for (struct shm_caller *caller = TAILQ_FIRST(&shm->callers), *next; caller; caller = next) {
		next = TAILQ_NEXT(caller, link);
		caller_drop(shm, caller);
	}
}

static int open_conn(struct shm *shm, link_addr to, struct shm_conn **conn)
{
	int fd = shm_socket_dial(&shm->config, to);

	/* Looking only now ensures that no later hello is from a predecessor of whom we dialled. */
	gather_callers(shm);
	if (!TAILQ_EMPTY(&shm->callers)) {
		shm->door_due = true;
		shm->peers_due = true;
		shm_want_poll(shm);
	}

	struct shm_caller *caller = first_caller_from(shm, to);
	int ret = fd;

	if (caller) {
		/* What a departed caller left is delivered first, on a connection of its own. */
		ret = shm_socket_hung_up(caller->fd) ? -EAGAIN : answer(shm, caller, conn);
	} else if (fd >= 0) {
		ret = shm_conn_create(shm, to, fd, conn);
		if (!ret)
			return 0;
	}
	if (fd >= 0)
		shm_hang_up(shm, fd);
	return ret;
}

int shm_connect(struct shm *shm, link_addr to, void *user, struct link_conn **conn_out)
{
	struct shm_conn *conn = NULL;

	if (shm->destroying)
		return -ESHUTDOWN;
	if (find_conn(shm, to))
		return -EAGAIN;

	int ret = to == shm->config.self ? shm_conn_create(shm, to, -1, &conn) :
					   open_conn(shm, to, &conn);

	if (ret == -EAGAIN || ret == -ETOOMANYREFS)
		return -EAGAIN;
	if (ret == -ENOENT)
		return ret;
	if (ret)
		return log_error(ret, EP_CTRL, "cannot connect to local peer %012" PRIx64 ": %s",
				 to, strerror(-ret));
	conn->link.user = user;
	*conn_out = &conn->link;
	return 0;
}
