/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef USD_NETLINK_H
#define USD_NETLINK_H

#include <netlink/netlink.h>

/* A routing socket for nl_socket_free(), in the caller's network namespace. Logs a failure. */
int usd_netlink_open(struct nl_sock **netlink);

/* Log libnl's @error as the reason why we cannot do @what, and return the nearest errno. */
int usd_netlink_fail(int error, const char *what);

#endif
