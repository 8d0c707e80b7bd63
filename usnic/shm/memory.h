/* SPDX-License-Identifier: BSD-2-Clause */
/* Nameless shared memory of a fixed size. Errors are negative errnos, not logged. */
#ifndef USNIC_SHM_MEMORY_H
#define USNIC_SHM_MEMORY_H

#include <stddef.h>

/* Make and map @size zeroed bytes. Returns the descriptor that shares them. */
int shm_memory_create(const char *label, size_t size, void **memory);

/* Map a peer's memory; -EPROTO unless it has @size bytes and can never shrink. */
int shm_memory_map(int fd, size_t size, void **memory);

/* Ignores NULL. */
void shm_memory_unmap(void *memory, size_t size);

#endif
