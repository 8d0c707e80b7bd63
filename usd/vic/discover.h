/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding VICs in sysfs. Thread-safe. */
#ifndef USD_VIC_DISCOVER_H
#define USD_VIC_DISCOVER_H

#include <usd.h>

#define VIC_NODE_SIZE 64

/*
 * Returns the count and a malloc'ed array, in order of name, with name, ifname, the
 * limits and the vic fields. A VIC whose files are garbled is left out with a warning.
 */
int usd_vic_discover(struct usd_device_attrs **devices);

/* The uverbs node of @device. Logs nothing; on failure @reason says why there is none. */
int vic_find_node(const struct usd_device_attrs *device, char node[VIC_NODE_SIZE],
		  char reason[USD_REASON_SIZE]);

#endif
