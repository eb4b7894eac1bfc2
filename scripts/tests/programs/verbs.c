// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Usage: verbs CASE
 *
 * Checks one behaviour of the adapter model through rdma-core's mlx4 provider,
 * on two queue pairs of one port. The stock tools never leave the happy path.
 */

#include <endian.h>
#include <infiniband/mlx4dv.h>

#define ACK_TIMEOUT 10
#include "user_rig.h"

#define DEPTH 16
#define CQE_INLINE_RECEIVE 0x20

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *send_cq, *recv_cq;
static struct ibv_qp *requester, *responder;
static char memory[3][256];

static struct ibv_qp *create_qp(uint32_t inline_receive)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = send_cq,
		.recv_cq = recv_cq,
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct mlx4dv_qp_init_attr extra = {
		.comp_mask = inline_receive ? MLX4DV_QP_INIT_ATTR_MASK_INL_RECV : 0,
		.inl_recv_sz = inline_receive,
	};
	struct ibv_qp *qp = mlx4dv_create_qp(context, &attr, &extra);

	require(qp);
	return qp;
}

static void connect_pair(uint32_t inline_receive)
{
	requester = create_qp(0);
	responder = create_qp(inline_receive);
	connect_qp(requester, responder);
	connect_qp(responder, requester);
}

static void set_state(struct ibv_qp *qp, enum ibv_qp_state state, int extra)
{
	struct ibv_qp_attr attr = { .qp_state = state, .en_sqd_async_notify = 1 };

	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | extra));
}

/* Moves eight bytes between memory[local] and, for RDMA, memory[0]. */
static void post(enum ibv_wr_opcode opcode, int local, uint32_t rkey, int flags)
{
	struct ibv_sge sge = { (uintptr_t)memory[local], 8, mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = flags,
		.wr.rdma = { (uintptr_t)memory[0], rkey },
	};

	require(!ibv_post_send(requester, &wr, &bad));
}

static void post_receive(void)
{
	struct ibv_sge sge = { (uintptr_t)memory[0], sizeof(memory[0]), mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	require(!ibv_post_recv(responder, &wr, &bad));
}

static enum ibv_wc_status next_status(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int polled;

	while (!(polled = ibv_poll_cq(cq, 1, &wc)))
		;
	require(polled == 1);
	return wc.status;
}

static enum ibv_event_type next_event(void)
{
	struct ibv_async_event event;

	require(!ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);
	return event.event_type;
}

static void bad_key(void)
{
	connect_pair(0);
	post(IBV_WR_RDMA_WRITE, 1, mr->rkey ^ 1, 0);
	post(IBV_WR_RDMA_WRITE, 1, mr->rkey, 0);
	require(next_status(send_cq) == IBV_WC_REM_ACCESS_ERR);
	require(next_status(send_cq) == IBV_WC_WR_FLUSH_ERR);
	require(next_event() == IBV_EVENT_QP_ACCESS_ERR);
	post_receive();
	require(next_status(recv_cq) == IBV_WC_WR_FLUSH_ERR);
	require(!memory[0][0]);
}

static void reregistration(void)
{
	connect_pair(0);
	require(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
			      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ));
	post(IBV_WR_RDMA_READ, 2, mr->rkey, 0);
	post(IBV_WR_RDMA_WRITE, 1, mr->rkey, 0);
	require(next_status(send_cq) == IBV_WC_SUCCESS);
	require(next_status(send_cq) == IBV_WC_REM_ACCESS_ERR);
}

static void no_receive(void)
{
	connect_pair(0);
	post(IBV_WR_SEND, 1, 0, 0);
	require(next_status(send_cq) == IBV_WC_RNR_RETRY_EXC_ERR);
}

static void dead_peer(void)
{
	connect_pair(0);
	set_state(responder, IBV_QPS_ERR, 0);
	post(IBV_WR_SEND, 1, 0, 0);
	require(next_status(send_cq) == IBV_WC_RETRY_EXC_ERR);
}

