// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/* bindgen's input, with the inline functions that it cannot bind as one-line functions. */

#include <infiniband/mlx4dv.h>
#include <infiniband/verbs_exp.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

int shim_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{ return ibv_poll_cq(cq, most, wc); }
int shim_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{ return ibv_post_recv(qp, wr, bad); }
int shim_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{ return ibv_post_srq_recv(srq, wr, bad); }
int shim_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{ return ibv_post_send(qp, wr, bad); }
int shim_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{ return ibv_start_poll(cq, attr); }
struct ibv_cq_ex *shim_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{ return ibv_create_cq_ex(context, attr); }
int shim_modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{ return ibv_modify_cq(cq, attr); }
int shim_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{ return ibv_query_port(context, port, attr); }
int shim_query_gid(struct ibv_context *context, uint32_t port, uint32_t at, struct ibv_gid_entry *to)
{ return ibv_query_gid_ex(context, port, at, to, 0); }
int shim_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{ return ibv_query_rt_values_ex(context, values); }
struct verbs_context *shim_extended(struct ibv_context *context)
{ return verbs_get_ctx(context); }
int shim_verbs_ioctl(int file, struct ib_uverbs_ioctl_hdr *command)
{ return ioctl(file, RDMA_VERBS_IOCTL, command); }
