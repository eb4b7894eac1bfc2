// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * A module that uses the extension verbs as a ported one would. Loading logs
 * what the query says of each device, runs the checks on those that it
 * describes, and fails if one does.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <mlx4_exp.h>

#include "../kernel_rig.h"

#define MESSAGE "through an extension verb"
#define SEND_AT 1024
#define RECEIVE_AT 2048
#define GRH_SIZE 40

static int outcome;

static struct ib_exp_qp_init_attr wanted(struct rig *rig, enum ib_qp_type type)
{
	return (struct ib_exp_qp_init_attr){
		.send_cq = rig->cq,
		.recv_cq = rig->cq,
		.cap = { 5, 5, 1, 3 },
		.sq_sig_type = IB_SIGNAL_ALL_WR,
		.qp_type = type,
	};
}

static int send_to_self(struct rig *rig, struct ib_ah *ah)
{
	const u32 key = rig->pd->local_dma_lkey;
	struct ib_sge from = { rig->dma + SEND_AT, sizeof(MESSAGE), key };
	struct ib_sge to = { rig->dma + RECEIVE_AT, 256, key };
	struct ib_recv_wr receive = { .sg_list = &to, .num_sge = 1 };
	struct ib_ud_wr send = {
		.wr = { .opcode = IB_WR_SEND, .sg_list = &from, .num_sge = 1 },
		.ah = ah,
		.remote_qpn = rig->qp->qp_num,
		.remote_qkey = QKEY,
	};
	char *page = (char *)rig->words;

	memset(page, 0, PAGE_SIZE);
	memcpy(page + SEND_AT, MESSAGE, sizeof(MESSAGE));
	require(!ib_post_recv(rig->qp, &receive, NULL));
	require(execute(rig, &send.wr) == IB_WC_SUCCESS);
	require(next_status(rig) == IB_WC_SUCCESS);
	require(!strcmp(page + RECEIVE_AT + (ah ? GRH_SIZE : 0), MESSAGE));
	return 0;
}

static int send_datagram_to_self(struct rig *rig)
{
	struct rdma_ah_attr attr = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = PORT };
	struct ib_port_attr port;
	struct ib_ah *ah;
	int ret;

	require(!ib_query_port(rig->pd->device, PORT, &port));
	rdma_ah_set_dlid(&attr, port.lid);
	ah = rdma_create_ah(rig->pd, &attr, 0);
	require(!IS_ERR(ah));
	ret = send_to_self(rig, ah);
	rdma_destroy_ah(ah, 0);
	return ret;
}

static int use_qp(struct rig *rig, const struct ib_exp_qp_init_attr *granted,
		  const struct ib_exp_device_attr *device)
{
	struct ib_qp_init_attr initial;
	struct ib_qp_attr now;

	require(!ib_query_qp(rig->qp, &now, IB_QP_CAP, &initial));
	require(rig->qp->qp_type == granted->qp_type && rig->qp->qp_context == rig);
	require(initial.create_flags == granted->create_flags);
	require(granted->cap.max_recv_wr == 8 && granted->cap.max_recv_sge == 4);
	require(granted->cap.max_send_wr >= 5);
	require(granted->cap.max_send_sge == now.cap.max_send_sge);
	require(granted->max_inl_recv == 0);

	require(!connect_to_self(rig->qp));
	if (granted->qp_type == IB_QPT_UD)
		return send_datagram_to_self(rig);
	require(!send_to_self(rig, NULL));
	if (granted->qp_type != IB_QPT_RC ||
	    !(device->exp_comp_mask & IB_EXP_DEVICE_ATTR_EXT_MASKED_ATOMICS))
		return 0;

	require(register_page(rig) == IB_WC_SUCCESS);
	require(!check_masked_atomics(rig));
	/* The widest field that the query promises: a carry through all 64 bits. */
	require(device->masked_atomic_caps.max_fa_bit_boudary == 64);
	rig->words[0] = S64_MAX;
	require(masked(rig, IB_WR_MASKED_ATOMIC_FETCH_AND_ADD, 1, BIT_ULL(63)) == IB_WC_SUCCESS);
	require(rig->words[0] == BIT_ULL(63));
	pr_info("masked atomics ran\n");
	return 0;
}

static int check_type(struct rig *rig, enum ib_qp_type type, u32 flags,
		      const struct ib_exp_device_attr *device)
{
	struct ib_exp_qp_init_attr attr = wanted(rig, type);
	int ret;

	attr.qp_context = rig;
	attr.create_flags = flags;
	rig->qp = mlx4_ib_exp_create_qp(rig->pd, &attr, NULL);
	require(!IS_ERR(rig->qp));
	ret = use_qp(rig, &attr, device);
	ib_destroy_qp(rig->qp);
	return ret;
}

/* Returns the errno of a refusal that changed nothing and kept nothing. */
static int refusal(struct rig *rig, struct ib_exp_qp_init_attr *attr,
		   struct ib_udata *udata)
{
	const struct ib_qp_cap cap = attr->cap;
	const int users = atomic_read(&rig->pd->usecnt);
	struct ib_qp *qp = mlx4_ib_exp_create_qp(rig->pd, attr, udata);

