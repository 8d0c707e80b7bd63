/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors, as endpoints see them. Calls need the domain's guard. */
#ifndef USNIC_CORE_AV_H
#define USNIC_CORE_AV_H

#include <rdma/fi_domain.h>

#include "usnic/link.h"

struct usnic_av;

/* 0 if @fi_addr names no entry. */
link_addr av_lookup(const struct usnic_av *av, fi_addr_t fi_addr);

/* An entry that holds @addr, or FI_ADDR_NOTAVAIL. Takes constant time. */
fi_addr_t av_find(const struct usnic_av *av, link_addr addr);

#endif
