/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * libmlx4exp: the extension verbs of mlx4 adapters, for user programs.
 *
 * Each function stands in for the ibv_ one of the same name and reports errors
 * as that does. All may be called from several threads.
 *
 * The first two refuse a device that is not mlx4's. They also put the library's
 * verbs into the context, so that the ordinary verbs deliver inline messages.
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
 * loaded or has exp=0. Call it straight after opening the context, so that the
 * library sees every memory region being registered.
 */
int mlx4exp_query_device(struct ibv_context *context,
			 struct mlx4_exp_device_attr *attr);

/*
 * Creates an RC, UC or UD queue pair. attr needs IBV_QP_INIT_ATTR_PD.
 *
 * *max_inl_recv is the longest message that should arrive inline, or 0 for
 * none. On success it and attr->cap are what was granted: the request rounded
 * up, or clamped to the adapter's limit, or 0 with an SRQ. On failure neither
 * changes, and errno is as above, EPROTOTYPE for another type of QP, EOPNOTSUPP
 * if rdma-core's provider is not recognised, or that of ibv_create_qp_ex().
 *
 * Polling copies each inline message to its buffers. One that is longer than
 * they are completes with IBV_WC_LOC_LEN_ERR, and one whose buffers their keys
 * do not cover with IBV_WC_LOC_PROT_ERR.
 */
struct ibv_qp *mlx4exp_create_qp(struct ibv_context *context,
				 struct ibv_qp_init_attr_ex *attr,
				 uint32_t *max_inl_recv);

/* These four do what the ordinary verbs do, and may be mixed with them. */
int mlx4exp_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr,
		      struct ibv_recv_wr **bad_wr);
int mlx4exp_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc);
int mlx4exp_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr,
		      int attr_mask);
int mlx4exp_destroy_qp(struct ibv_qp *qp);

#ifdef __cplusplus
}
#endif

#endif
