/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters, as endpoints see them. Calls need the domain's guard, and wake whoever waits. */
#ifndef USNIC_CORE_CNTR_H
#define USNIC_CORE_CNTR_H

#include <stdbool.h>

struct usnic_cntr;

/* Count one finished operation. @cntr may be NULL. */
void cntr_count(struct usnic_cntr *cntr, bool failed);

#endif
