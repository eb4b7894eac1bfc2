/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* exp_user's cases of inline receive. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "exp_rig.h"

#define SLOTS 64

/* The receive with the id N uses slot N. */
static unsigned char slots[SLOTS][LONGEST];
static struct ibv_mr *slots_mr;

static void messages(void)
{
	const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	const uint32_t sizes[] = { 64, device.inline_recv_sz };

	for (size_t t = 0; t < COUNT(types); t++) {
		for (size_t s = 0; s < COUNT(sizes); s++) {
			struct ibv_qp *qp = connected_to_itself(types[t], sizes[s]);
			uint32_t fits = sizes[s] - (types[t] == IBV_QPT_UD ? GRH_SIZE : 0);

			/* Several laps of the ring, with each kind in each descriptor. */
			for (int lap = 0; lap < DEPTH; lap++) {
				exchange(qp, 0);
				require(exchange(qp, 1 + lap) && exchange(qp, fits));
				require(!exchange(qp, fits + 1) && !exchange(qp, LONGEST));
			}
			require(!style->destroy_qp(qp));
		}
	}
	require(!exchange(connected_to_itself(IBV_QPT_RC, 0), 8));
}

static void leave_a_completion(struct ibv_qp *qp)
{
	post_receive(qp, 0, sizeof(memory.tail));
	send_to_itself(qp, 1);
	await_entries(1);
}

static void leftovers(void)
{
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 64);
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };
	struct ibv_wc wc[2];

	leave_a_completion(qp);
	require(!style->modify_qp(qp, &reset, IBV_QP_STATE));
	require(style->poll_cq(recv_cq, 2, wc) == 0 && memory.head[0] == UNTOUCHED);
	connect_qp(qp, qp);
	require(exchange(qp, 5));

	leave_a_completion(qp);
	require(!style->destroy_qp(qp));
	qp = connected_to_itself(IBV_QPT_RC, 64);
	post_receive(qp, 7, 1);
	send_to_itself(qp, 3);
	wc[0] = next(recv_cq);
	require(wc[0].wr_id == 7 && wc[0].byte_len == 3 && !memcmp(memory.head, memory.sent, 3));
}

static void move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	require(!style->modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

static struct ibv_sge slot(uint64_t id)
{
	if (!slots_mr)
		require((slots_mr = ibv_reg_mr(pd, slots, sizeof(slots), IBV_ACCESS_LOCAL_WRITE)));
	memset(slots[id], UNTOUCHED, LONGEST);
	return (struct ibv_sge){ (uintptr_t)slots[id], LONGEST, slots_mr->lkey };
}

static void post_entry(struct ibv_qp *qp, uint64_t id, struct ibv_sge entry)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = &entry, .num_sge = 1 };

	require(!(qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) :
			    style->post_recv(qp, &wr, &bad)));
}

/* The message for slot N has N + 1 bytes, which tells it from every other. */
static void fill_slot(struct ibv_qp *qp, uint64_t id)
{
	post_entry(qp, id, slot(id));
	send_to_itself(qp, id + 1);
}

static void check_slot(struct ibv_wc wc, uint64_t id)
{
	require(wc.status == IBV_WC_SUCCESS && wc.wr_id == id && wc.byte_len == id + 1);
	for (uint32_t i = 0; i < wc.byte_len; i++)
		require(slots[id][i] == (i + wc.byte_len) % 199);
	require(slots[id][wc.byte_len] == UNTOUCHED);
}

/* Takes everything from the CQ in one call, and expects the slots from first on, step apart. */
static void check_slots(int count, uint64_t first, uint64_t step)
{
	struct ibv_wc wc[SLOTS];

	await_entries(count);
	require(style->poll_cq(recv_cq, SLOTS, wc) == count);
	for (int i = 0; i < count; i++)
		check_slot(wc[i], first + i * step);
}

