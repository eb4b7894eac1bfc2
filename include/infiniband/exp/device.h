/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* Part of <infiniband/verbs_exp.h>: the device's attributes and its clock. */

enum ibv_exp_atomic_cap {
	IBV_EXP_ATOMIC_NONE = IBV_ATOMIC_NONE,
	IBV_EXP_ATOMIC_HCA = IBV_ATOMIC_HCA,
	IBV_EXP_ATOMIC_GLOB = IBV_ATOMIC_GLOB,
	IBV_EXP_ATOMIC_HCA_REPLY_BE = 0x40,	/* never set */
};

enum ibv_exp_device_cap_flags {
	IBV_EXP_DEVICE_RESIZE_MAX_WR = IBV_DEVICE_RESIZE_MAX_WR,
	IBV_EXP_DEVICE_BAD_PKEY_CNTR = IBV_DEVICE_BAD_PKEY_CNTR,
	IBV_EXP_DEVICE_BAD_QKEY_CNTR = IBV_DEVICE_BAD_QKEY_CNTR,
	IBV_EXP_DEVICE_RAW_MULTI = IBV_DEVICE_RAW_MULTI,
	IBV_EXP_DEVICE_AUTO_PATH_MIG = IBV_DEVICE_AUTO_PATH_MIG,
	IBV_EXP_DEVICE_CHANGE_PHY_PORT = IBV_DEVICE_CHANGE_PHY_PORT,
	IBV_EXP_DEVICE_UD_AV_PORT_ENFORCE = IBV_DEVICE_UD_AV_PORT_ENFORCE,
	IBV_EXP_DEVICE_CURR_QP_STATE_MOD = IBV_DEVICE_CURR_QP_STATE_MOD,
	IBV_EXP_DEVICE_SHUTDOWN_PORT = IBV_DEVICE_SHUTDOWN_PORT,
	IBV_EXP_DEVICE_INIT_TYPE = IBV_DEVICE_INIT_TYPE,
	IBV_EXP_DEVICE_PORT_ACTIVE_EVENT = IBV_DEVICE_PORT_ACTIVE_EVENT,
	IBV_EXP_DEVICE_SYS_IMAGE_GUID = IBV_DEVICE_SYS_IMAGE_GUID,
	IBV_EXP_DEVICE_RC_RNR_NAK_GEN = IBV_DEVICE_RC_RNR_NAK_GEN,
	IBV_EXP_DEVICE_SRQ_RESIZE = IBV_DEVICE_SRQ_RESIZE,
	IBV_EXP_DEVICE_N_NOTIFY_CQ = IBV_DEVICE_N_NOTIFY_CQ,
	IBV_EXP_DEVICE_XRC = IBV_DEVICE_XRC,

	IBV_EXP_DEVICE_EXT_ATOMICS = 1ULL << 36,
	IBV_EXP_DEVICE_MEM_WINDOW = 1ULL << 49,
	IBV_EXP_DEVICE_MEM_MGT_EXTENSIONS = 1ULL << 53,
	IBV_EXP_DEVICE_MW_TYPE_2A = 1ULL << 55,
	IBV_EXP_DEVICE_MW_TYPE_2B = 1ULL << 56,
	IBV_EXP_DEVICE_MR_ALLOCATE = 1ULL << 62,

	/* never set */
	IBV_EXP_DEVICE_DC_TRANSPORT = 1ULL << 32,
	IBV_EXP_DEVICE_QPG = 1ULL << 33,
	IBV_EXP_DEVICE_UD_RSS = 1ULL << 34,
	IBV_EXP_DEVICE_UD_TSS = 1ULL << 35,
	IBV_EXP_DEVICE_NOP = 1ULL << 37,
	IBV_EXP_DEVICE_UMR = 1ULL << 38,
	IBV_EXP_DEVICE_ODP = 1ULL << 39,
	IBV_EXP_DEVICE_VXLAN_SUPPORT = 1ULL << 42,
	IBV_EXP_DEVICE_RX_CSUM_TCP_UDP_PKT = 1ULL << 43,
	IBV_EXP_DEVICE_RX_CSUM_IP_PKT = 1ULL << 44,
	IBV_EXP_DEVICE_EC_OFFLOAD = 1ULL << 45,
	IBV_EXP_DEVICE_EXT_MASKED_ATOMICS = 1ULL << 46,
	IBV_EXP_DEVICE_SCATTER_FCS = 1ULL << 48,
	IBV_EXP_DEVICE_DC_INFO = 1ULL << 54,
	IBV_EXP_DEVICE_CROSS_CHANNEL = 1ULL << 60,
	IBV_EXP_DEVICE_MANAGED_FLOW_STEERING = 1ULL << 61,
	IBV_EXP_DEVICE_SHARED_MR = 1ULL << 63,
};