static int is_overtaken(int flags)
{
	memory[0][0] = 0;
	post(IBV_WR_RDMA_READ, 2, mr->rkey, 0);
	post(IBV_WR_RDMA_WRITE, 1, mr->rkey, flags);
	require(next_status(send_cq) == IBV_WC_SUCCESS);
	require(next_status(send_cq) == IBV_WC_SUCCESS);
	return memory[2][0];
}

/* Never ends unless the model is strict. */
static void fence(void)
{
	connect_pair(0);
	while (!is_overtaken(0))
		;
	for (int i = 0; i < 50; i++)
		require(!is_overtaken(IBV_SEND_FENCE));
}

static void overrun(void)
{
	require((send_cq = ibv_create_cq(context, 3, NULL, NULL, 0)));
	connect_pair(0);
	for (int i = 0; i < DEPTH; i++)
		post(IBV_WR_RDMA_WRITE, 1, mr->rkey, 0);
	require(next_event() == IBV_EVENT_CQ_ERR);
	require(next_event() == IBV_EVENT_QP_FATAL);
}

static void drain_and_resize(void)
{
	require((send_cq = ibv_create_cq(context, 3, NULL, NULL, 0)));
	connect_pair(0);
	post_receive();
	post(IBV_WR_SEND, 1, 0, 0);
	require(next_status(recv_cq) == IBV_WC_SUCCESS);
	set_state(requester, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
	require(next_event() == IBV_EVENT_SQ_DRAINED);

	require(!ibv_resize_cq(send_cq, DEPTH));
	for (int i = 1; i < DEPTH; i++)
		post(IBV_WR_RDMA_WRITE, 1, mr->rkey, 0);
	set_state(requester, IBV_QPS_RTS, 0);
	for (int i = 0; i < DEPTH; i++)
		require(next_status(send_cq) == IBV_WC_SUCCESS);
}

static void inline_receive(void)
{
	struct mlx4dv_qp qp = {};
	struct mlx4dv_cq cq = {};
	struct mlx4dv_obj objects = { .qp.out = &qp, .cq = { recv_cq, &cq } };
	struct mlx4_cqe *cqe;

	connect_pair(64);
	objects.qp.in = responder;
	post_receive();
	post(IBV_WR_SEND, 1, 0, 0);
	require(next_status(recv_cq) == IBV_WC_SUCCESS);
	require(!mlx4dv_init_obj(&objects, MLX4DV_OBJ_QP | MLX4DV_OBJ_CQ));
	cqe = cq.buf.buf;
	require(cqe->owner_sr_opcode & CQE_INLINE_RECEIVE);
	require(be32toh(cqe->byte_cnt) == 8);
	require(!memcmp((char *)qp.buf.buf + qp.rq.offset, memory[1], 8));
	require(!memory[0][0]);
}

static uint64_t read_clock(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	require(!ibv_query_rt_values_ex(context, &values));
	return values.raw_clock.tv_nsec;
}

static void timestamp(void)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = DEPTH,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &attr);
	struct ibv_poll_cq_attr poll = {};
	uint64_t before, stamp;

	require(cq);
	send_cq = ibv_cq_ex_to_cq(cq);
	connect_pair(0);
	before = read_clock();
	post(IBV_WR_RDMA_WRITE, 1, mr->rkey, 0);
	while (ibv_start_poll(cq, &poll))
		;
	stamp = ibv_wc_read_completion_ts(cq);
	require(before < stamp && stamp < read_clock());
}

static const struct test_case cases[] = {
	{ "bad-key", bad_key },
	{ "reregistration", reregistration },
	{ "no-receive", no_receive },
	{ "dead-peer", dead_peer },
	{ "fence", fence },
	{ "overrun", overrun },
	{ "drain-and-resize", drain_and_resize },
	{ "inline-receive", inline_receive },
	{ "timestamp", timestamp },
};

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	require(argc == 2 && devices && devices[0]);
	require((context = ibv_open_device(devices[0])));
	require((pd = ibv_alloc_pd(context)));
	require((send_cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0)));
	require((recv_cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0)));
	require((mr = ibv_reg_mr(pd, memory, sizeof(memory),
				 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
				 IBV_ACCESS_REMOTE_WRITE)));
	strcpy(memory[1], "payload");

	return run_case(cases, COUNT(cases), argv[1]);
}