/* Two QPs with inline receive and one without, whose entries move round the CQ. */
static void shared_cq(void)
{
	for (int lap = 0; lap < 2 * DEPTH; lap++) {
		struct ibv_qp *qps[] = {
			connected_to_itself(IBV_QPT_RC, 64),
			connected_to_itself(IBV_QPT_RC, 0),
			connected_to_itself(IBV_QPT_UC, 128),
		};
		const int kept = lap % 3;

		for (int id = 0; id < 9; id++) {
			fill_slot(qps[id % 3], id);
			await_entries(id + 1);
		}
		check_slots(9, 0, 1);

		for (int id = 0; id < 9; id++) {
			fill_slot(qps[id % 3], id);
			await_entries(id + 1);
		}
		move_to(qps[(kept + 1) % 3], IBV_QPS_RESET);
		require(!style->destroy_qp(qps[(kept + 2) % 3]));
		check_slots(3, kept, 3);
		require(!style->destroy_qp(qps[kept]) && !style->destroy_qp(qps[(kept + 1) % 3]));
	}
}

/* Sends, and receives that carry no message, share the CQ with those that do. */
static void counting(void)
{
	struct ibv_send_wr *bad, write = { .opcode = IBV_WR_RDMA_WRITE_WITH_IMM };
	struct ibv_sge entry = { (uintptr_t)memory.sent, 1, mr->lkey };
	struct ibv_send_wr send = { .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct ibv_qp *qp;
	struct ibv_wc wc;

	send_cq = recv_cq;
	qp = connected_to_itself(IBV_QPT_RC, 64);
	memory.sent[0] = 1;
	for (int lap = 0; lap < DEPTH; lap++) {
		post_entry(qp, 1, slot(1));
		post_entry(qp, 0, slot(0));
		require(!ibv_post_send(qp, &write, &bad) && !ibv_post_send(qp, &send, &bad));
		for (int i = 0; i < 4; i++)
			require((wc = next(recv_cq)).status == IBV_WC_SUCCESS);
		require(slots[0][0] == 1 && slots[1][0] == UNTOUCHED);
	}

	/* A reset discards the completions of sends too. */
	post_entry(qp, 0, slot(0));
	require(!ibv_post_send(qp, &send, &bad));
	await_entries(2);
	move_to(qp, IBV_QPS_RESET);
	require(style->poll_cq(recv_cq, 1, &wc) == 0);
}

static void flushes(void)
{
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 64);

	fill_slot(qp, 0);
	await_entries(1);
	post_entry(qp, 1, slot(1));
	move_to(qp, IBV_QPS_ERR);
	check_slot(next(recv_cq), 0);
	/* Each makes room for another, for more than a lap. */
	for (uint64_t id = 1; id < 2 * DEPTH; id++) {
		struct ibv_wc wc = next(recv_cq);

		require(wc.status == IBV_WC_WR_FLUSH_ERR && wc.wr_id == id);
		require(slots[id][0] == UNTOUCHED);
		post_entry(qp, id + 1, slot(id + 1));
	}
	move_to(qp, IBV_QPS_RESET);
	connect_qp(qp, qp);
	require(exchange(qp, 5));
}

static void chains(void)
{
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 64);
	struct ibv_recv_wr *bad, wr[DEPTH + 1];
	struct ibv_sge entries[DEPTH + 1];

	for (int id = 0; id <= DEPTH; id++) {
		entries[id] = slot(id);
		wr[id] = (struct ibv_recv_wr){ id, &wr[id + 1], &entries[id], 1 };
	}
	wr[DEPTH].next = NULL;
	wr[1].num_sge = 5;
	require(style->post_recv(qp, wr, &bad) == ENOMEM && bad == &wr[1]);
	wr[1].num_sge = 1;
	require(style->post_recv(qp, bad, &bad) == ENOMEM && bad == &wr[DEPTH]);
	for (int id = 0; id < DEPTH; id++)
		send_to_itself(qp, id + 1);
	require(style->post_recv(qp, bad, &bad) == ENOMEM);
	check_slots(DEPTH, 0, 1);
}

/* Lists of each length, in WQEs that longer lists and inline messages have left behind. */
static void lists(void)
{
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 64);
	struct ibv_recv_wr *bad, wr = {};
	struct ibv_sge entries[4];

	wr.sg_list = entries;
	for (int round = 0; round < 5 * DEPTH; round++) {
		/* Over 64 bytes, the adapter follows the list itself. */
		const uint32_t piece = round % 3 ? 16 : 40;

		wr.num_sge = 4 - round % 5;
		for (int i = 0; i < 4; i++) {
			entries[i] = slot(i);
			entries[i].length = piece;
		}
		require(!style->post_recv(qp, &wr, &bad));
		send_to_itself(qp, wr.num_sge ? wr.num_sge * piece : 1);
		require(next(recv_cq).status == (wr.num_sge ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR));
		for (int i = 0; i < 4; i++) {
			require(slots[i][i < wr.num_sge ? piece : 0] == UNTOUCHED);
			require(i >= wr.num_sge || !memcmp(slots[i], memory.sent + i * piece, piece));
		}
	}
}

