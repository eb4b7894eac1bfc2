/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* Part of <infiniband/verbs_exp.h>: creating and modifying queue pairs. */

#define IBV_QPT_RAW_ETH IBV_QPT_RAW_PACKET
#define IBV_QPT_XRC ((enum ibv_qp_type)5)		/* refused */
#define IBV_EXP_QPT_DC_INI ((enum ibv_qp_type)32)	/* refused */

enum ibv_exp_qp_init_attr_comp_mask {
	IBV_EXP_QP_INIT_ATTR_PD = 1 << 0,
	IBV_EXP_QP_INIT_ATTR_XRCD = 1 << 1,
	IBV_EXP_QP_INIT_ATTR_CREATE_FLAGS = 1 << 2,
	IBV_EXP_QP_INIT_ATTR_INL_RECV = 1 << 3,
	IBV_EXP_QP_INIT_ATTR_ATOMICS_ARG = 1 << 5,

	/* refused unless their fields are 0 */
	IBV_EXP_QP_INIT_ATTR_QPG = 1 << 4,
	IBV_EXP_QP_INIT_ATTR_MAX_INL_KLMS = 1 << 6,

	/* refused */
	IBV_EXP_QP_INIT_ATTR_RESERVED = 1 << 7,
	IBV_EXP_QP_INIT_ATTR_RES_DOMAIN = 1 << 7,
	IBV_EXP_QP_INIT_ATTR_RESERVED1 = 1 << 13,
};

/* refused */
enum ibv_exp_qp_create_flags {
	IBV_EXP_QP_CREATE_CROSS_CHANNEL = 1 << 2,
	IBV_EXP_QP_CREATE_MANAGED_SEND = 1 << 3,
	IBV_EXP_QP_CREATE_MANAGED_RECV = 1 << 4,
	IBV_EXP_QP_CREATE_IGNORE_SQ_OVERFLOW = 1 << 6,
	IBV_EXP_QP_CREATE_IGNORE_RQ_OVERFLOW = 1 << 7,
	IBV_EXP_QP_CREATE_ATOMIC_BE_REPLY = 1 << 8,
	IBV_EXP_QP_CREATE_SCATTER_FCS = 1 << 12,
};

enum ibv_exp_qpg_type {
	IBV_EXP_QPG_NONE = 0,

	/* refused, with ENOSYS */
	IBV_EXP_QPG_PARENT = 1,
	IBV_EXP_QPG_CHILD_RX = 2,
	IBV_EXP_QPG_CHILD_TX = 4,
};

struct ibv_exp_qpg_init_attrib {
	uint32_t tss_child_count, rss_child_count;
};

struct ibv_exp_qpg {
	uint32_t qpg_type;
	union {
		struct ibv_qp *qpg_parent;
		struct ibv_exp_qpg_init_attrib parent_attrib;
	};
};

struct ibv_exp_qp_init_attr {
	void *qp_context;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	struct ibv_qp_cap cap;		/* out: what was granted */
	enum ibv_qp_type qp_type;
	int sq_sig_all;

	uint32_t comp_mask;		/* which of the rest are valid */
	struct ibv_pd *pd;
	struct ibv_xrcd *xrcd;
	uint32_t exp_create_flags;
	uint32_t max_inl_recv;		/* out: rounded up or clamped; 0 with an SRQ */
	struct ibv_exp_qpg qpg;
	uint32_t max_atomic_arg;	/* 8 allows masked atomics, and 0 does not */
	uint32_t max_inl_send_klms;
	struct ibv_exp_res_domain *res_domain;
};

/* With only IBV_EXP_QP_INIT_ATTR_PD, it works on any device. A failure leaves attr unchanged. */
struct ibv_qp *ibv_exp_create_qp(struct ibv_context *context, struct ibv_exp_qp_init_attr *attr);

enum ibv_exp_qp_attr_mask {
	IBV_EXP_QP_STATE = IBV_QP_STATE,
	IBV_EXP_QP_CUR_STATE = IBV_QP_CUR_STATE,
	IBV_EXP_QP_EN_SQD_ASYNC_NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY,
	IBV_EXP_QP_ACCESS_FLAGS = IBV_QP_ACCESS_FLAGS,
	IBV_EXP_QP_PKEY_INDEX = IBV_QP_PKEY_INDEX,
	IBV_EXP_QP_PORT = IBV_QP_PORT,
	IBV_EXP_QP_QKEY = IBV_QP_QKEY,
	IBV_EXP_QP_AV = IBV_QP_AV,
	IBV_EXP_QP_PATH_MTU = IBV_QP_PATH_MTU,
	IBV_EXP_QP_TIMEOUT = IBV_QP_TIMEOUT,
	IBV_EXP_QP_RETRY_CNT = IBV_QP_RETRY_CNT,
	IBV_EXP_QP_RNR_RETRY = IBV_QP_RNR_RETRY,
	IBV_EXP_QP_RQ_PSN = IBV_QP_RQ_PSN,
	IBV_EXP_QP_MAX_QP_RD_ATOMIC = IBV_QP_MAX_QP_RD_ATOMIC,
	IBV_EXP_QP_ALT_PATH = IBV_QP_ALT_PATH,
	IBV_EXP_QP_MIN_RNR_TIMER = IBV_QP_MIN_RNR_TIMER,
	IBV_EXP_QP_SQ_PSN = IBV_QP_SQ_PSN,
	IBV_EXP_QP_MAX_DEST_RD_ATOMIC = IBV_QP_MAX_DEST_RD_ATOMIC,
	IBV_EXP_QP_PATH_MIG_STATE = IBV_QP_PATH_MIG_STATE,
	IBV_EXP_QP_CAP = IBV_QP_CAP,
	IBV_EXP_QP_DEST_QPN = IBV_QP_DEST_QPN,

	/* refused */
	IBV_EXP_QP_GROUP_RSS = 1ULL << 53,
	IBV_EXP_QP_DC_KEY = 1ULL << 54,
	IBV_EXP_QP_FLOW_ENTROPY = 1ULL << 55,
	IBV_EXP_QP_OOO_RW_DATA_PLACEMENT = 1ULL << 56,
};

/* refused */
enum ibv_exp_qp_attr_comp_mask {
	IBV_EXP_QP_ATTR_FLOW_ENTROPY = 1 << 0,
	IBV_EXP_QP_ATTR_RESERVED = 1 << 2,
};

struct ibv_exp_qp_attr {
	/* These lie as in struct ibv_qp_attr. */
	enum ibv_qp_state qp_state, cur_qp_state;
	enum ibv_mtu path_mtu;
	enum ibv_mig_state path_mig_state;
	uint32_t qkey, rq_psn, sq_psn, dest_qp_num;
	int qp_access_flags;
	struct ibv_qp_cap cap;
	struct ibv_ah_attr ah_attr, alt_ah_attr;
	uint16_t pkey_index, alt_pkey_index;
	uint8_t en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic;
	uint8_t min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout;

	uint64_t dct_key;
	uint32_t comp_mask;
	uint32_t flow_entropy;
};

/* Works on any device. */
int ibv_exp_modify_qp(struct ibv_qp *qp, struct ibv_exp_qp_attr *attr, uint64_t exp_attr_mask);
