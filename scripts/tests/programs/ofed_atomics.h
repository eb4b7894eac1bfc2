/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* ofed_user's cases of masked atomics. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#define COMPARE_SWAP IBV_EXP_WR_EXT_MASKED_ATOMIC_CMP_AND_SWP
#define FETCH_ADD IBV_EXP_WR_EXT_MASKED_ATOMIC_FETCH_AND_ADD
#define OPERANDS(wr) ((wr).ext_op.masked_atomics.wr_data.inline_data.op)

/* The software model takes one bit at a time, as the definition does. */
static uint64_t after(uint64_t old, const struct ibv_exp_send_wr *wr)
{
	const struct ibv_exp_cmp_swap swap = OPERANDS(*wr).cmp_swap;
	const struct ibv_exp_fetch_add add = OPERANDS(*wr).fetch_add;
	uint64_t new = 0;
	int carry = 0;

	for (uint64_t bit = 1; bit; bit <<= 1) {
		if (wr->exp_opcode == FETCH_ADD) {
			const int sum = !!(old & bit) + !!(add.add_val & bit) + carry;

			new |= sum % 2 ? bit : 0;
			carry = add.field_boundary & bit ? 0 : sum / 2;
		} else if (swap.compare_mask & bit && (old & bit) != (swap.compare_val & bit)) {
			return old;
		} else {
			new |= (swap.swap_mask & bit ? swap.swap_val : old) & bit;
		}
	}
	return new;
}

static struct ibv_qp *atomic_qp(struct ibv_exp_qp_init_attr attr)
{
	attr.max_atomic_arg = 8;
	return connected_to_itself(&attr);
}

static struct ibv_exp_send_wr adding(struct ibv_sge *sge, uint64_t add, uint64_t boundaries)
{
	struct ibv_exp_send_wr wr = request(FETCH_ADD, sge);

	OPERANDS(wr).fetch_add = (struct ibv_exp_fetch_add){ add, boundaries };
	wr.exp_send_flags |= IBV_EXP_SEND_EXT_ATOMIC_INLINE;
	return wr;
}

static struct ibv_exp_send_wr swapping(struct ibv_sge *sge, struct ibv_exp_cmp_swap operands)
{
	struct ibv_exp_send_wr wr = request(COMPARE_SWAP, sge);

	OPERANDS(wr).cmp_swap = operands;
	return wr;
}

/* Runs one atomic on a value, checks it against the model, and returns the new value. */
static uint64_t apply(struct ibv_qp *qp, uint64_t old, struct ibv_exp_send_wr wr)
{
	struct ibv_exp_wc wc;

	memory.target = wr.wr_id = old;
	memory.results[0] = ~old;
	require(!post(qp, wr));
	wc = next(qp->send_cq);
	require(wc.status == IBV_WC_SUCCESS && wc.wr_id == old && wc.byte_len == 8 && wc.qp == qp);
	require(wc.exp_opcode == (wr.exp_opcode == FETCH_ADD ? IBV_EXP_WC_MASKED_FETCH_ADD :
							      IBV_EXP_WC_MASKED_COMP_SWAP));
	require(memory.results[0] == old && memory.target == after(old, &wr));
	return memory.target;
}

static void boundaries(void)
{
	struct ibv_qp *qp = atomic_qp(wanted(IBV_QPT_RC, 0));
	struct ibv_sge sge = sge_of(memory.results, 8);
	const uint64_t value = 0x0123456789abcdef;

	for (uint64_t top = 1; top; top <<= 1) {
		const uint64_t field = 2 * top - 1;

		/* A carry stops at the top of a field, and reaches it from below. */
		require(apply(qp, UINT64_MAX, adding(&sge, 1, top)) == ~field);
		require(apply(qp, top - 1, adding(&sge, 1, top)) == top);
		require(apply(qp, top, adding(&sge, top, top)) == 0);
		require(apply(qp, top, adding(&sge, top, top >> 1)) == top << 1);
		/* A difference counts within the mask, and not next to it. */
		require(apply(qp, value, swapping(&sge, (struct ibv_exp_cmp_swap){
			field, value ^ top, ~value, UINT64_MAX })) == value);
		require(apply(qp, value, swapping(&sge, (struct ibv_exp_cmp_swap){
			field, value ^ top << 1, ~value, field })) == (value ^ field));
	}
	require(apply(qp, 0xff00ff00ff00ffff, adding(&sge, 0x0101010101010101, 0x8080808080808080)) ==
		0x0001000100010000);
	require(apply(qp, UINT64_MAX, adding(&sge, 1, 0)) == 0);
}

static uint64_t random_bits(void)
{
	return (uint64_t)mrand48() << 32 ^ (uint32_t)mrand48();
}