static void resizing(void)
{
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 64);
	const int sizes[] = { 200, 7, 40 };

	for (size_t i = 0; i < COUNT(sizes); i++) {
		fill_slot(qp, 0);
		fill_slot(qp, 1);
		await_entries(2);
		require(!ibv_resize_cq(recv_cq, sizes[i]));
		fill_slot(qp, 2);
		check_slots(3, 0, 1);
	}

	/* A CQ that could not be destroyed goes on, and a new one may have an old one's address. */
	require(ibv_destroy_cq(recv_cq) == EBUSY && exchange(qp, 5));
	for (int i = 0; i < 10; i++) {
		require(!style->destroy_qp(qp) && !ibv_destroy_cq(recv_cq));
		recv_cq = new_cq();
		require(exchange(qp = connected_to_itself(IBV_QPT_RC, 64), 5));
	}
}

/* The SRQ would be full after a few laps if a discarded completion kept its descriptor. */
static void shared_receives(void)
{
	struct ibv_qp *other = connected_to_itself(IBV_QPT_RC, 64), *qp;
	struct ibv_srq_init_attr shared = { .attr = { 3, 1 } };
	struct ibv_qp_init_attr_ex attr = wanted(IBV_QPT_RC, 1);

	require((attr.srq = ibv_create_srq(pd, &shared)));
	for (uint32_t lap = 0; lap <= shared.attr.max_wr; lap++) {
		require((qp = ibv_create_qp_ex(context, &attr)));
		connect_qp(qp, qp);
		fill_slot(other, 0);
		fill_slot(qp, 1);
		await_entries(2);
		move_to(qp, IBV_QPS_RESET);
		connect_qp(qp, qp);
		fill_slot(qp, 1);
		fill_slot(other, 2);
		await_entries(3);
		require(!style->destroy_qp(qp));
		check_slots(2, 0, 2);
	}
}

static void refused_destruction(void)
{
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_UD, 64);
	const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };

	require(!ibv_attach_mcast(qp, &group, 0xc001));
	leave_a_completion(qp);
	require(style->destroy_qp(qp) == EBUSY);
	require(next(recv_cq).status == IBV_WC_SUCCESS && exchange(qp, 5));
	require(!ibv_detach_mcast(qp, &group, 0xc001) && !style->destroy_qp(qp));
}

/* The status of a message of 8 bytes to an entry, which is to lead to slot 0 or nowhere. */
static enum ibv_wc_status status_with(struct ibv_qp *qp, uint64_t address, uint32_t key)
{
	struct ibv_wc wc;

	memset(slots[0], UNTOUCHED, LONGEST);
	post_entry(qp, 0, (struct ibv_sge){ address, 8, key });
	send_to_itself(qp, 8);
	wc = next(recv_cq);
	require(wc.status ? slots[0][0] == UNTOUCHED : !memcmp(slots[0], memory.sent, 8));
	return wc.status;
}

