/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef USD_XDP_ETHTOOL_H
#define USD_XDP_ETHTOOL_H

/*
 * One ethtool @command on @ifname, in the namespace of the socket @fd. Logs
 * nothing. It has a file to itself so that tests can put a NIC in its place.
 */
int usd_xdp_ethtool(int fd, const char *ifname, void *command);

#endif
