// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: exp_bench plain|library|ofed [WORD...]
 *
 * Prints the instructions that posting a receive, posting a send, polling the
 * send, polling the receive and an empty poll each take, on a guest whose clock
 * counts instructions. Waiting for the adapter is left out.
 *
 * "plain" never calls libmlx4exp, "library" uses the ordinary verbs on a QP of
 * mlx4exp_create_qp(), and "ofed" uses OFED's verbs. The words are:
 *
 *   inline   ask for inline receive, which "plain" does not
 *   long     send 256 bytes instead of 32
 *   longest  send 512 bytes
 *   own-mrs  give each receive an MR of its own
 *   batch    poll 16 completions at a time instead of one
 *   srq      receive through an SRQ
 *   stamps   read time stamps, which "plain" does with ibv_start_poll()
 *   atomic   compare and swap instead of sending, with masks in "ofed"
 */

#include <infiniband/mlx4exp.h>
#include <stdbool.h>
#include <time.h>

#include "user_rig.h"

#define MESSAGES 64
#define BATCH 16
#define ROUNDS 21
#define LONGEST 512

enum step { POST_RECV, POST_SEND, POLL_SEND, POLL_RECV, POLL_EMPTY, STEPS };

static char **words;
static bool is_ofed, has_stamps;
static uint32_t keys[MESSAGES + 1];
static _Alignas(8) char sent[LONGEST], received[LONGEST];
static long costs[STEPS][ROUNDS];
static volatile uint64_t last_stamp;

static bool has(const char *word)
{
	for (char **each = words; *each; each++)
		if (!strcmp(*each, word))
			return true;
	return false;
}

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* The instructions of a number of calls, less those of reading the clock. */
#define cost(calls, call)                                 \
	({                                                \
		const long first = now(), start = now();  \
		for (int left = (calls); left; left--)    \
			require(call);                    \
		now() - start - (start - first);          \
	})

static struct ibv_cq *new_cq(struct ibv_context *context)
{
	struct ibv_exp_cq_init_attr ofed = { IBV_EXP_CQ_INIT_ATTR_FLAGS, IBV_EXP_CQ_TIMESTAMP };
	struct ibv_cq_init_attr_ex extended = {
		.cqe = MESSAGES,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_BYTE_LEN,
	};

	if (!has_stamps)
		return ibv_create_cq(context, MESSAGES, NULL, NULL, 0);
	return is_ofed ? ibv_exp_create_cq(context, MESSAGES, NULL, NULL, 0, &ofed) :
			 ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &extended));
}

static struct ibv_qp *new_qp(struct ibv_pd *pd)
{
	struct ibv_srq_init_attr shared = { .attr = { MESSAGES, 1 } };
	uint32_t inline_size = has("inline") ? LONGEST : 0;
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = new_cq(pd->context),
		.recv_cq = new_cq(pd->context),
		.srq = has("srq") ? ibv_create_srq(pd, &shared) : NULL,
		.cap = { MESSAGES, MESSAGES, 1, 1 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_exp_qp_init_attr ofed = {
		NULL, attr.send_cq, attr.recv_cq, attr.srq, attr.cap, attr.qp_type,
		.comp_mask = IBV_EXP_QP_INIT_ATTR_PD | IBV_EXP_QP_INIT_ATTR_INL_RECV |
			     IBV_EXP_QP_INIT_ATTR_ATOMICS_ARG,
		.pd = pd,
		.max_inl_recv = inline_size,
		.max_atomic_arg = has("atomic") ? 8 : 0,
	};

	if (has("plain"))
		return ibv_create_qp_ex(pd->context, &attr);
	return is_ofed ? ibv_exp_create_qp(pd->context, &ofed) :
			 mlx4exp_create_qp(pd->context, &attr, &inline_size);
}

static int poll_stamped(struct ibv_cq_ex *cq)
{
	int is_good;

	if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}))
		return 0;
	is_good = cq->status == IBV_WC_SUCCESS && ibv_wc_read_byte_len(cq) <= LONGEST;
	last_stamp = ibv_wc_read_completion_ts(cq);
	ibv_end_poll(cq);
	return is_good;
}

