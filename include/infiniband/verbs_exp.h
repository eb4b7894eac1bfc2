/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * Mellanox OFED's experimental verbs for mlx4 adapters, from libmlx4exp.
 *
 * The names and the values are OFED's. The layouts are not, so a program must be
 * compiled again. ofed-verbs.rst lists what works.
 *
 * A flag marked "refused" or "never set" is here so that programs which ask for
 * it at run time compile. Verbs that have a mainline replacement on mlx4 are
 * left out, so that a configure script chooses that.
 *
 * Unless a verb says otherwise, it sets errno when it fails, and returns that or
 * NULL. ENOSYS means that the device is not mlx4's, or that rust_ib does not
 * serve it. EINVAL means a flag or a comp_mask bit that is unknown or refused.
 */

#ifndef INFINIBAND_VERBS_EXP_H
#define INFINIBAND_VERBS_EXP_H

#pragma GCC system_header

/* Programs rely on OFED's header for these. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

/* Experimental values lie above the ordinary ones. */
#define IBV_EXP_START_ENUM	0x40
#define IBV_EXP_START_FLAG_LOC	32
#define IBV_EXP_START_FLAG	(1ULL << IBV_EXP_START_FLAG_LOC)

#ifdef __cplusplus
extern "C" {
#endif

#include "exp/absent.h"
#include "exp/device.h"
#include "exp/port.h"
#include "exp/mr.h"
#include "exp/cq.h"
#include "exp/qp.h"
#include "exp/send.h"

enum ibv_exp_func_name {
	IBV_EXP_POST_SEND_FUNC = 0,
	IBV_EXP_POLL_CQ_FUNC = 1,
	IBV_POST_SEND_FUNC = 2,
	IBV_POLL_CQ_FUNC = 3,
	IBV_POST_RECV_FUNC = 4,
};

typedef __typeof__(ibv_exp_post_send) *drv_exp_post_send_func;
typedef __typeof__(ibv_exp_poll_cq) *drv_exp_poll_cq_func;
typedef __typeof__(ibv_post_send) *drv_post_send_func;
typedef __typeof__(ibv_poll_cq) *drv_poll_cq_func;
typedef __typeof__(ibv_post_recv) *drv_post_recv_func;

/* The address of a verb, which suits every QP and CQ of the context. */
void *ibv_exp_get_provider_func(struct ibv_context *context, enum ibv_exp_func_name name);

#ifdef __cplusplus
}
#endif

#endif
