/* SPDX-License-Identifier: BSD-2-Clause */
/* Short forms of the tagged calls. A message's bytes are the pattern of its tag. */
#ifndef TEST_RELIABLE_RDM_CALLS_H
#define TEST_RELIABLE_RDM_CALLS_H

#include "test/reliable/fixture.h"

/* One size for each way in which a message can travel. */
#define SMALL ((size_t)8)
#define COPIED ((size_t)5000)
#define LENT ((size_t)100000)
#define OFFERED ((size_t)300000)

/* Those four, then 0. */
extern const size_t each_size[];

/* Each returns its buffer, which is also the operation's context. */
void *send_to(struct node *node, fi_addr_t to, size_t size, uint64_t tag, uint64_t flags);
void *receive_from(struct node *node, fi_addr_t from, size_t size, uint64_t tag, uint64_t ignore);

/* The next receive to complete is that into @buffer, and it holds this message. Gives its source.
 */
fi_addr_t await_message(struct node *node, void *buffer, size_t size, uint64_t tag);

/* One message, from posting to both completions. */
void transfer(struct node *from, fi_addr_t addr, struct node *to, size_t size, uint64_t tag);

/* Peek with @flags added, again until a message with @tag is there. */
struct fi_cq_tagged_entry await_peek(struct node *node, uint64_t tag, uint64_t flags,
				     void *context);

/* Receive the message that was claimed with @context. */
void claim(struct node *node, void *buffer, size_t size, uint64_t flags, void *context);

/* fi_cq_strerror() names @peer and has @cause in it. */
void assert_blames(struct fid_cq *cq, const struct fi_cq_err_entry *error,
		   const struct sockaddr_in *peer, const char *cause);

/* Send @count messages of mixed sizes, up to @largest, each way at once, and check them all. */
void exchange_streams(struct pair pair, size_t count, size_t largest);

#endif
