/* SPDX-License-Identifier: BSD-2-Clause */
/* What usd_resolve() remembers between calls: the addresses it is waiting for. */
#ifndef USD_RESOLVE_H
#define USD_RESOLVE_H

#include <pthread.h>

struct usd_resolver {
	pthread_mutex_t lock;
	void *attempts; /* a tsearch() tree */
};

void usd_resolver_init(struct usd_resolver *resolver);
void usd_resolver_fini(struct usd_resolver *resolver);

#endif
