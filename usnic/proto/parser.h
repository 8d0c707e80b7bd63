/* SPDX-License-Identifier: BSD-2-Clause */
/* Cuts a peer's byte stream into frames, checks their shape, and hands each to its handler. */
#ifndef USNIC_PROTO_PARSER_H
#define USNIC_PROTO_PARSER_H

#include "usnic/proto/state.h"

/* link_upcalls.receive and .landing. A bad frame breaks off the connection. */
void parser_receive(struct link_conn *conn, const void *data, size_t length);
size_t parser_landing(struct link_conn *conn, void **place);

/* The stream has ended: give up the frame that was arriving. */
void parser_peer_ended(struct peer *peer);

#endif
