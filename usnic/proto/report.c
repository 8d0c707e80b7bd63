/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/proto/report.h"

#include <stdio.h>

#include "usnic/address.h"

const struct failure connection_ended = { FI_ECANCELED, "the connection has ended" };

struct failure peer_failure(const struct peer *peer)
{
	static const struct failure failures[] = {
		[LINK_CLOSED] = { FI_ECONNRESET, "it closed its endpoint" },
		[LINK_RESTARTED] = { FI_ECONNRESET, "it restarted, or dropped the connection" },
		[LINK_REFUSED] = { FI_ECONNREFUSED, "nothing listens at its address" },
		[LINK_TIMED_OUT] = { FI_ETIMEDOUT,
				     "no answer within FI_USNIC_PEER_TIMEOUT: it is down, cut off, or of another job" },
		[LINK_UNREACHABLE] = { FI_EHOSTUNREACH, "there is no route to it" },
		[LINK_BROKEN] = { FI_ECONNABORTED, "the connection was broken off" },
	};

	return peer->ep->disconnected ? connection_ended : failures[peer->end];
}

struct failure status_failure(enum frame_status status)
{
	static const struct failure failures[STATUS_COUNT] = {
		[STATUS_BAD_KEY] = { FI_EKEYREJECTED, "it has no region with that key" },
		[STATUS_NO_ACCESS] = { FI_EACCES,
				       "the range leaves its region, or the region forbids that access" },
		[STATUS_REVOKED] = { FI_EACCES, "it closed the region during the transfer" },
		[STATUS_UNSUPPORTED] = { FI_EOPNOTSUPP,
					 "its endpoint does not serve that operation" },
	};

	return failures[status];
}

size_t failure_text(struct failure failure, link_addr peer, char text[USNIC_MAX_ERR_DATA])
{
	char address[ADDRESS_TEXT_SIZE];

	if (peer)
		snprintf(text, USNIC_MAX_ERR_DATA, "peer %s: %s", address_text(peer, address),
			 failure.cause);
	else
		snprintf(text, USNIC_MAX_ERR_DATA, "%s", failure.cause);
	return strlen(text) + 1;
}

void report_failure(struct usnic_cq *cq, const struct fi_cq_tagged_entry *entry,
		    struct failure failure, link_addr peer, size_t cut_off)
{
	char text[USNIC_MAX_ERR_DATA];
	struct cq_error error = {
		.err = failure.err,
		.olen = cut_off,
		.data = text,
		.data_size = failure_text(failure, peer, text),
		.data_is_text = true,
	};

	cq_write_error(cq, entry, &error);
}
