/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Claims between the processes of one network namespace. A claim is a bound
 * abstract socket, so it needs no file and ends with its process. Unlike a NIC
 * queue it is free at once, which tells a queue in use from one being released.
 */
#ifndef USD_XDP_CLAIM_H
#define USD_XDP_CLAIM_H

#include <stdbool.h>

/* What can be claimed besides the NIC's queues, which go by their numbers. */
#define XDP_CLAIM_RULES (-1)

/* Returns a descriptor to close when done, or -EADDRINUSE. Logs nothing. */
int usd_xdp_claim(int ifindex, int what);

/* Does any process hold one of the interface's queues? */
bool usd_xdp_has_users(int ifindex);

/*
 * Pause before another try at something that another process or the kernel is finishing.
 * Start with *@tries at 0. Returns false after about two seconds.
 */
bool usd_xdp_retry(unsigned int *tries);

#endif
