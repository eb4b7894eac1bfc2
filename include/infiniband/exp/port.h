/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* Part of <infiniband/verbs_exp.h>: a port's attributes and GIDs. */

enum {
	IBV_EXP_QUERY_PORT_STATE = 1 << 0,
	IBV_EXP_QUERY_PORT_MAX_MTU = 1 << 1,
	IBV_EXP_QUERY_PORT_ACTIVE_MTU = 1 << 2,
	IBV_EXP_QUERY_PORT_GID_TBL_LEN = 1 << 3,
	IBV_EXP_QUERY_PORT_CAP_FLAGS = 1 << 4,
	IBV_EXP_QUERY_PORT_MAX_MSG_SZ = 1 << 5,
	IBV_EXP_QUERY_PORT_BAD_PKEY_CNTR = 1 << 6,
	IBV_EXP_QUERY_PORT_QKEY_VIOL_CNTR = 1 << 7,
	IBV_EXP_QUERY_PORT_PKEY_TBL_LEN = 1 << 8,
	IBV_EXP_QUERY_PORT_LID = 1 << 9,
	IBV_EXP_QUERY_PORT_SM_LID = 1 << 10,
	IBV_EXP_QUERY_PORT_LMC = 1 << 11,
	IBV_EXP_QUERY_PORT_MAX_VL_NUM = 1 << 12,
	IBV_EXP_QUERY_PORT_SM_SL = 1 << 13,
	IBV_EXP_QUERY_PORT_SUBNET_TIMEOUT = 1 << 14,
	IBV_EXP_QUERY_PORT_INIT_TYPE_REPLY = 1 << 15,
	IBV_EXP_QUERY_PORT_ACTIVE_WIDTH = 1 << 16,
	IBV_EXP_QUERY_PORT_ACTIVE_SPEED = 1 << 17,
	IBV_EXP_QUERY_PORT_PHYS_STATE = 1 << 18,
	IBV_EXP_QUERY_PORT_LINK_LAYER = 1 << 19,
	IBV_EXP_QUERY_PORT_STD_MASK = 0xfffff,
	IBV_EXP_QUERY_PORT_MASK = 0xfffff,
};

enum ibv_exp_query_port_attr_comp_mask {
	IBV_EXP_QUERY_PORT_ATTR_MASK1 = 1 << 0,
	IBV_EXP_QUERY_PORT_ATTR_MASKS = 1 << 0,
	IBV_EXP_QUERY_PORT_ATTR_RESERVED = 1 << 1,
};

struct ibv_exp_port_attr {
	union {
		/* The fields of port_attr, without its name. */
		struct {
			enum ibv_port_state state;
			enum ibv_mtu max_mtu, active_mtu;
			int gid_tbl_len;
			uint32_t port_cap_flags, max_msg_sz, bad_pkey_cntr, qkey_viol_cntr;
			uint16_t pkey_tbl_len, lid, sm_lid;
			uint8_t lmc, max_vl_num, sm_sl, subnet_timeout, init_type_reply;
			uint8_t active_width, active_speed, phys_state, link_layer, reserved;
		};
		struct ibv_port_attr port_attr;
	};
	uint32_t comp_mask;
	uint32_t mask1;		/* the fields that are wanted; all are filled in */
};

/* Works on any device. An unknown bit in a mask gives -EINVAL. */
int ibv_exp_query_port(struct ibv_context *context, uint8_t port_num,
		       struct ibv_exp_port_attr *port_attr);

enum ibv_exp_roce_gid_type {
	IBV_EXP_IB_ROCE_V1_GID_TYPE = 0,
	IBV_EXP_ROCE_V2_GID_TYPE = 1,
	IBV_EXP_ROCE_V1_5_GID_TYPE = 2,	/* never set */
};

enum ibv_exp_query_gid_attr {
	IBV_EXP_QUERY_GID_ATTR_TYPE = 1 << 0,
	IBV_EXP_QUERY_GID_ATTR_GID = 1 << 1,
	IBV_EXP_QUERY_GID_ATTR_RESERVED = 1 << 2,
};

struct ibv_exp_gid_attr {
	uint32_t comp_mask;	/* the fields that are wanted */
	enum ibv_exp_roce_gid_type type;
	union ibv_gid gid;
};

/* Works on any device. An unused entry has a GID of zeros. */
int ibv_exp_query_gid_attr(struct ibv_context *context, uint8_t port_num, unsigned int index,
			   struct ibv_exp_gid_attr *attr);
