/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* What the tests' C modules share: a queue pair that is connected to itself. */

#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#define PORT 1
#define DEPTH 8
#define QKEY 0x1234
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
	/* A page. It starts with the target of the atomics, and then their result. */
	u64 *words;
	dma_addr_t dma;
};

/* Makes all but the QP. */
static int rig_open(struct rig *rig, struct ib_device *device)
{
	struct ib_cq_init_attr attr = { .cqe = 2 * DEPTH };

	rig->pd = ib_alloc_pd(device, 0);
	if (IS_ERR(rig->pd))
		return -ENOMEM;
	rig->cq = ib_create_cq(device, NULL, NULL, NULL, &attr);
	if (IS_ERR(rig->cq))
		goto free_pd;
	rig->mr = ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, 1);
	if (IS_ERR(rig->mr))
		goto free_cq;
	rig->words = dma_alloc_coherent(device->dma_device, PAGE_SIZE, &rig->dma,
					GFP_KERNEL);
	if (rig->words)
		return 0;

	ib_dereg_mr(rig->mr);
free_cq:
	ib_destroy_cq(rig->cq);
free_pd:
	ib_dealloc_pd(rig->pd);
	return -ENOMEM;
}

static void rig_close(struct rig *rig)
{
	dma_free_coherent(rig->pd->device->dma_device, PAGE_SIZE, rig->words,
			  rig->dma);
	ib_dereg_mr(rig->mr);
	ib_destroy_cq(rig->cq);
	ib_dealloc_pd(rig->pd);
}

static int connect_to_self(struct ib_qp *qp)
{
	const int connected = IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN;
	int to_init = IB_QP_PKEY_INDEX | IB_QP_PORT, to_rtr = 0, to_rts = IB_QP_SQ_PSN;
	struct ib_port_attr port;
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_RESET,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = REMOTE_ACCESS,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = PORT },
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
	};

	to_init |= qp->qp_type == IB_QPT_UD ? IB_QP_QKEY : IB_QP_ACCESS_FLAGS;
	to_rtr |= qp->qp_type == IB_QPT_UD ? 0 : connected;
	if (qp->qp_type == IB_QPT_RC) {
		to_rtr |= IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER;
		to_rts |= IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
			  IB_QP_MAX_QP_RD_ATOMIC;
	}
	require(!ib_query_port(qp->device, PORT, &port));
	rdma_ah_set_dlid(&attr.ah_attr, port.lid);
	require(!ib_modify_qp(qp, &attr, IB_QP_STATE));
	attr.qp_state = IB_QPS_INIT;
	require(!ib_modify_qp(qp, &attr, IB_QP_STATE | to_init));
	attr.qp_state = IB_QPS_RTR;
	require(!ib_modify_qp(qp, &attr, IB_QP_STATE | to_rtr));
	attr.qp_state = IB_QPS_RTS;
	return ib_modify_qp(qp, &attr, IB_QP_STATE | to_rts);
}

/* Returns the status of the next completion, or a negative errno. */
static int next_status(struct rig *rig)
{
	struct ib_wc wc;
	int ret;

	while (!(ret = ib_poll_cq(rig->cq, 1, &wc)))
		msleep(1);
	return ret < 0 ? ret : wc.status;
}

static int execute(struct rig *rig, const struct ib_send_wr *wr)
{
	return ib_post_send(rig->qp, wr, NULL) ?: next_status(rig);
}

static int register_page(struct rig *rig)
{
	struct ib_reg_wr wr = {
		.wr.opcode = IB_WR_REG_MR,
		.mr = rig->mr,
		.key = ib_inc_rkey(rig->mr->rkey),
		.access = IB_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
	};
	struct scatterlist page;
	int status;

	sg_init_table(&page, 1);
	sg_dma_address(&page) = rig->dma;
	sg_dma_len(&page) = PAGE_SIZE;
	require(ib_map_mr_sg(rig->mr, &page, 1, NULL, PAGE_SIZE) == 1);
	status = execute(rig, &wr.wr);
	if (status == IB_WC_SUCCESS)
		ib_update_fast_reg_key(rig->mr, wr.key);
	return status;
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

/* Needs the page registered, and leaves 0x5601 in its first word. */
static int check_masked_atomics(struct rig *rig)
{
	const enum ib_wr_opcode swap = IB_WR_MASKED_ATOMIC_CMP_AND_SWP;
	const enum ib_wr_opcode add = IB_WR_MASKED_ATOMIC_FETCH_AND_ADD;

	rig->words[0] = 0x12ff;
	require(masked(rig, add, 2, 0x80) == IB_WC_SUCCESS);
	require(rig->words[0] == 0x1201 && rig->words[1] == 0x12ff);
	require(masked(rig, swap, 0x9902, 0xff) == IB_WC_SUCCESS);
	require(rig->words[0] == 0x1201 && rig->words[1] == 0x1201);
	require(masked(rig, swap, 0x9901, 0xff) == IB_WC_SUCCESS);
	require(rig->words[0] == 0x5601);
	return 0;
}
