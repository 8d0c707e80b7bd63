/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_atomic(3) on reliable endpoints. */
#include "usnic/ep/open.h"
#include "usnic/ep/reliable.h"
#include "usnic/log.h"
#include "usnic/proto/arithmetic.h"
#include "usnic/util/iov.h"

#define ONE_IOC(buf, count) (&(struct fi_ioc){ (void *)(buf), (count) })

/* An array of fi_ioc as the application gave it. */
struct elements {
	const struct fi_ioc *ioc;
	size_t count;
};

struct buffers {
	enum atomic_form form;
	struct elements compare;
	struct elements result;
};

static const struct buffers plain = { .form = ATOMIC_PLAIN };

static size_t element_size(const struct usnic_domain *domain, enum atomic_form form,
			   enum fi_datatype datatype, enum fi_op op)
{
	/* Before 2.0 those numbers end the lists, or lie past their ends. */
	if (((int)op == ARITHMETIC_DIFF || (int)datatype >= ARITHMETIC_FLOAT16) &&
	    domain->api_version < FI_VERSION(2, 0))
		return 0;
	return arithmetic_size(form, datatype, op);
}

/* Returns the length in bytes, or SIZE_MAX past any limit. */
static size_t to_iov(struct iovec iov[USNIC_IOV_LIMIT], struct elements elements, size_t size)
{
	if (elements.count > USNIC_IOV_LIMIT)
		return SIZE_MAX;
	for (size_t i = 0; i < elements.count; i++) {
		if (elements.ioc[i].count > USNIC_MAX_ATOMIC_SIZE)
			return SIZE_MAX;
		iov[i] = (struct iovec){ elements.ioc[i].addr, elements.ioc[i].count * size };
	}
	return iov_length(iov, elements.count);
}

/* Copy exactly @length bytes of @elements to @to; false if they hold fewer. */
static bool gather(char *to, struct elements elements, size_t size, size_t length)
{
	struct iovec iov[USNIC_IOV_LIMIT];

	return to_iov(iov, elements, size) != SIZE_MAX &&
	       iov_gather(to, iov, elements.count, 0, length) == length;
}

/* Cut the ranges to @length bytes; false if they hold fewer. */
static bool to_ranges(struct fi_rma_iov *ranges, const struct fi_msg_atomic *msg, size_t size,
		      size_t length)
{
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_ioc *range = &msg->rma_iov[i];

		ranges[i] =
			(struct fi_rma_iov){ range->addr, MIN(range->count, length / size) * size,
					     range->key };
		length -= ranges[i].len;
	}
	return !length;
}

static ssize_t post(struct fid_ep *ep, const struct fi_msg_atomic *msg,
		    const struct buffers *buffers, uint64_t flags)
{
	enum atomic_form form = buffers->form;
	size_t size = element_size(reliable_of(ep)->base.domain, form, msg->datatype, msg->op);
	size_t inputs = arithmetic_inputs(form, msg->op == FI_ATOMIC_READ);
	struct elements operands = { msg->msg_iov, msg->iov_count };
	struct fi_rma_iov ranges[USNIC_RMA_IOV_LIMIT];
	struct iovec iov[USNIC_IOV_LIMIT], result[USNIC_IOV_LIMIT];
	char payload[2 * USNIC_MAX_ATOMIC_SIZE];

	if (!size)
		return log_error(-FI_EOPNOTSUPP, EP_DATA,
				 "atomic operation %d does not apply to datatype %d in this call",
				 msg->op, msg->datatype);
	if (MAX(operands.count, MAX(buffers->compare.count, buffers->result.count)) >
		    USNIC_IOV_LIMIT ||
	    msg->rma_iov_count > USNIC_RMA_IOV_LIMIT)
		return log_error(-FI_EINVAL, EP_DATA,
				 "atomics take at most %d iovecs and %d ranges", USNIC_IOV_LIMIT,
				 USNIC_RMA_IOV_LIMIT);

	/* A read has no operands, so its results say how much is read. */
	size_t length = to_iov(iov, inputs ? operands : buffers->result, size);
	size_t limit = flags & FI_INJECT ? USNIC_INJECT_SIZE : USNIC_MAX_ATOMIC_SIZE;

	if (length > limit)
		return log_error(-FI_EMSGSIZE, EP_DATA, "this atomic call takes at most %zu bytes",
				 limit);

	size_t result_length = to_iov(iov, buffers->result, size);

	if (!to_ranges(ranges, msg, size, length) ||
	    (inputs > 0 && !gather(payload, operands, size, length)) ||
	    (inputs > 1 && !gather(payload + length, buffers->compare, size, length)) ||
	    (form != ATOMIC_PLAIN && (result_length < length || result_length == SIZE_MAX)))
		return log_error(
			-FI_EINVAL, EP_DATA,
			"an atomic's ranges, comparands and results must cover its operands");

	struct tx_request request = {
		.type = FRAME_ATOMIC,
		.kind = FI_ATOMIC | (form == ATOMIC_PLAIN ? FI_WRITE : FI_READ),
		.flags = flags,
		.context = msg->context,
		.tag = arithmetic_word(form, msg->datatype, msg->op),
		.data = msg->data,
		.iov = ONE_IOV(payload, inputs * length),
		.iov_count = 1,
		.length = inputs * length,
		.result = result,
		.result_count = iov_slice(result, iov, buffers->result.count, 0, length),
		.ranges = ranges,
		.range_count = msg->rma_iov_count,
	};

	return reliable_post_tx(ep, msg->addr, &request);
}

