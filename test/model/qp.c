/* SPDX-License-Identifier: BSD-2-Clause */
/* Queue pairs as the kernel module sees them: resources, the steering filter and states. */
#include <errno.h>

#include "test/model/model.h"

static int check_socket(int sock, struct sockaddr_in *address)
{
	int protocol;

	if (getsockopt(sock, SOL_SOCKET, SO_PROTOCOL, &protocol,
		       &(socklen_t){ sizeof(protocol) }) ||
	    getsockname(sock, (struct sockaddr *)address, &(socklen_t){ sizeof(*address) }))
		return -ENOENT;
	if (address->sin_family != AF_INET)
		return -EINVAL;
	if (protocol != IPPROTO_UDP || !card.link.carrier)
		return -EPERM;
	if (!card.link.address.s_addr)
		return -EINVAL;
	if (!address->sin_addr.s_addr)
		return -EACCES;
	if (!address->sin_port)
		return -EBUSY;
	return address->sin_addr.s_addr == card.link.address.s_addr ? 0 : -EFAULT;
}

static void take_cq(struct qp *qp, enum side side, struct cq *cq)
{
	cq->object.users++;
	qp->cqs[side] = cq;
	if (side == SEND && cq == qp->cqs[RECEIVE])
		qp->cq_indices[SEND] = qp->cq_indices[RECEIVE];
	else
		qp->cq_indices[side] = vf_take(qp->vf, RESOURCE_CQ);
	qp->vf->cqs[qp->cq_indices[side]] = cq;
}

int qp_create(struct pd *pd, struct cq *send_cq, struct cq *receive_cq, int program_socket,
	      struct qp **qp_out)
{
	int sock = context_borrow_fd(pd->object.context, program_socket);
	struct sockaddr_in address = { 0 };
	struct vf *vf;
	struct qp *qp;
	int ret;

	if (sock < 0)
		return -ENOENT;
	link_refresh();
	ret = check_socket(sock, &address);
	vf = ret ? NULL : vf_claim(pd, send_cq == receive_cq ? 1 : 2);
	if (!vf) {
		close(sock);
		return ret ? ret : -ENOMEM;
	}
	qp = object_create(pd->object.context, OBJECT_QP, sizeof(*qp));
	qp->pd = pd;
	qp->vf = vf;
	qp->address = address;
	qp->socket = sock;
	pd->object.users++;
	take_cq(qp, RECEIVE, receive_cq);
	take_cq(qp, SEND, send_cq);
	queue_init(&qp->queues[SEND], qp, SEND);
	queue_init(&qp->queues[RECEIVE], qp, RECEIVE);
	wire_divert(sock, true);
	LIST_INSERT_HEAD(&card.qps, qp, entry);
	*qp_out = qp;
	return 0;
}

static void switch_queues(struct qp *qp, bool on)
{
	queue_switch(&qp->queues[SEND], on);
	queue_switch(&qp->queues[RECEIVE], on);
}

static void remove_filter(struct qp *qp)
{
	if (qp->socket < 0)
		return;
	wire_divert(qp->socket, false);
	close(qp->socket);
	qp->socket = -1;
}

static bool is_legal(enum qp_state from, unsigned int to)
{
	switch (to) {
	case QP_RESET:
		return true;
	case QP_INIT:
		return from == QP_RESET || from == QP_RTR || from == QP_RTS;
	case QP_RTR:
		return from == QP_INIT;
	case QP_RTS:
		return from == QP_RTR;
	case QP_ERR:
		return from != QP_ERR;
	default:
		return false;
	}
}

static const char *state_name(unsigned int state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return state < COUNT_OF(names) ? names[state] : "an unknown state";
}

int qp_modify(struct qp *qp, unsigned int state)
{
	bool was_active = qp->state == QP_RTR || qp->state == QP_RTS;

	if (!is_legal(qp->state, state)) {
		/* A driver cannot know of an error that overtakes its command. */
		if (!qp->forced_to_error)
			violation("illegal state change: QP %u from %s to %s",
				  ntohs(qp->address.sin_port), state_name(qp->state),
				  state_name(state));
		return -EINVAL;
	}
	if (state == QP_RTR)
		switch_queues(qp, true);
	else if (state != QP_RTS && was_active)
		switch_queues(qp, false);
	if ((state == QP_RESET || state == QP_ERR) && qp->state != QP_RESET)
		remove_filter(qp);
	qp->state = state;
	qp->forced_to_error = false;
	return 0;
}

void qp_force_error(struct qp *qp)
{
	if (qp->state == QP_RESET || qp->state == QP_ERR)
		return;
	qp_modify(qp, QP_ERR);
	qp->forced_to_error = true;
	context_event(qp->object.context, EVENT_QP_FATAL, qp->cookie);
}

void qp_release(struct qp *qp)
{
	struct vf *vf = qp->vf;

	switch_queues(qp, false);
	remove_filter(qp);
	context_forget_events(qp->object.context, qp->cookie);
	vf->used[RESOURCE_WQ] &= ~(1U << qp->queues[SEND].index);
	vf->used[RESOURCE_RQ] &= ~(1U << qp->queues[RECEIVE].index);
	for (enum side side = SEND; side <= RECEIVE; side++) {
		vf->used[RESOURCE_CQ] &= ~(1U << qp->cq_indices[side]);
		vf->pending_interrupts &= ~(1U << qp->cq_indices[side]);
		vf->cqs[qp->cq_indices[side]] = NULL;
		qp->cqs[side]->object.users--;
	}
	vf_release_if_idle(vf);
	qp->pd->object.users--;
	LIST_REMOVE(qp, entry);
}
