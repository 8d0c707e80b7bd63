/* SPDX-License-Identifier: BSD-2-Clause */
/* Addresses and kernel sockets on test hosts. Any failure exits. */
#ifndef MODEL_HOSTS_H
#define MODEL_HOSTS_H

#include <netinet/in.h>

struct sockaddr_in host_address(int host, uint16_t port);

/* A UDP socket on the current host, which must be @host. Reads give up after 10 seconds. */
int open_bound(int host, uint16_t port);

/* For a caller on host 1: such a socket on host 2, connected to @port_on_host_1. */
int open_peer(uint16_t port, uint16_t port_on_host_1);

#endif