static ssize_t post_vector(struct fid_ep *ep, struct elements operands,
			   const struct buffers *buffers, fi_addr_t peer, uint64_t addr,
			   uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context,
			   uint64_t flags)
{
	struct fi_rma_ioc range = { addr, SIZE_MAX, key };
	struct fi_msg_atomic msg = { operands.ioc, NULL, operands.count, peer, &range, 1,
				     datatype,	   op,	 context,	 0 };

	return post(ep, &msg, buffers, flags);
}

static ssize_t atomic_writev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			     fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op, void *context)
{
	return post_vector(ep, (struct elements){ iov, count }, &plain, peer, addr, key, datatype,
			   op, context, reliable_tx_flags(ep));
}

static ssize_t atomic_write(struct fid_ep *ep, const void *buf, size_t count, void *desc,
			    fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			    enum fi_op op, void *context)
{
	return atomic_writev(ep, ONE_IOC(buf, count), NULL, 1, peer, addr, key, datatype, op,
			     context);
}

static ssize_t atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post(ep, msg, &plain, reliable_given_flags(flags));
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t peer,
			     uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	return post_vector(ep, (struct elements){ ONE_IOC(buf, count), 1 }, &plain, peer, addr, key,
			   datatype, op, NULL, INJECT_FLAGS);
}

static ssize_t atomic_readwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
				 size_t count, struct fi_ioc *results, void **result_desc,
				 size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct buffers buffers = { .form = ATOMIC_FETCH, .result = { results, result_count } };

	return post_vector(ep, (struct elements){ iov, count }, &buffers, peer, addr, key, datatype,
			   op, context, reliable_tx_flags(ep));
}

static ssize_t atomic_readwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
				void *result, void *result_desc, fi_addr_t peer, uint64_t addr,
				uint64_t key, enum fi_datatype datatype, enum fi_op op,
				void *context)
{
	return atomic_readwritev(ep, ONE_IOC(buf, count), NULL, 1, ONE_IOC(result, count), NULL, 1,
				 peer, addr, key, datatype, op, context);
}

static ssize_t atomic_readwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				   struct fi_ioc *results, void **result_desc, size_t result_count,
				   uint64_t flags)
{
	struct buffers buffers = { .form = ATOMIC_FETCH, .result = { results, result_count } };

	return post(ep, msg, &buffers, reliable_given_flags(flags));
}

static ssize_t atomic_compwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
				 size_t count, const struct fi_ioc *compare, void **compare_desc,
				 size_t compare_count, struct fi_ioc *results, void **result_desc,
				 size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct buffers buffers = { ATOMIC_COMPARE,
				   { compare, compare_count },
				   { results, result_count } };

	return post_vector(ep, (struct elements){ iov, count }, &buffers, peer, addr, key, datatype,
			   op, context, reliable_tx_flags(ep));
}

static ssize_t atomic_compwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
				const void *compare, void *compare_desc, void *result,
				void *result_desc, fi_addr_t peer, uint64_t addr, uint64_t key,
				enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_compwritev(ep, ONE_IOC(buf, count), NULL, 1, ONE_IOC(compare, count), NULL, 1,
				 ONE_IOC(result, count), NULL, 1, peer, addr, key, datatype, op,
				 context);
}

static ssize_t atomic_compwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				   const struct fi_ioc *compare, void **compare_desc,
				   size_t compare_count, struct fi_ioc *results, void **result_desc,
				   size_t result_count, uint64_t flags)
{
	struct buffers buffers = { ATOMIC_COMPARE,
				   { compare, compare_count },
				   { results, result_count } };

	return post(ep, msg, &buffers, reliable_given_flags(flags));
}

static int most_elements(const struct usnic_domain *domain, enum atomic_form form,
			 enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	size_t size = element_size(domain, form, datatype, op);

	if (!size)
		return -FI_EOPNOTSUPP;
	*count = USNIC_MAX_ATOMIC_SIZE / size;
	return 0;
}

static int atomic_writevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
			     size_t *count)
{
	return most_elements(reliable_of(ep)->base.domain, ATOMIC_PLAIN, datatype, op, count);
}

static int atomic_readwritevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
				 size_t *count)
{
	return most_elements(reliable_of(ep)->base.domain, ATOMIC_FETCH, datatype, op, count);
}

static int atomic_compwritevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
				 size_t *count)
{
	return most_elements(reliable_of(ep)->base.domain, ATOMIC_COMPARE, datatype, op, count);
}

int atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		 struct fi_atomic_attr *attr, uint64_t flags)
{
	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return log_error(-FI_EBADFLAGS, DOMAIN,
				 "fi_query_atomic takes FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC");

	enum atomic_form form = !flags			 ? ATOMIC_PLAIN :
				flags == FI_FETCH_ATOMIC ? ATOMIC_FETCH :
							   ATOMIC_COMPARE;
	int ret = most_elements(domain_of(domain), form, datatype, op, &attr->count);

	if (!ret)
		attr->size = arithmetic_size(form, datatype, op);
	return ret;
}

struct fi_ops_atomic reliable_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_readwrite,
	.readwritev = atomic_readwritev,
	.readwritemsg = atomic_readwritemsg,
	.compwrite = atomic_compwrite,
	.compwritev = atomic_compwritev,
	.compwritemsg = atomic_compwritemsg,
	.writevalid = atomic_writevalid,
	.readwritevalid = atomic_readwritevalid,
	.compwritevalid = atomic_compwritevalid,
};