/* Gives a request of a chain a random kind, and returns whether it takes a receive. */
static bool choose(struct ibv_exp_send_wr *wr, struct ibv_sge *sge, int at, uint64_t *model)
{
	const int kind = lrand48() % 5;

	*sge = sge_of(&memory.results[at], 8);
	if (kind == 0) {
		*wr = adding(sge, random_bits(), random_bits() & random_bits());
	} else if (kind == 1) {
		const uint64_t mask = random_bits(), others = random_bits() & (at % 4 ? ~mask : mask);

		*wr = swapping(sge, (struct ibv_exp_cmp_swap){
			mask, *model ^ others, random_bits(), random_bits() });
	} else if (kind == 2) {
		*wr = request(IBV_EXP_WR_ATOMIC_FETCH_AND_ADD, sge);
		wr->wr.atomic.rkey = mr->rkey;
		*model += wr->wr.atomic.compare_add = random_bits();
	} else {
		/* Inline data fills a WQE past its first 64 bytes. */
		*sge = sge_of(memory.sent, 1 + lrand48() % (kind == 3 ? 80 : SLOT_SIZE - 1));
		*wr = request(IBV_EXP_WR_SEND, sge);
		wr->exp_send_flags |= kind == 3 ? IBV_EXP_SEND_INLINE : 0;
	}
	if (kind < 2)
		*model = after(*model, wr);
	return kind > 2;
}

/* Chains of atomics and sends, some unsignaled, for many laps of the queue and over a reset. */
static void mixed(void)
{
	struct ibv_qp *qp = atomic_qp(wanted(IBV_QPT_RC, 0));
	struct ibv_sge last = sge_of(memory.sent, 0);
	uint64_t model = 0;

	for (int round = 0; round < 60; round++) {
		struct ibv_send_wr *plain_bad, plain = { DEPTH, NULL, &last, 0, IBV_WR_RDMA_WRITE,
							 IBV_SEND_SIGNALED | IBV_SEND_FENCE };
		struct ibv_exp_send_wr *bad, wr[DEPTH];
		struct ibv_sge sges[DEPTH];
		uint64_t before[DEPTH];

		for (int at = 0; at < DEPTH; at++) {
			before[at] = model;
			if (choose(&wr[at], &sges[at], at, &model))
				post_slot(qp, at);
			wr[at].wr_id = at;
			wr[at].next = at + 1 < DEPTH ? &wr[at + 1] : NULL;
			wr[at].exp_send_flags &= lrand48() % 2 ? ~IBV_EXP_SEND_SIGNALED : UINT64_MAX;
		}
		require(!ibv_exp_post_send(qp, wr, &bad) && !ibv_post_send(qp, &plain, &plain_bad));
		for (int at = 0; at < DEPTH; at++)
			if (wr[at].exp_send_flags & IBV_EXP_SEND_SIGNALED)
				require(next(qp->send_cq).wr_id == at);
		require(next(qp->send_cq).wr_id == DEPTH && memory.target == model);
		for (int at = 0; at < DEPTH; at++) {
			if (wr[at].exp_opcode == IBV_EXP_WR_SEND)
				check_slot(next(qp->recv_cq), at, sges[at].length);
			else
				require(memory.results[at] == before[at]);
		}
		if (round == 40) {
			struct ibv_exp_qp_attr reset = { .qp_state = IBV_QPS_RESET };

			require(!ibv_exp_modify_qp(qp, &reset, IBV_EXP_QP_STATE));
			connect_qp(qp, qp);
		}
	}
}

/* The QP has one READ or atomic outstanding at a time, so only the WQE shows a fence. */
static void fence(void)
{
	struct ibv_qp *qp = atomic_qp(wanted(IBV_QPT_RC, 0));
	struct ibv_sge sge = sge_of(memory.results, 8);
	struct ibv_exp_send_wr add = adding(&sge, 1, 0);
	struct mlx4dv_qp layout = {};

	require(!mlx4dv_init_obj(&(struct mlx4dv_obj){ .qp = { qp, &layout } }, MLX4DV_OBJ_QP));
	for (int at = 0; at < 2; at++) {
		struct mlx4_wqe_ctrl_seg *wqe = layout.buf.buf + layout.sq.offset + (at << layout.sq.wqe_shift);

		apply(qp, 0, add);
		require(!!(wqe->fence_size & MLX4_WQE_CTRL_FENCE) == at);
		add.exp_send_flags |= IBV_EXP_SEND_FENCE;
	}
}

/* The model does not prefetch, so the stamps that guard against that are looked at. */
static void stamps(void)
{
	struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, 0);
	struct ibv_sge sge = sge_of(memory.results, 8);
	struct mlx4dv_qp layout = {};
	struct ibv_qp *qp;

	attr.max_atomic_arg = 8;
	qp = connected_to_itself(&attr);
	require(!mlx4dv_init_obj(&(struct mlx4dv_obj){ .qp = { qp, &layout } }, MLX4DV_OBJ_QP));
	for (uint32_t head = 1; head < 2 * layout.sq.wqe_cnt; head++) {
		apply(qp, head, swapping(&sge, (struct ibv_exp_cmp_swap){}));
		for (uint32_t ahead = 0; ahead < layout.sq.wqe_cnt - attr.cap.max_send_wr; ahead++) {
			const uint32_t index = (head + ahead) % layout.sq.wqe_cnt;
			uint32_t *wqe = layout.buf.buf + layout.sq.offset + (index << layout.sq.wqe_shift);

			require(wqe[64 / sizeof(*wqe)] == UINT32_MAX);
		}
	}
}

