/* SPDX-License-Identifier: BSD-2-Clause */
/* The card's side of a queue: a QP from the kernel, with its registers set to two rings. */
#ifndef USD_VIC_QP_H
#define USD_VIC_QP_H

#include "usd/vic/bar.h"
#include "usd/vic/device.h"
#include "usd/vic/ring.h"

struct vic_qp {
	struct vic_device *device;
	struct vic_watch watch;
	uint32_t handle;
	/* The kernel gives every QP new hardware CQs, so sharing these would gain nothing. */
	uint32_t send_cq;
	uint32_t recv_cq;
	struct vic_bar bar;
};

/*
 * Steer the port of @socket to @recv, and start both rings, empty, at slot 0. Their
 * completions must be clear. Sets their registers and indices. Logs its error.
 */
int vic_qp_open(struct vic_qp *qp, struct vic_device *device, int socket, struct vic_ring *send,
		struct vic_ring *recv);

/* Afterwards the card touches neither ring, and the port is the socket's again. */
void vic_qp_close(struct vic_qp *qp);

/* For the child of a fork: leaves the QP running. */
void vic_qp_forget(struct vic_qp *qp);

/* Returns 0, -ENODEV, or -ENETRESET when only a new QP will help. Logs the cause. */
int vic_qp_check(struct vic_qp *qp);

#endif
