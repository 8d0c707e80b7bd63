/* SPDX-License-Identifier: BSD-2-Clause */
/* The register sequences are those of Linux's enic driver and of libfabric's provider. */
#include "usd/vic/qp.h"

#include <errno.h>

#include "usd/base.h"
#include "usd/log.h"

#define STOP_PATIENCE_MS 500
#define STOP_NAP_NS 10000

static int await_stop(const void *block, uint64_t deadline)
{
	uint32_t running;

	for (bool is_late = false; (running = vic_read(block, VIC_RUNNING));) {
		if (running == VIC_GONE && vic_read(block, VIC_RING_ENTRIES) == VIC_GONE)
			return -ENODEV;
		if (is_late)
			return -ETIMEDOUT;
		is_late = usd_coarse_ms() > deadline;
		nanosleep(&(struct timespec){ .tv_nsec = STOP_NAP_NS }, NULL);
	}
	return 0;
}

/* Returns 0, -ENODEV, or -ETIMEDOUT, which it logs. */
static int stop_queues(const struct vic_qp *qp)
{
	uint64_t deadline = usd_coarse_ms() + STOP_PATIENCE_MS;

	vic_write(qp->bar.wq, VIC_ENABLE, 0);
	vic_write(qp->bar.rq, VIC_ENABLE, 0);

	int send = await_stop(qp->bar.wq, deadline);
	int recv = await_stop(qp->bar.rq, deadline);

	/* Stopped only once, a receive queue may later use descriptors that it had cached. */
	if (!recv) {
		vic_write(qp->bar.rq, VIC_ENABLE, 0);
		recv = await_stop(qp->bar.rq, usd_coarse_ms() + STOP_PATIENCE_MS);
	}

	int ret = send ? send : recv;

	if (ret == -ETIMEDOUT)
		return usd_fail(ret, "%s: a %s queue did not stop within %d ms", qp->device->name,
				send ? "send" : "receive", STOP_PATIENCE_MS);
	return ret;
}

static void set_up_completions(void *block, const struct vic_ring *ring)
{
	vic_write_address(block, VIC_RING_ADDRESS, ring->completions);
	vic_write(block, VIC_RING_ENTRIES, (uint32_t)ring->mask + 1);
	vic_write(block, VIC_CQ_FLOW_CONTROL, 0);
	vic_write(block, VIC_CQ_COLOUR_ON, 1);
	vic_write(block, VIC_CQ_HEAD, 0);
	vic_write(block, VIC_CQ_TAIL, 0);
	vic_write(block, VIC_CQ_TAIL_COLOUR, 1);
	vic_write(block, VIC_CQ_INTERRUPT, 0);
	vic_write(block, VIC_CQ_WRITE_ENTRIES, 1);
	vic_write(block, VIC_CQ_WRITE_MESSAGES, 0);
	vic_write(block, VIC_CQ_VECTOR, 0);
	vic_write_address(block, VIC_CQ_MESSAGE_ADDRESS, NULL);
}

static void set_up_descriptors(void *block, const struct vic_ring *ring, uint32_t cq)
{
	vic_write_address(block, VIC_RING_ADDRESS, ring->descriptors);
	vic_write(block, VIC_RING_ENTRIES, (uint32_t)ring->mask + 1);
	vic_write(block, VIC_FETCH_INDEX, 0);
	vic_write(block, VIC_POSTED_INDEX, 0);
	vic_write(block, VIC_CQ_INDEX, cq);
}

static void set_up_queues(const struct vic_bar *bar, const struct vic_grant *grant,
			  const struct vic_ring *send, const struct vic_ring *recv)
{
	vic_to_card_barrier();
	set_up_completions(bar->send_cq, send);
	set_up_completions(bar->recv_cq, recv);

	set_up_descriptors(bar->wq, send, grant->send_cq);
	vic_write(bar->wq, VIC_WQ_ERROR_INTERRUPT, 0);
	vic_write(bar->wq, VIC_WQ_ERROR_VECTOR, 0);
	vic_write(bar->wq, VIC_WQ_ERROR_STATUS, 0);

	set_up_descriptors(bar->rq, recv, grant->recv_cq);
	vic_write(bar->rq, VIC_RQ_ERROR_INTERRUPT, 0);
	vic_write(bar->rq, VIC_RQ_ERROR_VECTOR, 0);
	vic_write(bar->rq, VIC_RQ_ERROR_STATUS, 0);
	vic_write(bar->rq, VIC_ENABLE, 0); /* makes the card adopt the new fetch index */
}

static int start_queues(struct vic_qp *qp, const struct vic_grant *grant, struct vic_ring *send,
			struct vic_ring *recv)
{
	int ret = stop_queues(qp); /* the VF's last user may have left them running */