/* Each call must return so many completions, of which the first has succeeded. */
static long poll_cost(struct ibv_cq *cq, int calls, int most, int expected)
{
	struct ibv_exp_wc ofed[BATCH] = {};
	struct ibv_wc wc[BATCH] = {};

	if (is_ofed)
		return cost(calls, ibv_exp_poll_cq(cq, most, ofed, sizeof(*ofed)) == expected &&
				   !ofed->status);
	if (has_stamps)
		return cost(calls, poll_stamped((struct ibv_cq_ex *)cq) == expected);
	return cost(calls, ibv_poll_cq(cq, most, wc) == expected && !wc->status);
}

static long send_cost(struct ibv_qp *qp, struct ibv_mr *from, struct ibv_mr *to)
{
	const uint32_t length = has("longest") ? LONGEST : has("long") ? 256 : 32;
	struct ibv_sge sge = { (uintptr_t)sent, length, from->lkey };
	struct ibv_send_wr *bad, wr = { 0, NULL, &sge, 1, IBV_WR_SEND, IBV_SEND_SIGNALED };
	struct ibv_exp_send_wr *ofed_bad, ofed = {
		0, NULL, &sge, 1, IBV_EXP_WR_SEND,
		.exp_send_flags = IBV_EXP_SEND_SIGNALED,
		.ext_op.masked_atomics = { 3, (uintptr_t)received, to->rkey },
	};

	if (has("atomic")) {
		sge.length = 8;
		ofed.exp_opcode = IBV_EXP_WR_EXT_MASKED_ATOMIC_CMP_AND_SWP;
		wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
		wr.wr.atomic.remote_addr = (uintptr_t)received;
		wr.wr.atomic.rkey = to->rkey;
	}
	return is_ofed ? cost(MESSAGES, !ibv_exp_post_send(qp, &ofed, &ofed_bad)) :
			 cost(MESSAGES, !ibv_post_send(qp, &wr, &bad));
}

static void measure(int round, struct ibv_qp *qp, struct ibv_mr *from, struct ibv_mr *to)
{
	struct ibv_sge sge = { (uintptr_t)received, LONGEST, to->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };
	const int most = has("batch") ? BATCH : 1, receives = !has("atomic");

	if (receives && qp->srq)
		costs[POST_RECV][round] = cost(MESSAGES, !ibv_post_srq_recv(qp->srq, &wr, &bad));
	else if (has("own-mrs"))
		costs[POST_RECV][round] = cost(MESSAGES, (sge.lkey = keys[left], !ibv_post_recv(qp, &wr, &bad)));
	else if (receives)
		costs[POST_RECV][round] = cost(MESSAGES, !ibv_post_recv(qp, &wr, &bad));
	costs[POST_SEND][round] = send_cost(qp, from, to);
	await_entries_of(qp->send_cq, MESSAGES);
	costs[POLL_SEND][round] = poll_cost(qp->send_cq, MESSAGES / most, most, most);
	if (receives) {
		await_entries_of(qp->recv_cq, MESSAGES);
		costs[POLL_RECV][round] = poll_cost(qp->recv_cq, MESSAGES / most, most, most);
		require(received[0] == sent[0]++);
	}
	costs[POLL_EMPTY][round] = poll_cost(qp->recv_cq, MESSAGES, most, 0);
}

static int ascending(const void *a, const void *b)
{
	return *(const long *)a - *(const long *)b;
}

int main(int argc, char **argv)
{
	const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_mr *from, *to;
	struct ibv_pd *pd;
	struct ibv_qp *qp;

	words = argv + 1;
	is_ofed = has("ofed");
	has_stamps = has("stamps");
	require(devices && devices[0] && (context = ibv_open_device(devices[0])));
	require((pd = ibv_alloc_pd(context)) && (qp = new_qp(pd)));
	require((from = ibv_reg_mr(pd, sent, LONGEST, access)));
	require((to = ibv_reg_mr(pd, received, LONGEST, access)));
	for (int i = 1; has("own-mrs") && i <= MESSAGES; i++)
		keys[i] = ibv_reg_mr(pd, received, LONGEST, access)->lkey;
	connect_qp(qp, qp);
	for (int round = 0; round < ROUNDS; round++)
		measure(round, qp, from, to);
	/* The median leaves out the rounds with a page fault or a timer's interrupt. */
	for (int step = 0; step < STEPS; step++) {
		qsort(costs[step], ROUNDS, sizeof(long), ascending);
		printf("%ld\n", (costs[step][ROUNDS / 2] + MESSAGES / 2) / MESSAGES);
	}
	return 0;
}