#define EACH 1500

static atomic_int completed;

/* One thread adds to the low half through the library, and the other to the high one past it. */
static void *keep_adding(void *qp)
{
	static atomic_int threads;
	const bool is_masked = threads++;
	struct ibv_sge sge = sge_of(memory.results, 8);
	struct ibv_send_wr *bad, plain = {
		0, NULL, &sge, 1, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_SEND_SIGNALED,
		.wr.atomic = { (uintptr_t)&memory.target, 1ULL << 32, 0, mr->rkey },
	};

	for (int posted = 0; posted < EACH || completed < 2 * EACH;) {
		struct ibv_wc wc;

		if (posted < EACH) {
			const int error = is_masked ? post(qp, adding(&sge, 1, 1U << 31)) :
						      ibv_post_send(qp, &plain, &bad);

			require(!error || error == ENOMEM);
			posted += !error;
		}
		if (ibv_poll_cq(((struct ibv_qp *)qp)->send_cq, 1, &wc)) {
			require(wc.status == IBV_WC_SUCCESS);
			completed++;
		} else {
			sched_yield();
		}
	}
	return NULL;
}

static void two_posters(void)
{
	struct ibv_qp *qp = atomic_qp(wanted(IBV_QPT_RC, 0));
	pthread_t other;

	memory.target = UINT32_MAX;
	require(!pthread_create(&other, NULL, keep_adding, qp));
	keep_adding(qp);
	require(!pthread_join(other, NULL) && memory.target == ((uint64_t)EACH << 32 | (EACH - 1)));
}

static void bad_atomics(void)
{
	struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, 0);
	struct ibv_qp *unprepared = connected_to_itself(&attr), *qp, *peer;
	struct ibv_sge sge = sge_of(memory.results, 8), half = sge_of(memory.results, 4);
	const struct ibv_exp_send_wr good = adding(&sge, 1, 0);
	struct ibv_exp_send_wr *bad, wr, chain[] = { good, adding(&half, 1, 0), good };

	attr.max_atomic_arg = 8;
	qp = connected_to_itself(&attr);
	require(post(unprepared, good) == EINVAL);
	require(post(atomic_qp(wanted(IBV_QPT_UC, 0)), good) == EINVAL);
	require(post(atomic_qp(wanted(IBV_QPT_UD, 0)), good) == EINVAL);
	require((wr = good, wr.ext_op.masked_atomics.log_arg_sz = 2, post(qp, wr) == EINVAL));
	require((wr = good, wr.num_sge = 0, post(qp, wr) == EINVAL));
	require((wr = good, wr.exp_send_flags |= IBV_EXP_SEND_INLINE, post(qp, wr) == EINVAL));

	chain[0].next = &chain[1];
	chain[1].next = &chain[2];
	require(ibv_exp_post_send(qp, chain, &bad) == EINVAL && bad == &chain[1]);
	require(!next(qp->send_cq).status && memory.target == 1);

	for (uint32_t i = 0; i < attr.cap.max_send_wr; i++)
		require(!post(qp, good));
	require(post(qp, good) == ENOMEM);
	for (uint32_t i = 0; i < attr.cap.max_send_wr; i++)
		require(!next(qp->send_cq).status);
	require(memory.target == 1 + attr.cap.max_send_wr);

	/* A QP that refused its own request would flush it. */
	require((qp = ibv_exp_create_qp(context, &attr)) && (peer = ibv_exp_create_qp(context, &attr)));
	connect_qp(qp, peer);
	connect_qp(peer, qp);
	wr = good;
	wr.wr_id = 5;
	wr.ext_op.masked_atomics.rkey ^= 1;
	require(!post(qp, wr) && next(qp->send_cq).status == IBV_WC_REM_ACCESS_ERR);
	require(!post(qp, wr) && next(qp->send_cq).wr_id == 5);
	require(memory.target == 1 + attr.cap.max_send_wr);
}

/* The ordinary calls name a masked atomic too, and sq_sig_all signals it. */
static void atomics_polled_plainly(void)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ DEPTH });
	struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, 0);
	struct ibv_sge sge = sge_of(memory.results, 8);
	struct ibv_exp_send_wr wr = adding(&sge, 1, 0);
	struct ibv_qp *qp;
	struct ibv_wc wc;

	require((attr.send_cq = ibv_cq_ex_to_cq(cq)));
	attr.sq_sig_all = 1;
	qp = atomic_qp(attr);
	wr.exp_send_flags = 0;
	require(!post(qp, wr) && !post(qp, wr));
	await_entries_of(attr.send_cq, 2);
	require(ibv_poll_cq(attr.send_cq, 1, &wc) == 1);
	require((int)wc.opcode == IBV_EXP_WC_MASKED_FETCH_ADD);
	require(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}));
	require(ibv_wc_read_opcode(cq) == wc.opcode);
	ibv_end_poll(cq);
}
