/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* ofed_user's cases of polling. */

#define SOURCE (IBV_EXP_WC_WITH_SL | IBV_EXP_WC_WITH_SLID)

/* rdma-core's own, from before the library met the context. */
static drv_poll_cq_func their_poll_cq;

static struct ibv_exp_values clock_now(void)
{
	const int both = IBV_EXP_VALUES_HW_CLOCK | IBV_EXP_VALUES_HW_CLOCK_NS;
	struct ibv_exp_values values = {};

	require(!ibv_exp_query_values(context, both, &values) && values.comp_mask == both);
	return values;
}

/* Each stamp lies between two readings of the clock, whether the message went inline or not. */
static void timestamps(void)
{
	struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, IBV_EXP_CQ_TIMESTAMP);
	struct ibv_exp_device_attr device = { .comp_mask = IBV_EXP_DEVICE_ATTR_RESERVED - 1 };
	struct ibv_qp *qp = connected_to_itself(&attr);
	struct ibv_exp_values before, after;

	require(!ibv_exp_query_device(context, &device));
	for (uint32_t length = 100; length < 160; length++) {
		struct ibv_exp_wc wc[2];

		post_slot(qp, 0);
		before = clock_now();
		send_bytes(qp, length);
		await_entries_of(qp->recv_cq, 1);
		require((memory.slots[0][0] == UNTOUCHED) == (length <= attr.max_inl_recv));
		wc[0] = next(qp->send_cq);
		check_slot(wc[1] = next(qp->recv_cq), 0, length);
		after = clock_now();
		for (int i = 0; i < 2; i++) {
			require(wc[i].exp_wc_flags == (IBV_EXP_WC_QP | IBV_EXP_WC_WITH_TIMESTAMP));
			require(((wc[i].timestamp - before.hwclock) & device.timestamp_mask) <=
				after.hwclock - before.hwclock);
		}
	}
	require(after.hwclock_ns == (__uint128_t)after.hwclock * 1000000 / device.hca_core_clock);

	/* Such a CQ of mainline's has no SL and no SLID either. */
	attr.recv_cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
		DEPTH, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP }));
	post_slot(qp = connected_to_itself(&attr), 0);
	send_bytes(qp, 1);
	require(next(qp->recv_cq).exp_wc_flags == IBV_EXP_WC_QP);
}

/* Structs that lie further apart than their size, as those of a longer struct would. */
static void strides(void)
{
	struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, 0);
	struct ibv_srq_init_attr shared = { .attr = { 3, 1 } };
	struct {
		struct ibv_exp_wc wc;
		uint64_t own;
	} longer[3] = {};
	struct ibv_qp *qp;

	require((attr.srq = ibv_create_srq(pd, &shared)));
	qp = connected_to_itself(&attr);
	require(attr.max_inl_recv == 0);
	/* The SRQ would be full after a lap if polling did not free its WQEs. */
	for (uint32_t lap = 0; lap <= shared.attr.max_wr; lap++) {
		for (int slot = 0; slot < 2; slot++) {
			post_slot(qp, slot);
			send_bytes(qp, 10 + slot);
		}
		await_entries_of(qp->recv_cq, 2);
		refused(ibv_exp_poll_cq(qp->recv_cq, 3, &longer->wc, sizeof(struct ibv_wc)), -EINVAL, EINVAL);
		require(ibv_exp_poll_cq(qp->recv_cq, 3, &longer->wc, sizeof(*longer)) == 2);
		for (int slot = 0; slot < 2; slot++) {
			const struct ibv_exp_wc wc = longer[slot].wc;

			check_slot(wc, slot, 10 + slot);
			require(wc.qp == qp && wc.srq == attr.srq && !longer[slot].own);
			require(wc.exp_wc_flags == (IBV_EXP_WC_QP | IBV_EXP_WC_SRQ | SOURCE));
		}
	}
}

/* Two QPs' receives are polled out of order, so the SRQ's free list must be linked afresh. */
static void shared_receives(void)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 3, 1 } });
	struct ibv_qp *qps[2];

	for (int slot = 0; slot < 2; slot++) {
		struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, 0);

		require((attr.srq = srq));
		qps[slot] = connected_to_itself(&attr);
	}
	/* The first receive stays unpolled while the others go round the SRQ. */
	post_slot(qps[0], 0);
	send_bytes(qps[0], 5);
	await_entries_of(qps[0]->recv_cq, 1);
	for (int slot = 1; slot < DEPTH; slot++) {
		post_slot(qps[1], slot);
		send_bytes(qps[1], slot);
		check_slot(next(qps[1]->recv_cq), slot, slot);
	}
	check_slot(next(qps[0]->recv_cq), 0, 5);
}

static struct ibv_wc next_with(drv_poll_cq_func poll_cq, struct ibv_cq *cq)
{
	struct ibv_wc wc = {};

	await_entries_of(cq, 1);
	require(poll_cq(cq, 1, &wc) == 1);
	return wc;
}

static int poll_as_ofed(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	const struct ibv_exp_wc got = next(cq);

	*wc = (struct ibv_wc){
		got.wr_id, got.status, (int)got.exp_opcode, got.vendor_err, got.byte_len,
		{ got.imm_data }, got.qp_num, got.src_qp, (uint32_t)got.exp_wc_flags,
		got.pkey_index, got.slid, got.sl, got.dlid_path_bits,
	};
	return most;
}

