/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR Linux-OpenIB */
/* What rust_ib's mlx4 extension provider tells the kernel and user programs alike. */

#ifndef MLX4_EXP_ABI_H
#define MLX4_EXP_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* Which attributes are valid. */
enum ib_exp_device_attr_comp_mask {
	IB_EXP_DEVICE_ATTR_WITH_TIMESTAMP_MASK	= 1 << 1,
	IB_EXP_DEVICE_ATTR_WITH_HCA_CORE_CLOCK	= 1 << 2,
	IB_EXP_DEVICE_ATTR_CAP_FLAGS2		= 1 << 3,
	IB_EXP_DEVICE_ATTR_DC_REQ_RD		= 1 << 4,	/* never set */
	IB_EXP_DEVICE_ATTR_DC_RES_RD		= 1 << 5,	/* never set */
	IB_EXP_DEVICE_ATTR_INLINE_RECV_SZ	= 1 << 6,
	IB_EXP_DEVICE_ATTR_RSS_TBL_SZ		= 1 << 7,	/* never set */
	IB_EXP_DEVICE_ATTR_EXT_ATOMIC_ARGS	= 1 << 8,
	IB_EXP_DEVICE_ATTR_MAX_CTX_RES_DOMAIN	= 1 << 12,	/* never set */
	IB_EXP_DEVICE_ATTR_MAX_DEVICE_CTX	= 1 << 15,
	IB_EXP_DEVICE_ATTR_EXT_MASKED_ATOMICS	= 1 << 19,
};

/* Only IB_EXP_DEVICE_EXT_ATOMICS is ever set. The others keep ported code compiling. */
enum ib_exp_device_cap_flags2 {
	IB_EXP_DEVICE_DC_TRANSPORT		= 1 << 0,
	IB_EXP_DEVICE_QPG			= 1 << 1,
	IB_EXP_DEVICE_UD_RSS			= 1 << 2,
	IB_EXP_DEVICE_UD_TSS			= 1 << 3,
	IB_EXP_DEVICE_EXT_ATOMICS		= 1 << 4,
	IB_EXP_DEVICE_UMR			= 1 << 6,
	IB_EXP_DEVICE_ODP			= 1 << 7,
	IB_EXP_DEVICE_EXT_MASKED_ATOMICS	= 1 << 14,
};

struct ib_exp_masked_atomic_caps {
	__u32 max_fa_bit_boudary;
	__u32 log_max_atomic_inline_arg;
	__aligned_u64 masked_log_atomic_arg_sizes;
	__aligned_u64 masked_log_atomic_arg_sizes_network_endianness;
};

/* The fields of the kernel's struct ib_device_attr that mean something on mlx4. */
struct mlx4_exp_base_attr {
	__aligned_u64 fw_ver;
	__aligned_u64 sys_image_guid;	/* in host order */
	__aligned_u64 max_mr_size;
	__aligned_u64 page_size_cap;
	__aligned_u64 device_cap_flags;
	__aligned_u64 timestamp_mask;
	__aligned_u64 hca_core_clock;	/* kHz */
	__u32 vendor_id;
	__u32 vendor_part_id;
	__u32 hw_ver;
	__u32 max_qp;
	__u32 max_qp_wr;
	__u32 max_send_sge;
	__u32 max_recv_sge;
	__u32 max_sge_rd;
	__u32 max_cq;
	__u32 max_cqe;
	__u32 max_mr;
	__u32 max_pd;
	__u32 max_qp_rd_atom;
	__u32 max_res_rd_atom;
	__u32 max_qp_init_rd_atom;
	__u32 atomic_cap;
	__u32 masked_atomic_cap;
	__u32 max_mcast_grp;
	__u32 max_mcast_qp_attach;
	__u32 max_total_mcast_qp_attach;
	__u32 max_ah;
	__u32 max_srq;
	__u32 max_srq_wr;
	__u32 max_srq_sge;
	__u32 max_fast_reg_page_list_len;
	__u32 max_pkeys;
	__u32 local_ca_ack_delay;
	__u32 max_mw;
};

struct mlx4_exp_device_attr {
	struct mlx4_exp_base_attr base;
	__u32 exp_comp_mask;		/* enum ib_exp_device_attr_comp_mask */
	__u32 inline_recv_sz;		/* the largest inline receive, in bytes */
	__aligned_u64 device_cap_flags2; /* enum ib_exp_device_cap_flags2 */
	__aligned_u64 atomic_arg_sizes;	/* bit N: operands of 2^N bytes */
	__u32 max_fa_bit_boudary;
	__u32 log_max_atomic_inline_arg;
	struct ib_exp_masked_atomic_caps masked_atomic_caps;
	__u32 max_device_ctx;		/* verbs contexts that can be open at once */
	/* Read as 0. A later field comes with a bit in exp_comp_mask. */
	__u32 reserved[17];
};

#define MLX4_EXP_NODE		"/dev/infiniband/mlx4_exp"
#define MLX4_EXP_NAME_SIZE	64

struct mlx4_exp_query {
	char device[MLX4_EXP_NAME_SIZE];	/* in: such as "mlx4_0" */
	struct mlx4_exp_device_attr attr;	/* out */
};

/* Sizes a receive queue for inline receive. It creates nothing. */
struct mlx4_exp_size_recv {
	char device[MLX4_EXP_NAME_SIZE];	/* in */
	__u32 flags;				/* in */
	__u32 max_recv_sge;			/* in and out */
	__u32 max_inl_recv;			/* in and out */
	__u32 reserved;				/* must be 0 */
};

/* The QP has no receive queue of its own. */
#define MLX4_EXP_SIZE_NO_RQ	(1 << 0)

#define MLX4_EXP_IOC_QUERY	_IOWR(0x1b, 0xa0, struct mlx4_exp_query)
#define MLX4_EXP_IOC_SIZE_RECV	_IOWR(0x1b, 0xa1, struct mlx4_exp_size_recv)

#endif
