/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* Part of <infiniband/verbs_exp.h>: completion queues. */

struct ibv_exp_res_domain;

enum ibv_exp_cq_create_flags {
	IBV_EXP_CQ_TIMESTAMP = 1 << 1,	/* refused without a clock */

	/* refused */
	IBV_EXP_CQ_CREATE_CROSS_CHANNEL = 1 << 0,
	IBV_EXP_CQ_TIMESTAMP_TO_SYS_TIME = 1 << 2,
	IBV_EXP_CQ_COMPRESSED_CQE = 1 << 3,
};

enum ibv_exp_cq_init_attr_mask {
	IBV_EXP_CQ_INIT_ATTR_FLAGS = 1 << 0,
	IBV_EXP_CQ_INIT_ATTR_RESERVED = 1 << 1,
	IBV_EXP_CQ_INIT_ATTR_RES_DOMAIN = 1 << 1,	/* refused */
};

struct ibv_exp_cq_init_attr {
	uint32_t comp_mask;
	uint32_t flags;
	struct ibv_exp_res_domain *res_domain;
};

struct ibv_cq *ibv_exp_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				 struct ibv_comp_channel *channel, int comp_vector,
				 struct ibv_exp_cq_init_attr *attr);

enum ibv_exp_cq_attr_mask {
	IBV_EXP_CQ_MODERATION = 1 << 0,
	IBV_EXP_CQ_CAP_FLAGS = 1 << 1,	/* refused unless cq_cap_flags is 0 */
};

enum ibv_exp_cq_attr_comp_mask {
	IBV_EXP_CQ_ATTR_MODERATION = 1 << 0,
	IBV_EXP_CQ_ATTR_CQ_CAP_FLAGS = 1 << 1,	/* refused likewise */
	IBV_EXP_CQ_ATTR_RESERVED = 1 << 2,
};

struct ibv_exp_cq_attr {
	uint32_t comp_mask;
	struct {
		uint16_t cq_count;
		uint16_t cq_period;	/* microseconds */
	} moderation;
	uint32_t cq_cap_flags;
};

int ibv_exp_modify_cq(struct ibv_cq *cq, struct ibv_exp_cq_attr *cq_attr, int cq_attr_mask);

enum ibv_exp_wc_opcode {
	IBV_EXP_WC_SEND = IBV_WC_SEND,
	IBV_EXP_WC_RDMA_WRITE = IBV_WC_RDMA_WRITE,
	IBV_EXP_WC_RDMA_READ = IBV_WC_RDMA_READ,
	IBV_EXP_WC_COMP_SWAP = IBV_WC_COMP_SWAP,
	IBV_EXP_WC_FETCH_ADD = IBV_WC_FETCH_ADD,
	IBV_EXP_WC_BIND_MW = IBV_WC_BIND_MW,
	IBV_EXP_WC_LOCAL_INV = IBV_WC_LOCAL_INV,
	IBV_EXP_WC_MASKED_COMP_SWAP = 9,
	IBV_EXP_WC_MASKED_FETCH_ADD = 10,
	IBV_EXP_WC_RECV = IBV_WC_RECV,
	IBV_EXP_WC_RECV_RDMA_WITH_IMM = IBV_WC_RECV_RDMA_WITH_IMM,
};

enum ibv_exp_wc_flags {
	IBV_EXP_WC_GRH = IBV_WC_GRH,
	IBV_EXP_WC_WITH_IMM = IBV_WC_WITH_IMM,
	IBV_EXP_WC_WITH_INV = IBV_WC_WITH_INV,
	/* Which fields are valid. A time stamp takes the place of the SL and the SLID. */
	IBV_EXP_WC_WITH_SL = 1ULL << 36,
	IBV_EXP_WC_WITH_SLID = 1ULL << 37,
	IBV_EXP_WC_WITH_TIMESTAMP = 1ULL << 38,
	IBV_EXP_WC_QP = 1ULL << 39,
	IBV_EXP_WC_SRQ = 1ULL << 40,

	/* never set */
	IBV_EXP_WC_DCT = 1ULL << 41,
	IBV_EXP_WC_RX_IP_CSUM_OK = 1ULL << 42,
	IBV_EXP_WC_RX_TCP_UDP_CSUM_OK = 1ULL << 43,
	IBV_EXP_WC_RX_IPV4_PACKET = 1ULL << 44,
	IBV_EXP_WC_RX_IPV6_PACKET = 1ULL << 45,
};

struct ibv_exp_wc {
	/* These lie as in struct ibv_wc. */
	uint64_t wr_id;
	enum ibv_wc_status status;
	enum ibv_exp_wc_opcode exp_opcode;
	uint32_t vendor_err, byte_len, imm_data, qp_num, src_qp;
	int reserved;
	uint16_t pkey_index, slid;
	uint8_t sl, dlid_path_bits;

	uint64_t timestamp;
	struct ibv_qp *qp;
	struct ibv_srq *srq;
	struct ibv_exp_dct *dct;
	uint64_t exp_wc_flags;
};

/*
 * Polls any CQ of an mlx4 device, into structs that lie wc_size bytes apart. It
 * returns their number, -ENOSYS, or -EINVAL if wc_size is less than a struct.
 */
int ibv_exp_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_exp_wc *wc, uint32_t wc_size);