static void bad_buffers(void)
{
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 64);
	const uintptr_t start = (uintptr_t)slots, elsewhere = start % 4096 + 4096;
	const int writable = IBV_ACCESS_LOCAL_WRITE;
	struct ibv_mr *region;

	post_receive(qp, 1, 1);
	send_to_itself(qp, sizeof(memory.head) + 2);
	require(next(recv_cq).status == IBV_WC_LOC_LEN_ERR && memory.head[0] == UNTOUCHED);

	require(status_with(qp, start, mr->lkey) == IBV_WC_LOC_PROT_ERR);
	require(status_with(qp, start, ~mr->lkey) == IBV_WC_LOC_PROT_ERR);
	require((region = ibv_reg_mr(pd, slots, 7, writable)));
	require(status_with(qp, start, region->lkey) == IBV_WC_LOC_PROT_ERR);
	require((region = ibv_reg_mr(ibv_alloc_pd(context), slots, 8, writable)));
	require(status_with(qp, start, region->lkey) == IBV_WC_LOC_PROT_ERR);
	require((region = ibv_reg_mr(pd, slots, 8, 0)));
	require(status_with(qp, start, region->lkey) == IBV_WC_LOC_PROT_ERR);
	require(!ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, writable));
	require(status_with(qp, start, region->lkey) == IBV_WC_SUCCESS);

	require(!ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0));
	require(status_with(qp, start, region->lkey) == IBV_WC_LOC_PROT_ERR);

	require((region = ibv_reg_mr_iova(pd, slots, 8, elsewhere, writable)));
	require(status_with(qp, elsewhere, region->lkey) == IBV_WC_SUCCESS);

	/* The program may have freed the buffer of a region that it has deregistered. */
	fill_slot(qp, 0);
	check_slot(next(recv_cq), 0);
	fill_slot(qp, 0);
	await_entries(1);
	require(!ibv_dereg_mr(slots_mr));
	require(next(recv_cq).status == IBV_WC_LOC_PROT_ERR && slots[0][0] == UNTOUCHED);
}

/* The program has made objects, and kept pointers to verbs, before it calls the library. */
static void late_start(void)
{
	for (int i = 0; i < 3; i++) {
		int (*kept)(struct ibv_cq *cq, int most, struct ibv_wc *wc);
		drv_post_recv_func kept_post;
		struct ibv_sge entry;
		struct ibv_recv_wr *bad, wr = { 1, NULL, &entry, 1 };
		struct ibv_mr *region;
		struct ibv_qp *qp;
		struct ibv_wc wc;
		uint32_t key;

		open_context(context->device);
		kept = context->ops.poll_cq;
		kept_post = context->ops.post_recv;
		require((region = ibv_reg_mr(pd, slots, 8, IBV_ACCESS_LOCAL_WRITE)));
		key = region->lkey;
		qp = connected_to_itself(IBV_QPT_RC, 64);
		require(exchange(qp, 5));
		require(status_with(qp, (uintptr_t)slots, key) == IBV_WC_SUCCESS);
		require(status_with(qp, (uintptr_t)slots + 1, key) == IBV_WC_LOC_PROT_ERR);
		require(!ibv_dereg_mr(region));
		require(status_with(qp, (uintptr_t)slots, key) == IBV_WC_LOC_PROT_ERR);

		leave_a_completion(qp);
		require(kept(recv_cq, 1, &wc) == 1 && exchange(qp, 5));

		/* The list that the WQE had a lap ago, or before a reset, must not be taken for its own. */
		entry = (struct ibv_sge){ (uintptr_t)memory.tail, 1, mr->lkey };
		for (int is_reset = 0; is_reset < 2; is_reset++) {
			memory.head[0] = UNTOUCHED;
			require(!kept_post(qp, &wr, &bad));
			send_to_itself(qp, 1);
			require(next(recv_cq).status == IBV_WC_LOC_QP_OP_ERR);
			require(memory.head[0] == UNTOUCHED);
			move_to(qp, IBV_QPS_RESET);
			connect_qp(qp, qp);
			require(exchange(qp, 5));
			move_to(qp, IBV_QPS_RESET);
			connect_qp(qp, qp);
		}
	}
}

/* A CQ gets its first QP with inline receive during a batch, with and without more to poll. */
static void within_a_batch(void)
{
	for (int more = 0; more < 2; more++) {
		struct ibv_cq_ex *cq = (struct ibv_cq_ex *)(recv_cq = new_cq());
		struct ibv_qp *qp;

		fill_slot(connected_to_itself(IBV_QPT_RC, 0), 0);
		await_entries(1);
		require(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}));
		qp = connected_to_itself(IBV_QPT_RC, 64);
		if (more) {
			fill_slot(qp, 1);
			await_entries(2);
			require(!ibv_next_poll(cq) && cq->wr_id == 1 && slots[1][0] == 2);
		}
		require(ibv_next_poll(cq) == ENOENT && ibv_next_poll(cq) == ENOENT);
		ibv_end_poll(cq);
		require(exchange(qp, 5));
	}
}