/* Compares the fields that the verbs define for such a completion. */
static void require_same(struct ibv_wc theirs, struct ibv_wc ours)
{
#define same(field) require(theirs.field == ours.field)
	same(wr_id); same(status); same(qp_num);
	if (theirs.status) {
		same(vendor_err);
		return;
	}
	same(opcode); same(wc_flags);
	if (theirs.opcode >= IBV_WC_RDMA_READ)
		same(byte_len);
	if (theirs.opcode & IBV_WC_RECV) {
		same(src_qp); same(pkey_index); same(slid); same(sl); same(dlid_path_bits);
		if (theirs.wc_flags & IBV_WC_WITH_IMM)
			same(imm_data);
	}
}

/* The same request completes three times: for rdma-core's poll, the library's, and OFED's. */
static void compare_polls(struct ibv_qp *qp, struct ibv_exp_send_wr wr, bool takes_a_receive)
{
	const drv_poll_cq_func polls[] = { their_poll_cq, context->ops.poll_cq, poll_as_ofed };
	struct ibv_wc sends[COUNT(polls)], receives[COUNT(polls)];

	require(polls[0] != polls[1]);
	wr.wr_id = 0x1122334455667788;
	wr.ex.imm_data = 0x01020304;
	for (size_t i = 0; i < COUNT(polls); i++) {
		if (takes_a_receive)
			post_slot(qp, 3);
		require(!post(qp, wr));
		sends[i] = next_with(polls[i], qp->send_cq);
		require_same(sends[0], sends[i]);
		require((sends[i].status == IBV_WC_SUCCESS) == (qp->state == IBV_QPS_RTS));
		if (takes_a_receive) {
			receives[i] = next_with(polls[i], qp->recv_cq);
			require_same(receives[0], receives[i]);
		}
	}
}

static void same_as_rdma_core(void)
{
	struct ibv_exp_qp_init_attr connected = wanted(IBV_QPT_RC, 0), datagram = wanted(IBV_QPT_UD, 0);
	struct ibv_exp_qp_attr error = { .qp_state = IBV_QPS_ERR };
	struct ibv_ah_attr route = { .sl = 5, .port_num = PORT };
	struct ibv_sge sge = sge_of(memory.results, 8);
	struct ibv_exp_send_wr wr;
	struct ibv_port_attr port;
	struct ibv_qp *qp = connected_to_itself(&connected);

	for (int opcode = 0; opcode <= IBV_EXP_WR_ATOMIC_FETCH_AND_ADD; opcode++) {
		wr = request(opcode, &sge);
		wr.wr.atomic.rkey = mr->rkey;
		compare_polls(qp, wr, opcode > IBV_EXP_WR_RDMA_WRITE && opcode < IBV_EXP_WR_RDMA_READ);
	}
	require(!ibv_exp_modify_qp(qp, &error, IBV_EXP_QP_STATE));
	compare_polls(qp, request(IBV_EXP_WR_SEND, &sge), true);

	qp = connected_to_itself(&datagram);
	require(!ibv_query_port(context, PORT, &port) && !ibv_query_gid(context, PORT, 0, &route.grh.dgid));
	route.dlid = port.lid;
	for (route.is_global = 0; route.is_global < 2; route.is_global++) {
		wr = request(route.is_global ? IBV_EXP_WR_SEND_WITH_IMM : IBV_EXP_WR_SEND, &sge);
		require((wr.wr.ud.ah = ibv_create_ah(pd, &route)));
		wr.wr.ud.remote_qpn = qp->qp_num;
		wr.wr.ud.remote_qkey = QKEY;
		compare_polls(qp, wr, true);
	}
}

/* A moderated CQ with time stamps raises events, and the addresses of the verbs deliver inline. */
static void events(void)
{
	struct ibv_exp_cq_init_attr stamped = { IBV_EXP_CQ_INIT_ATTR_FLAGS, IBV_EXP_CQ_TIMESTAMP };
	struct ibv_exp_cq_attr moderation = { IBV_EXP_CQ_ATTR_MODERATION, { 2, 100 } };
	drv_post_recv_func post_recv = ibv_exp_get_provider_func(context, IBV_POST_RECV_FUNC);
	drv_poll_cq_func poll_cq = ibv_exp_get_provider_func(context, IBV_POLL_CQ_FUNC);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, 0);
	struct ibv_sge sge = sge_of(memory.slots[0], SLOT_SIZE);
	struct ibv_recv_wr *bad, wr = { 0, NULL, &sge, 1 };
	struct ibv_cq *raised;
	struct ibv_qp *qp;
	void *own;

	require(ibv_exp_get_provider_func(context, IBV_EXP_POST_SEND_FUNC) == ibv_exp_post_send);
	require(ibv_exp_get_provider_func(context, IBV_EXP_POLL_CQ_FUNC) == ibv_exp_poll_cq);
	require(ibv_exp_get_provider_func(context, IBV_POST_SEND_FUNC) == context->ops.post_send);
	require((attr.recv_cq = ibv_exp_create_cq(context, DEPTH, &attr, channel, 0, &stamped)));
	require(!ibv_exp_modify_cq(attr.recv_cq, &moderation, IBV_EXP_CQ_MODERATION));
	qp = connected_to_itself(&attr);
	for (uint32_t length = 1; length < 40; length++) {
		require(!post_recv(qp, &wr, &bad) && !ibv_req_notify_cq(attr.recv_cq, 0));
		send_bytes(qp, length);
		require(!ibv_get_cq_event(channel, &raised, &own) && raised == attr.recv_cq && own == &attr);
		ibv_ack_cq_events(raised, 1);
		require(next_with(poll_cq, raised).byte_len == length && !next(qp->send_cq).status);
		require(!memcmp(memory.slots[0], memory.sent, length));
	}
	require(!ibv_destroy_qp(qp) && !ibv_destroy_cq(raised) && !ibv_destroy_comp_channel(channel));
}
