// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Checks the adapter model on the work requests that only the kernel can post:
 * fast registration, invalidation and masked atomics. Loading runs them on a
 * queue pair that is connected to itself, and fails if a check does.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#define PORT 1
#define DEPTH 8
#define REMOTE_ACCESS (IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_ATOMIC)

#define require(condition)                                             \
	do {                                                           \
		if (!(condition)) {                                    \
			pr_err("line %d: %s\n", __LINE__, #condition); \
			return -EIO;                                   \
		}                                                      \
	} while (0)

struct rig {
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_qp *qp;
	struct ib_mr *mr;
	/* The target of the atomics, and then their result. */
	u64 *words;
	dma_addr_t dma;
};

static int outcome = -ENODEV;

static int connect_to_self(struct ib_qp *qp)
{
	struct ib_port_attr port;
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_RESET,
		.port_num = PORT,
		.qp_access_flags = REMOTE_ACCESS,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = PORT },
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
	};

	require(!ib_query_port(qp->device, PORT, &port));
	rdma_ah_set_dlid(&attr.ah_attr, port.lid);
	require(!ib_modify_qp(qp, &attr, IB_QP_STATE));
	attr.qp_state = IB_QPS_INIT;
	require(!ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_PKEY_INDEX |
			      IB_QP_PORT | IB_QP_ACCESS_FLAGS));
	attr.qp_state = IB_QPS_RTR;
	require(!ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_AV |
			      IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			      IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER));
	attr.qp_state = IB_QPS_RTS;
	return ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_TIMEOUT |
			    IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_SQ_PSN |
			    IB_QP_MAX_QP_RD_ATOMIC);
}

/* Returns the status of the completion, or a negative errno. */
static int execute(struct rig *rig, const struct ib_send_wr *wr)
{
	struct ib_wc wc;
	int ret = ib_post_send(rig->qp, wr, NULL);

	while (!ret) {
		msleep(1);
		ret = ib_poll_cq(rig->cq, 1, &wc);
	}
	return ret < 0 ? ret : wc.status;
}

static int register_page(struct rig *rig)
{
	struct ib_reg_wr wr = {
		.wr.opcode = IB_WR_REG_MR,
		.mr = rig->mr,
		.key = ib_inc_rkey(rig->mr->rkey),
		.access = IB_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
	};
	int status = execute(rig, &wr.wr);

	if (status == IB_WC_SUCCESS)
		ib_update_fast_reg_key(rig->mr, wr.key);
	return status;
}

static int invalidate(struct rig *rig)
{
	struct ib_send_wr wr = {
		.opcode = IB_WR_LOCAL_INV,
		.ex.invalidate_rkey = rig->mr->rkey,
	};

	return execute(rig, &wr);
}

static int masked(struct rig *rig, enum ib_wr_opcode opcode, u64 compare_add,
		  u64 compare_add_mask)
{
	struct ib_sge result = { rig->dma + 8, 8, rig->pd->local_dma_lkey };
	struct ib_atomic_wr wr = {
		.wr = { .opcode = opcode, .sg_list = &result, .num_sge = 1 },
		.remote_addr = rig->mr->iova,
		.rkey = rig->mr->rkey,
		.compare_add = compare_add,
		.compare_add_mask = compare_add_mask,
		.swap = 0x5678,
		.swap_mask = 0xff00,
	};

	return execute(rig, &wr.wr);
}

static int run_checks(struct rig *rig)
{
	const enum ib_wr_opcode swap = IB_WR_MASKED_ATOMIC_CMP_AND_SWP;
	const enum ib_wr_opcode add = IB_WR_MASKED_ATOMIC_FETCH_AND_ADD;
	struct scatterlist page;

	sg_init_table(&page, 1);
	sg_dma_address(&page) = rig->dma;
	sg_dma_len(&page) = PAGE_SIZE;
	require(ib_map_mr_sg(rig->mr, &page, 1, NULL, PAGE_SIZE) == 1);
	require(!connect_to_self(rig->qp));
	require(register_page(rig) == IB_WC_SUCCESS);

	rig->words[0] = 0x12ff;
	require(masked(rig, add, 2, 0x80) == IB_WC_SUCCESS);
	require(rig->words[0] == 0x1201 && rig->words[1] == 0x12ff);
	require(masked(rig, swap, 0x9902, 0xff) == IB_WC_SUCCESS);
	require(rig->words[0] == 0x1201 && rig->words[1] == 0x1201);
	require(masked(rig, swap, 0x9901, 0xff) == IB_WC_SUCCESS);
	require(rig->words[0] == 0x5601);

	require(invalidate(rig) == IB_WC_SUCCESS);
	require(register_page(rig) == IB_WC_SUCCESS);
	require(register_page(rig) == IB_WC_MW_BIND_ERR);

	require(!connect_to_self(rig->qp));
	require(invalidate(rig) == IB_WC_SUCCESS);
	require(masked(rig, add, 1, 0) != IB_WC_SUCCESS);
	require(rig->words[0] == 0x5601);
	return 0;
}

static int add_device(struct ib_device *device)
{
	struct ib_cq_init_attr cq_attr = { .cqe = 2 * DEPTH };
	struct ib_qp_init_attr qp_attr = {
		.cap = { DEPTH, DEPTH, 1, 1 },
		.sq_sig_type = IB_SIGNAL_ALL_WR,
		.qp_type = IB_QPT_RC,
	};
	struct rig rig;

	outcome = -ENOMEM;
	rig.pd = ib_alloc_pd(device, 0);
	if (IS_ERR(rig.pd))
		return 0;
	rig.cq = ib_create_cq(device, NULL, NULL, NULL, &cq_attr);
	if (IS_ERR(rig.cq))
		goto free_pd;
	qp_attr.send_cq = rig.cq;
	qp_attr.recv_cq = rig.cq;
	rig.qp = ib_create_qp(rig.pd, &qp_attr);
	if (IS_ERR(rig.qp))
		goto free_cq;
	rig.mr = ib_alloc_mr(rig.pd, IB_MR_TYPE_MEM_REG, 1);
	if (IS_ERR(rig.mr))
		goto free_qp;
	rig.words = dma_alloc_coherent(device->dma_device, PAGE_SIZE, &rig.dma,
				       GFP_KERNEL);
	if (!rig.words)
		goto free_mr;

	outcome = run_checks(&rig);

	dma_free_coherent(device->dma_device, PAGE_SIZE, rig.words, rig.dma);
free_mr:
	ib_dereg_mr(rig.mr);
free_qp:
	ib_destroy_qp(rig.qp);
free_cq:
	ib_destroy_cq(rig.cq);
free_pd:
	ib_dealloc_pd(rig.pd);
	return 0;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = add_device };

static int __init kernel_verbs_init(void)
{
	int ret = ib_register_client(&client);

	if (ret)
		return ret;
	ib_unregister_client(&client);
	return outcome;
}

static void __exit kernel_verbs_exit(void)
{
}

module_init(kernel_verbs_init);
module_exit(kernel_verbs_exit);
MODULE_DESCRIPTION("Kernel-only work requests against the ConnectX-3 model");
MODULE_LICENSE("Dual BSD/GPL");
