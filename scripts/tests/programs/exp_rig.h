/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* The objects and steps that exp_user's cases share. */

#include <errno.h>
#include <infiniband/mlx4exp.h>

#include "user_rig.h"

#define DEPTH 4
#define CQ_DEPTH 15
#define GRH_SIZE 40
#define LONGEST 900
#define UNTOUCHED 0xee

static struct ibv_context *context;
static struct mlx4_exp_device_attr device;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *send_cq, *recv_cq;
static struct ibv_ah *ah;
static struct {
	unsigned char sent[LONGEST];
	/* A receive is in two pieces with a gap between them. */
	unsigned char head[10], gap[6], tail[LONGEST + GRH_SIZE];
} memory;

/* One way in which a program may call the verbs. */
struct style {
	const char *name;
	int (*post_recv)(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
	int (*poll_cq)(struct ibv_cq *cq, int most, struct ibv_wc *wc);
	int (*modify_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
	int (*destroy_qp)(struct ibv_qp *qp);
};

static int poll_batch(struct ibv_cq *plain, int most, struct ibv_wc *wc)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)plain;
	int filled = 0, status = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){});

	if (status)
		return status == ENOENT ? 0 : -1;
	do {
		wc[filled++] = (struct ibv_wc){
			.wr_id = cq->wr_id,
			.status = cq->status,
			.opcode = ibv_wc_read_opcode(cq),
			.byte_len = ibv_wc_read_byte_len(cq),
			.qp_num = ibv_wc_read_qp_num(cq),
		};
	} while (filled < most && !(status = ibv_next_poll(cq)));
	ibv_end_poll(cq);
	return !status || status == ENOENT ? filled : -1;
}

static int poll_as_ofed(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	struct ibv_exp_wc all[most];
	const int filled = ibv_exp_poll_cq(cq, most, all, sizeof(*all));

	for (int i = 0; i < filled; i++)
		memcpy(&wc[i], &all[i], sizeof(*wc));
	return filled;
}

static int modify_as_ofed(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_exp_qp_attr ofed = {
		.qp_state = attr->qp_state,
		.en_sqd_async_notify = attr->en_sqd_async_notify,
	};

	return ibv_exp_modify_qp(qp, &ofed, mask);
}

static const struct style styles[] = {
	{ "library", mlx4exp_post_recv, mlx4exp_poll_cq, mlx4exp_modify_qp, mlx4exp_destroy_qp },
	{ "plain", ibv_post_recv, ibv_poll_cq, ibv_modify_qp, ibv_destroy_qp },
	{ "extended", ibv_post_recv, poll_batch, ibv_modify_qp, ibv_destroy_qp },
	{ "ofed", ibv_post_recv, poll_as_ofed, modify_as_ofed, ibv_destroy_qp },
};
static const struct style *style = styles;

static struct ibv_cq *new_cq(void)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = CQ_DEPTH,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM,
	};
	struct ibv_cq *cq = style->poll_cq == poll_batch ?
		ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &attr)) :
		ibv_create_cq(context, CQ_DEPTH, NULL, NULL, 0);

	require(cq);
	return cq;
}

/* Makes the objects afresh, with no call of the library. */
static void open_context(struct ibv_device *adapter)
{
	require((context = ibv_open_device(adapter)));
	require((pd = ibv_alloc_pd(context)));
	send_cq = new_cq();
	recv_cq = new_cq();
	require((mr = ibv_reg_mr(pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE)));
}

static struct ibv_qp_init_attr_ex wanted(enum ibv_qp_type type, uint32_t entries)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = send_cq,
		.recv_cq = recv_cq,
		.cap = { DEPTH, DEPTH, 1, entries, 0 },
		.qp_type = type,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
}

static struct ibv_qp *connected_to_itself(enum ibv_qp_type type, uint32_t inline_size)
{
	struct ibv_qp_init_attr_ex attr = wanted(type, 2);
	struct ibv_qp *qp = mlx4exp_create_qp(context, &attr, &inline_size);

	require(qp);
	connect_qp(qp, qp);
	return qp;
}

static struct ibv_wc next(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int polled;

	while (!(polled = style->poll_cq(cq, 1, &wc)))
		;
	require(polled == 1);
	return wc;
}

static void post_receive(struct ibv_qp *qp, uint64_t id, uint32_t tail)
{
	struct ibv_sge list[] = {
		{ (uintptr_t)memory.head, sizeof(memory.head), mr->lkey },
		{ (uintptr_t)memory.tail, tail, mr->lkey },
	};
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = list, .num_sge = 2 };

	memset(memory.head, UNTOUCHED, sizeof(memory) - sizeof(memory.sent));
	require(!style->post_recv(qp, &wr, &bad));
}

static void send_to_itself(struct ibv_qp *qp, uint32_t length)
{
	struct ibv_sge entry = { (uintptr_t)memory.sent, length, mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &entry,
		.num_sge = length != 0,
		.opcode = IBV_WR_SEND,
		.wr.ud = { ah, qp->qp_num, QKEY },
	};

	for (uint32_t i = 0; i < length; i++)
		memory.sent[i] = (i + length) % 199;
	require(!ibv_post_send(qp, &wr, &bad));
	require(next(send_cq).status == IBV_WC_SUCCESS);
}

/* Waits until so many receives have completed, without polling them. */
static void await_entries(uint32_t count)
{
	await_entries_of(recv_cq, count);
}

/* Returns whether the message went inline, which is whether only polling delivered it. */
static int exchange(struct ibv_qp *qp, uint32_t length)
{
	const uint32_t skip = qp->qp_type == IBV_QPT_UD ? GRH_SIZE : 0;
	unsigned char joined[sizeof(memory)];
	struct ibv_wc wc;
	int untouched;

	post_receive(qp, length, sizeof(memory.tail));
	send_to_itself(qp, length);
	await_entries(1);
	untouched = (skip ? memory.tail[skip - sizeof(memory.head)] : memory.head[0]) == UNTOUCHED;
	wc = next(recv_cq);
	require(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV);
	require(wc.wr_id == length && wc.byte_len == skip + length && wc.qp_num == qp->qp_num);

	memcpy(joined, memory.head, sizeof(memory.head));
	memcpy(joined + sizeof(memory.head), memory.tail, sizeof(memory.tail));
	require(!memcmp(joined + skip, memory.sent, length));
	require(joined[skip + length] == UNTOUCHED && memory.gap[0] == UNTOUCHED);
	return untouched;
}