enum ibv_exp_device_attr_comp_mask {
	IBV_EXP_DEVICE_ATTR_WITH_TIMESTAMP_MASK = 1U << 1,
	IBV_EXP_DEVICE_ATTR_WITH_HCA_CORE_CLOCK = 1U << 2,
	IBV_EXP_DEVICE_ATTR_EXP_CAP_FLAGS = 1U << 3,
	IBV_EXP_DEVICE_ATTR_INLINE_RECV_SZ = 1U << 6,
	IBV_EXP_DEVICE_ATTR_EXT_ATOMIC_ARGS = 1U << 8,
	IBV_EXP_DEVICE_ATTR_MAX_DEVICE_CTX = 1U << 15,
	IBV_EXP_DEVICE_ATTR_MASKED_ATOMICS = 1U << 19,
	IBV_EXP_DEVICE_ATTR_COMP_MASK_2 = 1U << 31,	/* none of comp_mask_2 is valid */

	/* never set */
	IBV_EXP_DEVICE_ATTR_CALC_CAP = 1U << 0,
	IBV_EXP_DEVICE_DC_RD_REQ = 1U << 4,
	IBV_EXP_DEVICE_DC_RD_RES = 1U << 5,
	IBV_EXP_DEVICE_ATTR_RSS_TBL_SZ = 1U << 7,
	IBV_EXP_DEVICE_ATTR_UMR = 1U << 9,
	IBV_EXP_DEVICE_ATTR_ODP = 1U << 10,
	IBV_EXP_DEVICE_ATTR_MAX_DCT = 1U << 11,
	IBV_EXP_DEVICE_ATTR_MAX_CTX_RES_DOMAIN = 1U << 12,
	IBV_EXP_DEVICE_ATTR_OOO_CAPS = 1U << 24,
	IBV_EXP_DEVICE_ATTR_MAX_DM_SIZE = 1U << 29,

	/*
	 * Programs ask for everything with this less 1. That must leave out
	 * COMP_MASK_2, since those written before it existed do not set comp_mask_2.
	 */
	IBV_EXP_DEVICE_ATTR_RESERVED = 1U << 31,
};

enum ibv_exp_device_attr_comp_mask_2 {
	IBV_EXP_DEVICE_ATTR_RESERVED_2 = 1 << 2,
};

/* never set */
enum {
	IBV_EXP_ODP_SUPPORT = 1 << 0,
	IBV_EXP_ODP_SUPPORT_IMPLICIT = 1 << 1,
};

/* never set */
enum ibv_exp_odp_transport_cap_bits {
	IBV_EXP_ODP_SUPPORT_SEND = 1 << 0,
	IBV_EXP_ODP_SUPPORT_RECV = 1 << 1,
	IBV_EXP_ODP_SUPPORT_WRITE = 1 << 2,
	IBV_EXP_ODP_SUPPORT_READ = 1 << 3,
	IBV_EXP_ODP_SUPPORT_ATOMIC = 1 << 4,
	IBV_EXP_ODP_SUPPORT_SRQ_RECV = 1 << 5,
};

/* never set */
enum ibv_exp_ooo_transport_cap_bits {
	IBV_EXP_OOO_SUPPORT_RW_DATA_PLACEMENT = 1 << 0,
};

struct ibv_exp_ooo_caps {
	uint32_t rc_caps, xrc_caps, dc_caps, ud_caps;
};

