/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_rma(3) on reliable endpoints. */
#include "usnic/ep/reliable.h"
#include "usnic/log.h"
#include "usnic/util/iov.h"

static ssize_t post(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t direction,
		    uint64_t flags)
{
	struct fi_rma_iov ranges[USNIC_RMA_IOV_LIMIT];

	if (msg->iov_count > USNIC_IOV_LIMIT || msg->rma_iov_count > USNIC_RMA_IOV_LIMIT)
		return log_error(-FI_EINVAL, EP_DATA, "RMA takes at most %d iovecs and %d ranges",
				 USNIC_IOV_LIMIT, USNIC_RMA_IOV_LIMIT);

	size_t length = iov_length(msg->msg_iov, msg->iov_count);
	size_t left = length;

	if (length > USNIC_MAX_MSG_SIZE)
		return log_error(-FI_EMSGSIZE, EP_DATA, "%zu bytes are more than the max_msg_size",
				 length);
	/* The local buffers say how much moves; the ranges may be longer. */
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		ranges[i] = msg->rma_iov[i];
		ranges[i].len = MIN(ranges[i].len, left);
		left -= ranges[i].len;
	}
	if (left)
		return log_error(-FI_EINVAL, EP_DATA,
				 "the remote ranges are %zu bytes shorter than the local buffers",
				 left);

	struct tx_request request = {
		.kind = FI_RMA | direction,
		.context = msg->context,
		.ranges = ranges,
		.range_count = msg->rma_iov_count,
	};

	if (direction == FI_READ) {
		request.type = FRAME_READ;
		request.flags = flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA);
		request.result = msg->msg_iov;
		request.result_count = msg->iov_count;
	} else {
		request.type = FRAME_WRITE;
		request.flags = flags;
		request.data = msg->data;
		request.iov = msg->msg_iov;
		request.iov_count = msg->iov_count;
		request.length = length;
	}
	return reliable_post_tx(ep, msg->addr, &request);
}

static ssize_t post_vector(struct fid_ep *ep, uint64_t direction, const struct iovec *iov,
			   size_t count, fi_addr_t peer, uint64_t addr, uint64_t key, uint64_t data,
			   void *context, uint64_t flags)
{
	struct fi_rma_iov range = { addr, SIZE_MAX, key };
	struct fi_msg_rma msg = { iov, NULL, count, peer, &range, 1, context, data };

	return post(ep, &msg, direction, flags);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return post_vector(ep, FI_READ, iov, count, peer, addr, key, 0, context,
			   reliable_tx_flags(ep));
}

static ssize_t rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer,
			uint64_t addr, uint64_t key, void *context)
{
	return rma_readv(ep, ONE_IOV(buf, len), NULL, 1, peer, addr, key, context);
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post(ep, msg, FI_READ, reliable_given_flags(flags));
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return post_vector(ep, FI_WRITE, iov, count, peer, addr, key, 0, context,
			   reliable_tx_flags(ep));
}

static ssize_t rma_write(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t peer,
			 uint64_t addr, uint64_t key, void *context)
{
	return rma_writev(ep, ONE_IOV(buf, len), NULL, 1, peer, addr, key, context);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post(ep, msg, FI_WRITE, reliable_given_flags(flags));
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer,
			  uint64_t addr, uint64_t key)
{
	return post_vector(ep, FI_WRITE, ONE_IOV(buf, len), 1, peer, addr, key, 0, NULL,
			   INJECT_FLAGS);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t addr, uint64_t key,
			     void *context)
{
	return post_vector(ep, FI_WRITE, ONE_IOV(buf, len), 1, peer, addr, key, data, context,
			   reliable_tx_flags(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t peer, uint64_t addr, uint64_t key)
{
	return post_vector(ep, FI_WRITE, ONE_IOV(buf, len), 1, peer, addr, key, data, NULL,
			   INJECT_FLAGS | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma reliable_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
