/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* The objects and steps that ofed_user's cases share. */

#include <stdbool.h>

#include "user_rig.h"

#define DEPTH 16
#define SLOT_SIZE 600
#define UNTOUCHED 0xee
#define ALL_ACCESS                                                                        \
	(IBV_EXP_ACCESS_LOCAL_WRITE | IBV_EXP_ACCESS_REMOTE_WRITE | IBV_EXP_ACCESS_REMOTE_READ | \
	 IBV_EXP_ACCESS_REMOTE_ATOMIC)

/* A call must return the failure and set errno to the error. */
#define refused(call, failure, error) require((errno = 0, (call) == (failure) && errno == (error)))

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct {
	uint64_t target, results[DEPTH];
	unsigned char sent[SLOT_SIZE], slots[DEPTH][SLOT_SIZE];
} memory;

static struct ibv_sge sge_of(void *address, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)address, length, mr->lkey };
}

static struct ibv_cq *new_cq(uint32_t flags)
{
	struct ibv_exp_cq_init_attr attr = { IBV_EXP_CQ_INIT_ATTR_FLAGS, flags };
	struct ibv_cq *cq = ibv_exp_create_cq(context, 4 * DEPTH, &memory, NULL, 0, &attr);

	require(cq && cq->cq_context == &memory && cq->cqe >= 4 * DEPTH);
	return cq;
}

/* With inline receive, and CQs of its own. */
static struct ibv_exp_qp_init_attr wanted(enum ibv_qp_type type, uint32_t cq_flags)
{
	return (struct ibv_exp_qp_init_attr){
		.send_cq = new_cq(cq_flags),
		.recv_cq = new_cq(cq_flags),
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
		.qp_type = type,
		.comp_mask = IBV_EXP_QP_INIT_ATTR_PD | IBV_EXP_QP_INIT_ATTR_INL_RECV |
			     IBV_EXP_QP_INIT_ATTR_ATOMICS_ARG,
		.pd = pd,
		.max_inl_recv = 128,
	};
}

static struct ibv_qp *connected_to_itself(struct ibv_exp_qp_init_attr *attr)
{
	struct ibv_qp *qp = ibv_exp_create_qp(context, attr);

	require(qp);
	connect_qp(qp, qp);
	return qp;
}

static struct ibv_exp_wc next(struct ibv_cq *cq)
{
	struct ibv_exp_wc wc;
	int polled;

	memset(&wc, UNTOUCHED, sizeof(wc));
	while (!(polled = ibv_exp_poll_cq(cq, 1, &wc, sizeof(wc))))
		;
	require(polled == 1);
	return wc;
}

static void post_slot(struct ibv_qp *qp, int slot)
{
	struct ibv_sge sge = sge_of(memory.slots[slot], SLOT_SIZE);
	struct ibv_recv_wr *bad, wr = { slot, NULL, &sge, 1 };

	memset(memory.slots[slot], UNTOUCHED, SLOT_SIZE);
	require(!(qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad)));
}

static void check_slot(struct ibv_exp_wc wc, int slot, uint32_t length)
{
	require(wc.status == IBV_WC_SUCCESS && wc.exp_opcode == IBV_EXP_WC_RECV);
	require(wc.wr_id == slot && wc.byte_len == length);
	require(!memcmp(memory.slots[slot], memory.sent, length));
	require(memory.slots[slot][length] == UNTOUCHED);
}

static struct ibv_exp_send_wr request(enum ibv_exp_wr_opcode opcode, struct ibv_sge *sge)
{
	return (struct ibv_exp_send_wr){
		.sg_list = sge,
		.num_sge = 1,
		.exp_opcode = opcode,
		.exp_send_flags = IBV_EXP_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)&memory.target, mr->rkey },
		.ext_op.masked_atomics = { 3, (uintptr_t)&memory.target, mr->rkey },
	};
}

/* Returns the error, which must be for this request. */
static int post(struct ibv_qp *qp, struct ibv_exp_send_wr wr)
{
	struct ibv_exp_send_wr *bad = NULL;
	const int error = ibv_exp_post_send(qp, &wr, &bad);

	require(bad == (error ? &wr : NULL));
	return error;
}

static void send_bytes(struct ibv_qp *qp, uint32_t length)
{
	struct ibv_sge sge = sge_of(memory.sent, length);

	require(!post(qp, request(IBV_EXP_WR_SEND, &sge)));
}
