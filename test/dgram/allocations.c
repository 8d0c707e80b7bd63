/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/dgram/allocations.h"

#include <stdatomic.h>
#include <stdlib.h>

static atomic_ulong count;

unsigned long allocation_count(void)
{
	return count;
}

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

/* The sanitizer owns the allocator, and calls this for every block. */
void __sanitizer_malloc_hook(const volatile void *block, size_t size);

void __sanitizer_malloc_hook(const volatile void *block, size_t size)
{
	count++;
}

#else

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);

void *malloc(size_t size)
{
	count++;
	return __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
	count++;
	return __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
	count++;
	return __libc_realloc(ptr, size);
}

#endif
