/* SPDX-License-Identifier: BSD-2-Clause */
/* The compiled BPF programs, which are embedded in the library. */
#ifndef USD_XDP_OBJECT_H
#define USD_XDP_OBJECT_H

enum xdp_object {
	XDP_OBJECT_FILTER,
	XDP_OBJECT_DOORBELL,
};

/*
 * Load @object into the kernel. Returns its program's descriptor, and in @map_fds
 * those of its @count maps named in @map_names; the caller closes them all.
 * The caller serialises calls.
 */
int usd_xdp_object_load(enum xdp_object object, const char *const *map_names, int *map_fds,
			unsigned int count);

/* Close *@fd unless it is negative, and leave it negative. */
void usd_xdp_close_fd(int *fd);

#endif