	if (!IS_ERR(qp))
		return ib_destroy_qp(qp);
	require(!memcmp(&cap, &attr->cap, sizeof(cap)));
	require(users == atomic_read(&rig->pd->usecnt));
	return PTR_ERR(qp);
}

#define refusal_with(field, value)                                         \
	({                                                                 \
		struct ib_exp_qp_init_attr attr = wanted(rig, IB_QPT_UD);  \
		attr.field = value;                                        \
		refusal(rig, &attr, NULL);                                 \
	})

static int check_refusals(struct rig *rig, const struct ib_exp_device_attr *device)
{
	struct ib_exp_qp_init_attr good = wanted(rig, IB_QPT_RC);
	struct ib_udata udata = {};

	require(refusal(rig, &good, &udata) == -EPROTONOSUPPORT);
	require(refusal_with(max_inl_recv, 1) == -EINVAL);
	require(refusal_with(qpg_type, IB_QPG_PARENT) == -EOPNOTSUPP);
	require(refusal_with(qpg_type, IB_QPG_CHILD_RX) == -EOPNOTSUPP);
	require(refusal_with(qp_type, IB_QPT_GSI) == -EPROTOTYPE);
	require(refusal_with(qp_type, IB_QPT_XRC_TGT) == -EPROTOTYPE);
	require(refusal_with(send_cq, NULL) == -EINVAL);
	require(refusal_with(create_flags, IB_QP_CREATE_CROSS_CHANNEL) == -EOPNOTSUPP);
	require(refusal_with(create_flags, IB_QP_CREATE_IPOIB_UD_LSO) == -EOPNOTSUPP);
	require(refusal_with(create_flags, 1 << 30) == -EINVAL);
	require(refusal_with(cap.max_recv_sge, device->base.max_recv_sge + 1) == -EINVAL);
	/* The driver has granted the receive queue by the time it refuses this. */
	require(refusal_with(cap.max_send_wr, device->base.max_qp_wr + 1) == -EINVAL);
	require(PTR_ERR(mlx4_ib_exp_create_qp(NULL, &good, NULL)) == -EINVAL);
	require(PTR_ERR(mlx4_ib_exp_create_qp(rig->pd, NULL, NULL)) == -EINVAL);
	require(mlx4_ib_exp_query_device(rig->pd->device, NULL) == -EINVAL);
	return 0;
}

static int check_adapter(struct rig *rig, const struct ib_exp_device_attr *device)
{
	const u32 no_loopback = IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK;

	require(!memcmp(&device->base.max_mr_size, &rig->pd->device->attrs.max_mr_size, 64));
	require(!device->dc_rd_req && !device->max_rss_tbl_sz && !device->max_ctx_res_domain);
	require(!check_type(rig, IB_QPT_RC, 0, device));
	require(!check_type(rig, IB_QPT_UC, 0, device));
	require(!check_type(rig, IB_QPT_UD, 0, device));
	require(!check_type(rig, IB_QPT_UD, no_loopback, device));
	return check_refusals(rig, device);
}

/* Soft-RoCE has no DMA device, so this cannot use a whole rig. */
static int check_unserved(struct ib_device *device, int error)
{
	struct ib_exp_qp_init_attr attr = { .qp_type = IB_QPT_RC };
	struct rig rig = { .pd = ib_alloc_pd(device, 0) };
	int refused;

	require(!IS_ERR(rig.pd));
	refused = refusal(&rig, &attr, NULL);
	ib_dealloc_pd(rig.pd);
	require(refused == error);
	return 0;
}

static int add_device(struct ib_device *device)
{
	static struct ib_exp_device_attr attr;
	struct rig rig;
	int ret;

	memset(&attr, 0xff, sizeof(attr));
	ret = mlx4_ib_exp_query_device(device, &attr);
	if (ret) {
		pr_info("%s: refused with %pe\n", device->name, ERR_PTR(ret));
		outcome = outcome ?: check_unserved(device, ret);
		return 0;
	}
	pr_info("%s: exp_comp_mask=%u device_cap_flags2=%llu inline_recv_sz=%u atomic_arg_sizes=%llu max_fa_bit_boudary=%u log_max_atomic_inline_arg=%u max_device_ctx=%u\n",
		device->name, attr.exp_comp_mask, attr.device_cap_flags2,
		attr.inline_recv_sz, attr.atomic_arg_sizes, attr.max_fa_bit_boudary,
		attr.log_max_atomic_inline_arg, attr.max_device_ctx);
	ret = rig_open(&rig, device);
	if (!ret) {
		ret = check_adapter(&rig, &attr);
		rig_close(&rig);
	}
	outcome = outcome ?: ret;
	return 0;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = add_device };

static int __init exp_client_init(void)
{
	int ret = ib_register_client(&client);

	if (ret)
		return ret;
	ib_unregister_client(&client);
	return outcome;
}

static void __exit exp_client_exit(void)
{
}

module_init(exp_client_init);
module_exit(exp_client_exit);
MODULE_DESCRIPTION("Checks of the mlx4 extension verbs");
MODULE_LICENSE("Dual BSD/GPL");