struct ibv_exp_device_calc_cap {
	uint64_t data_types, data_sizes, int_ops, uint_ops, fp_ops;
};

struct ibv_exp_ext_atomics_params {
	uint64_t log_atomic_arg_sizes;	/* bit N: operands of 2^N bytes */
	uint32_t max_fa_bit_boundary, log_max_atomic_inline;
};

struct ibv_exp_masked_atomic_params {
	uint32_t max_fa_bit_boundary, log_max_atomic_inline;
	uint64_t masked_log_atomic_arg_sizes, masked_log_atomic_arg_sizes_network_endianness;
};

struct ibv_exp_umr_caps {
	uint32_t max_klm_list_size, max_send_wqe_inline_klms;
	uint32_t max_umr_recursion_depth, max_umr_stride_dimension;
};

struct ibv_exp_odp_caps {
	uint64_t general_odp_caps;
	struct {
		uint32_t rc_odp_caps, uc_odp_caps, ud_odp_caps;
		uint32_t dc_odp_caps, xrc_odp_caps, raw_eth_odp_caps;
	} per_transport_caps;
};

struct ibv_exp_device_attr {
	/* These lie as in struct ibv_device_attr, and are always filled in. */
	char fw_ver[64];
	uint64_t node_guid, sys_image_guid, max_mr_size, page_size_cap;
	uint32_t vendor_id, vendor_part_id, hw_ver;
	int max_qp, max_qp_wr, reserved, max_sge, max_sge_rd, max_cq, max_cqe, max_mr, max_pd;
	int max_qp_rd_atom, max_ee_rd_atom, max_res_rd_atom;
	int max_qp_init_rd_atom, max_ee_init_rd_atom;
	enum ibv_exp_atomic_cap exp_atomic_cap;
	int max_ee, max_rdd, max_mw, max_raw_ipv6_qp, max_raw_ethy_qp;
	int max_mcast_grp, max_mcast_qp_attach, max_total_mcast_qp_attach;
	int max_ah, max_fmr, max_map_per_fmr, max_srq, max_srq_wr, max_srq_sge;
	uint16_t max_pkeys;
	uint8_t local_ca_ack_delay, phys_port_cnt;

	uint32_t comp_mask;		/* in: wanted; out: those of them that are valid */
	struct ibv_exp_device_calc_cap calc_cap;
	uint64_t timestamp_mask;
	uint64_t hca_core_clock;	/* kHz */
	uint64_t exp_device_cap_flags;
	int max_dc_req_rd_atom, max_dc_res_rd_atom;
	int inline_recv_sz;		/* bytes */
	uint32_t max_rss_tbl_sz;
	struct ibv_exp_ext_atomics_params ext_atom;
	struct ibv_exp_umr_caps umr_caps;
	struct ibv_exp_odp_caps odp_caps;
	int max_dct, max_ctx_res_domain, max_device_ctx;
	struct ibv_exp_masked_atomic_params masked_atomic;
	struct ibv_exp_ooo_caps ooo_caps;
	uint64_t max_dm_size;
	uint64_t comp_mask_2;
};

/* A field that was wanted and is not valid becomes 0. One that was not wanted is left alone. */
int ibv_exp_query_device(struct ibv_context *context, struct ibv_exp_device_attr *attr);

enum ibv_exp_values_comp_mask {
	IBV_EXP_VALUES_HW_CLOCK_NS = 1 << 0,
	IBV_EXP_VALUES_HW_CLOCK = 1 << 1,
	IBV_EXP_VALUES_RESERVED = 1 << 3,
};

struct ibv_exp_values {
	uint32_t comp_mask;	/* out: the fields that are valid; none without a clock */
	uint64_t hwclock_ns;	/* hwclock in nanoseconds, which is not the time of day */
	uint64_t hwclock;	/* in the ticks of time stamps */
};

/* Reads what q_values or values->comp_mask asks for. ENOSYS is returned negated. */
int ibv_exp_query_values(struct ibv_context *context, int q_values, struct ibv_exp_values *values);
