/* SPDX-License-Identifier: BSD-2-Clause */
/* Objects of the loaded provider, for tests. Every call asserts its own success. */
#ifndef TEST_CORE_RIG_H
#define TEST_CORE_RIG_H

#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#include <cmocka.h>

#define RIG_VERSION FI_VERSION(1, 17)
/* For what must happen; a slow machine gets this long. */
#define PATIENCE_MS 10000
/* For what must not. */
#define MOMENT_MS 20

#define assert_ok(call) assert_int_equal(call, 0)
#define CONTEXT(n) ((void *)&rig_contexts[n])

extern char rig_contexts[4096];

/* A domain and an AV on the interface that FI_USNIC_IFACE names; by default, loopback. */
struct rig {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid *owned[64];
	size_t owned_count;
};

/* An enabled DGRAM endpoint, in the rig's AV. */
struct port {
	struct fid_ep *ep;
	struct fid_cq *tx;
	struct fid_cq *rx;
	fi_addr_t addr;
};

/* Before any libfabric call. */
void rig_set_environment(void);

struct fi_info *rig_hints(void);

/* Frees @hints. */
struct rig *rig_open(uint32_t version, struct fi_info *hints);

/* Closes what the rig owns, last first. */
void rig_close(struct rig *rig);

int rig_setup(void **state);
int rig_teardown(void **state);
#define rig_test(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)

/* Have the rig close @object, a fid_ structure. */
void rig_own(struct rig *rig, void *object);
void rig_close_early(struct rig *rig, void *object);

struct fid_cq *rig_cq(struct rig *rig, struct fi_cq_attr attr);
struct fid_eq *rig_eq(struct rig *rig, struct fi_eq_attr attr);
struct fid_cntr *rig_cntr(struct rig *rig, struct fi_cntr_attr attr);
struct fid_av *rig_av(struct rig *rig, struct fi_av_attr attr);

/* Open and bind to the AV and to the CQs given; a NULL one is made, in FI_CQ_FORMAT_MSG. */
struct port rig_port_begin(struct rig *rig, struct fid_cq *tx, struct fid_cq *rx, uint64_t flags);
void rig_port_enable(struct rig *rig, struct port *port);
struct port rig_port(struct rig *rig, struct fid_cq *tx, struct fid_cq *rx);

struct sockaddr_in rig_address(const char *host, uint16_t port);
struct sockaddr_in rig_name(const struct port *port);

/* Wait for the next entry of a CQ in FI_CQ_FORMAT_MSG. */
struct fi_cq_msg_entry rig_completion(struct fid_cq *cq, fi_addr_t *source);
struct fi_cq_err_entry rig_error(struct fid_cq *cq);

/* A datagram from @port to itself, with a receive of context @context posted for it. */
void rig_echo(const struct port *port, void *context);

bool rig_is_readable(int fd, int timeout);
void rig_sleep(int milliseconds);

/* Of the whole process. */
uint64_t rig_cpu_milliseconds(void);

/* Run @action in a new thread after a moment, for the caller to block meanwhile. */
pthread_t rig_later(void (*action)(void *arg), void *arg);

/* Between these, the provider must log exactly one warning, and it must contain @text. */
void rig_log_begin(void);
void rig_log_expect(const char *text);

#define assert_refused(call, error, text)         \
	do {                                      \
		rig_log_begin();                  \
		ssize_t refusal = (call);         \
		rig_log_expect(text);             \
		assert_int_equal(refusal, error); \
	} while (0)

#endif
