/* SPDX-License-Identifier: BSD-2-Clause */
/* Serving a peer's RMA and atomic requests. Frame handlers: false if the frame breaks the protocol.
 */
#ifndef USNIC_PROTO_TARGET_H
#define USNIC_PROTO_TARGET_H

#include "usnic/proto/state.h"

bool target_write(struct peer *peer, const struct frame *frame);
bool target_read(struct peer *peer, const struct frame *frame);
bool target_atomic(struct peer *peer, const struct frame *frame);

#endif
