/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* Part of <infiniband/verbs_exp.h>: verbs of later adapters, which fail with ENOSYS as on OFED. */

struct ibv_exp_dct_init_attr {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	uint64_t dc_key;
	uint8_t port;
	uint32_t access_flags;
	uint8_t min_rnr_timer, tclass;
	uint32_t flow_label;
	enum ibv_mtu mtu;
	uint8_t pkey_index, gid_index, hop_limit;
	uint32_t inline_size, create_flags, comp_mask;
};

struct ibv_exp_dct {
	struct ibv_context *context;
	uint32_t handle, dct_num;
};

struct ibv_exp_dct *ibv_exp_create_dct(struct ibv_context *context,
				       struct ibv_exp_dct_init_attr *attr);
int ibv_exp_destroy_dct(struct ibv_exp_dct *dct);

struct ibv_exp_alloc_dm_attr {
	size_t length;
	uint32_t comp_mask;
};

struct ibv_exp_dm {
	struct ibv_context *context;
	uint32_t handle, comp_mask;
};

enum ibv_exp_dm_memcpy_dir {
	IBV_EXP_DM_CPY_TO_DEVICE = 0,
	IBV_EXP_DM_CPY_TO_HOST = 1,
};

struct ibv_exp_memcpy_dm_attr {
	enum ibv_exp_dm_memcpy_dir memcpy_dir;
	void *host_addr;
	uint64_t dm_offset;
	size_t length;
	uint32_t comp_mask;
};

struct ibv_exp_dm *ibv_exp_alloc_dm(struct ibv_context *context,
				    struct ibv_exp_alloc_dm_attr *attr);
int ibv_exp_free_dm(struct ibv_exp_dm *dm);
int ibv_exp_memcpy_dm(struct ibv_exp_dm *dm, struct ibv_exp_memcpy_dm_attr *attr);