static void stamped(void)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = DEPTH,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &attr);
	struct ibv_qp *qp;
	uint64_t first;

	require((recv_cq = ibv_cq_ex_to_cq(cq)));
	qp = connected_to_itself(IBV_QPT_RC, 64);
	fill_slot(qp, 0);
	fill_slot(qp, 1);
	await_entries(2);
	require(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}) && slots[0][0] == 1);
	first = ibv_wc_read_completion_ts(cq);
	require(slots[1][0] == UNTOUCHED && !ibv_next_poll(cq) && slots[1][0] == 2);
	require(ibv_wc_read_completion_ts(cq) > first);
	ibv_end_poll(cq);
}

static atomic_int arrived;

static void *take_messages(void *unused)
{
	while (arrived < SLOTS) {
		struct ibv_wc wc[2];
		int polled = style->poll_cq(recv_cq, COUNT(wc), wc);

		require(polled >= 0);
		for (int i = 0; i < polled; i++) {
			if (wc[i].wr_id < SLOTS) {
				check_slot(wc[i], wc[i].wr_id);
				arrived++;
			}
		}
		sched_yield();
	}
	return NULL;
}

/* Two threads poll while a third posts, resizes, and destroys QPs that may have entries. */
static void threads(void)
{
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 64);
	pthread_t pollers[2];

	for (size_t i = 0; i < COUNT(pollers); i++)
		require(!pthread_create(&pollers[i], NULL, take_messages, NULL));
	for (int id = 0; id < SLOTS; id++) {
		while (id - arrived == DEPTH)
			sched_yield();
		fill_slot(qp, id);
		if (id % 8 == 0) {
			struct ibv_qp *passing = connected_to_itself(IBV_QPT_RC, 64);

			post_receive(passing, SLOTS, 1);
			send_to_itself(passing, 1);
			require(!style->destroy_qp(passing));
			require(!ibv_resize_cq(recv_cq, 20 + id % 16 * 4));
		}
	}
	for (size_t i = 0; i < COUNT(pollers); i++)
		require(!pthread_join(pollers[i], NULL));
	require(arrived == SLOTS);
}

static atomic_int destroyer;

static void *destroy(void *qp)
{
	destroyer = syscall(SYS_gettid);
	require(!style->destroy_qp(qp));
	return NULL;
}

static int waits_for_a_thread(int thread)
{
	char path[64];
	int call = -1;
	FILE *file;

	sprintf(path, "/proc/self/task/%d/syscall", thread);
	require((file = fopen(path, "r")));
	if (fscanf(file, "%d", &call) != 1)
		call = -1;
	fclose(file);
	return call == SYS_futex;
}

/* Destroying waits until an event is acknowledged, and the event's handler polls first. */
static void pending_event(void)
{
	struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 64);
	struct ibv_qp *other = connected_to_itself(IBV_QPT_RC, 64);
	const uint32_t number = qp->qp_num;
	struct ibv_async_event event;
	struct ibv_wc wc;
	pthread_t thread;

	leave_a_completion(qp);
	require(!style->modify_qp(qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	require(!ibv_get_async_event(context, &event) && event.element.qp == qp);
	require(!pthread_create(&thread, NULL, destroy, qp));
	while (!destroyer || !waits_for_a_thread(destroyer))
		sched_yield();
	/* As with rdma-core alone, the QP's completions last until it has gone. */
	wc = next(recv_cq);
	require(wc.status == IBV_WC_SUCCESS && wc.qp_num == number && memory.head[0] == memory.sent[0]);
	require(exchange(other, 5));
	ibv_ack_async_event(&event);
	require(!pthread_join(thread, NULL));
}

/* rdma-core never cleans a CQ that mlx4dv has shown, and keeps no lists for its inline QPs. */
static void direct_verbs(void)
{
	struct mlx4dv_qp_init_attr extra = { MLX4DV_QP_INIT_ATTR_MASK_INL_RECV, 64 };
	struct ibv_qp_init_attr_ex attr = wanted(IBV_QPT_RC, 4);
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 0);
	struct ibv_wc wc;

	leave_a_completion(qp);
	require(!mlx4exp_destroy_qp(qp) && ibv_poll_cq(recv_cq, 1, &wc) == 0);

	require((qp = mlx4dv_create_qp(context, &attr, &extra)));
	connect_qp(qp, qp);
	leave_a_completion(qp);
	require(next(recv_cq).status == IBV_WC_LOC_QP_OP_ERR);
}
