/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * libmlx4exp: the extension verbs of mlx4 adapters, for user programs.
 *
 * Each function stands in for the ibv_ one of the same name and reports errors
 * as that does. All may be called from several threads.
 *
 * The first two refuse a device that is not mlx4's, and the others must not be
 * given one. Once a CQ has been used with this library, poll it, and reset and
 * destroy its QPs, only with this library.
 */

#ifndef MLX4EXP_H
#define MLX4EXP_H

#include <infiniband/verbs.h>
#include <rdma/mlx4_exp_abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Returns 0, ENODEV if the device is not mlx4's, or ENXIO if rust_ib is not
 * loaded or has exp=0.
 */
int mlx4exp_query_device(struct ibv_context *context,
			 struct mlx4_exp_device_attr *attr);

/*
 * Creates an RC, UC or UD queue pair. attr needs IBV_QP_INIT_ATTR_PD.
 *
 * *max_inl_recv is the longest message that should arrive inline, or 0 for
 * none. On success it and attr->cap are what was granted: the request rounded
 * up, or clamped to the adapter's limit, or 0 with an SRQ. On failure neither
 * changes, and errno is as above, EPROTOTYPE for another type of QP, or that of
 * ibv_create_qp_ex().
 */
struct ibv_qp *mlx4exp_create_qp(struct ibv_context *context,
				 struct ibv_qp_init_attr_ex *attr,
				 uint32_t *max_inl_recv);

/* Also keeps the scatter lists, which an inline message overwrites. */
int mlx4exp_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr,
		      struct ibv_recv_wr **bad_wr);

/*
 * Also copies each inline message to its buffers. One that is longer than they
 * are completes with IBV_WC_LOC_LEN_ERR, and one whose receive was not posted
 * by mlx4exp_post_recv() with IBV_WC_LOC_QP_OP_ERR.
 */
int mlx4exp_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc);

/* Both also discard the completions that a reset or destroyed QP has left. */
int mlx4exp_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr,
		      int attr_mask);
int mlx4exp_destroy_qp(struct ibv_qp *qp);

#ifdef __cplusplus
}
#endif

#endif
