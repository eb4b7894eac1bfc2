// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/* bindgen's input, with the inline functions that it cannot bind as one-line functions. */

#include <infiniband/mlx4dv.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

int shim_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{ return ibv_poll_cq(cq, most, wc); }
int shim_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{ return ibv_post_recv(qp, wr, bad); }
int shim_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{ return ibv_post_send(qp, wr, bad); }
struct verbs_context *shim_extended(struct ibv_context *context)
{ return verbs_get_ctx(context); }
int shim_verbs_ioctl(int file, struct ib_uverbs_ioctl_hdr *command)
{ return ioctl(file, RDMA_VERBS_IOCTL, command); }
