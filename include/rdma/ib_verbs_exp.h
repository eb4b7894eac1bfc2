/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* The arguments of the extension verbs, for kernel modules. */

#ifndef IB_VERBS_EXP_H
#define IB_VERBS_EXP_H

#include <rdma/ib_verbs.h>
#include <uapi/rdma/mlx4_exp_abi.h>

struct ib_exp_device_attr {
	struct ib_device_attr base;
	u32 exp_comp_mask;		/* enum ib_exp_device_attr_comp_mask */
	u64 device_cap_flags2;		/* enum ib_exp_device_cap_flags2 */
	u32 dc_rd_req;			/* always 0 */
	u32 dc_rd_res;			/* always 0 */
	u32 inline_recv_sz;		/* what user programs can have */
	u32 max_rss_tbl_sz;		/* always 0 */
	u64 atomic_arg_sizes;		/* bit N: operands of 2^N bytes */
	u32 max_fa_bit_boudary;
	u32 log_max_atomic_inline_arg;
	struct ib_exp_masked_atomic_caps masked_atomic_caps;
	u32 max_ctx_res_domain;		/* always 0 */
	u32 max_device_ctx;
};

/* Mainline has no QP groups: all but IB_QPG_NONE are refused. */
enum ib_qpg_type {
	IB_QPG_NONE	= 0,
	IB_QPG_PARENT	= 1 << 0,
	IB_QPG_CHILD_RX	= 1 << 1,
	IB_QPG_CHILD_TX	= 1 << 2,
};

struct ib_qpg_init_attrib {
	u32 tss_child_count;
	u32 rss_child_count;
};

/* Up to port_num, the fields are those of struct ib_qp_init_attr. */
struct ib_exp_qp_init_attr {
	void (*event_handler)(struct ib_event *event, void *context);
	void *qp_context;
	struct ib_cq *send_cq;
	struct ib_cq *recv_cq;
	struct ib_srq *srq;
	struct ib_xrcd *xrcd;		/* ignored */
	struct ib_qp_cap cap;		/* in and out */
	enum ib_sig_type sq_sig_type;
	enum ib_qp_type qp_type;
	u32 create_flags;
	u32 port_num;
	enum ib_qpg_type qpg_type;
	union {
		struct ib_qp *qpg_parent;
		struct ib_qpg_init_attrib parent_attrib;
	};
	u32 max_inl_recv;		/* must be 0 */
};

#endif
