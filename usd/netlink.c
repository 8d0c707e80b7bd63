/* SPDX-License-Identifier: BSD-2-Clause */
#include "usd/netlink.h"

#include <errno.h>

#include "usd/log.h"

int usd_netlink_fail(int error, const char *what)
{
	usd_warn("cannot %s: %s", what, nl_geterror(error));
	return error == -NLE_NOMEM ? -ENOMEM : -EIO;
}

int usd_netlink_open(struct nl_sock **netlink)
{
	struct nl_sock *opened = nl_socket_alloc();
	int ret;

	if (!opened)
		return usd_fail(-ENOMEM, "cannot open a netlink socket");
	errno = 0;
	ret = nl_connect(opened, NETLINK_ROUTE);
	/* The kernel answers at once, and libnl may wait even for a request that it failed to send.
	 */
	if (!ret)
		ret = nl_socket_set_nonblocking(opened);
	if (ret) {
		/* libnl's own codes have no word for running out of descriptors. */
		ret = errno == EMFILE || errno == ENFILE ?
			      usd_fail(-errno, "cannot open a netlink socket") :
			      usd_netlink_fail(ret, "open a netlink socket");
		nl_socket_free(opened);
		return ret;
	}
	*netlink = opened;
	return 0;
}
