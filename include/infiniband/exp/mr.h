/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* Part of <infiniband/verbs_exp.h>: registering memory. */

enum ibv_exp_access_flags {
	IBV_EXP_ACCESS_LOCAL_WRITE = IBV_ACCESS_LOCAL_WRITE,
	IBV_EXP_ACCESS_REMOTE_WRITE = IBV_ACCESS_REMOTE_WRITE,
	IBV_EXP_ACCESS_REMOTE_READ = IBV_ACCESS_REMOTE_READ,
	IBV_EXP_ACCESS_REMOTE_ATOMIC = IBV_ACCESS_REMOTE_ATOMIC,
	IBV_EXP_ACCESS_MW_BIND = IBV_ACCESS_MW_BIND,
	/* addr must be NULL. mr->addr is then zeroed memory, which ibv_dereg_mr() frees. */
	IBV_EXP_ACCESS_ALLOCATE_MR = 1ULL << 37,

	/* refused */
	IBV_EXP_ACCESS_ON_DEMAND = 1ULL << 46,
	IBV_EXP_ACCESS_RELAXED = 1ULL << 47,
	IBV_EXP_ACCESS_PHYSICAL_ADDR = 1ULL << 48,
	IBV_EXP_ACCESS_RESERVED = 1ULL << 50,
};

/* refused: the length of an MR with IBV_EXP_ACCESS_ON_DEMAND for all of a process. */
#define IBV_EXP_IMPLICIT_MR_SIZE SIZE_MAX

enum ibv_exp_reg_mr_in_comp_mask {
	IBV_EXP_REG_MR_CREATE_FLAGS = 1 << 0,
	IBV_EXP_REG_MR_DM = 1 << 1,	/* refused */
	IBV_EXP_REG_MR_RESERVED = 1 << 2,
};

enum ibv_exp_reg_mr_create_flags {
	IBV_EXP_REG_MR_CREATE_CONTIG = 1 << 0,	/* refused */
};

struct ibv_exp_reg_mr_in {
	struct ibv_pd *pd;
	void *addr;
	size_t length;
	uint64_t exp_access;
	uint32_t comp_mask;
	uint32_t create_flags;
	struct ibv_exp_dm *dm;
};

struct ibv_mr *ibv_exp_reg_mr(struct ibv_exp_reg_mr_in *in);