	if (!ret) {
		set_up_queues(&qp->bar, grant, send, recv);
		ret = stop_queues(qp);
	}
	if (ret == -ETIMEDOUT)
		return ret;
	if (!ret)
		ret = vic_activate_qp(&qp->device->context, qp->handle);
	if (ret)
		return usd_fail(ret, "%s: cannot start the queues of VF %u", qp->device->name,
				grant->vf);
	vic_write(qp->bar.rq, VIC_ENABLE, 1);
	vic_write(qp->bar.wq, VIC_ENABLE, 1);
	send->registers = qp->bar.wq;
	send->name = grant->wq << VIC_DONE_QUEUE_SHIFT;
	recv->registers = qp->bar.rq;
	recv->name = grant->rq << VIC_DONE_QUEUE_SHIFT;
	return 0;
}

static int explain_refusal(const struct vic_device *device, int error)
{
	if (error == -ENOMEM)
		return vic_refuse_for_lack_of_vf(device->name);
	if (error == -EPERM)
		return usd_fail(-ENETDOWN, "%s: cannot create a queue while the link is down",
				device->name);
	if (error == -EFAULT)
		return usd_fail(
			-EADDRNOTAVAIL,
			"%s: the card refuses to steer the port; its address must be the interface's first",
			device->name);
	return usd_fail(error, "%s: the kernel refuses to create a queue", device->name);
}

static int create_cq(const struct vic_device *device, const struct vic_ring *ring, uint32_t *handle)
{
	int ret = vic_create_cq(&device->context, (uint32_t)ring->mask + 1, handle);

	return ret ? usd_fail(ret, "%s: cannot create a completion queue", device->name) : 0;
}

int vic_qp_open(struct vic_qp *qp, struct vic_device *device, int socket, struct vic_ring *send,
		struct vic_ring *recv)
{
	const struct vic_context *context = &device->context;
	struct vic_grant grant;
	int ret;

	qp->device = device;
	ret = create_cq(device, send, &qp->send_cq);
	if (ret)
		return ret;
	ret = create_cq(device, recv, &qp->recv_cq);
	if (ret)
		goto destroy_send_cq;
	vic_watch_start(device, &qp->watch);
	ret = vic_create_qp(context,
			    &(struct vic_qp_request){ .cookie = qp->watch.cookie,
						      .socket = socket,
						      .send_cq = qp->send_cq,
						      .recv_cq = qp->recv_cq,
						      .send_entries = (uint32_t)send->mask + 1,
						      .recv_entries = (uint32_t)recv->mask + 1 },
			    &grant);
	if (ret) {
		ret = explain_refusal(device, ret);
		goto stop_watch;
	}
	qp->handle = grant.handle;
	ret = vic_bar_map(&qp->bar, context, &grant, device->name);
	if (ret)
		goto destroy_qp;
	ret = start_queues(qp, &grant, send, recv);
	if (!ret)
		return 0;

	vic_bar_unmap(&qp->bar);
destroy_qp:
	vic_destroy_qp(context, qp->handle);
stop_watch:
	vic_watch_stop(device, &qp->watch);
	vic_destroy_cq(context, qp->recv_cq);
destroy_send_cq:
	vic_destroy_cq(context, qp->send_cq);
	return ret;
}

void vic_qp_close(struct vic_qp *qp)
{
	struct vic_device *device = qp->device;

	/* If they will not stop, destroying the QP has the firmware stop them. */
	if (vic_watch_check(device, &qp->watch) != -ENODEV)
		stop_queues(qp);
	vic_bar_unmap(&qp->bar);

	int ret = vic_destroy_qp(&device->context, qp->handle);

	if (ret && ret != -ENODEV)
		usd_fail(ret, "%s: a queue stays in use until the device is closed", device->name);
	vic_watch_stop(device, &qp->watch);
	vic_destroy_cq(&device->context, qp->recv_cq);
	vic_destroy_cq(&device->context, qp->send_cq);
}

void vic_qp_forget(struct vic_qp *qp)
{
	vic_bar_unmap(&qp->bar);
	LIST_REMOVE(&qp->watch, entry); /* a thread of the parent may have held the lock */
}

int vic_qp_check(struct vic_qp *qp)
{
	const char *name = qp->device->name;
	int ret = vic_watch_check(qp->device, &qp->watch);

	if (ret == -ENETRESET)
		usd_warn("%s: the kernel stopped a queue: the link, address or MTU changed", name);
	if (ret)
		return ret;

	uint32_t send = vic_read(qp->bar.wq, VIC_WQ_ERROR_STATUS);
	uint32_t recv = vic_read(qp->bar.rq, VIC_RQ_ERROR_STATUS);

	if (send == VIC_GONE && recv == VIC_GONE)
		return -ENODEV;
	if (!send && !recv)
		return 0;
	usd_warn("%s: a %s queue stopped with error status %#x", name, send ? "send" : "receive",
		 send ? send : recv);
	return -ENETRESET;
}
