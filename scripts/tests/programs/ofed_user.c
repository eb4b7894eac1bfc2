// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: ofed_user CASE
 *
 * Checks one behaviour of OFED's verbs. As many of their users do, it includes
 * no header of theirs but <infiniband/verbs.h>.
 */

#include <sys/mman.h>

#include "ofed_rig.h"

#include "ofed_atomics.h"
#include "ofed_completions.h"

static struct ibv_exp_device_attr query(uint32_t comp_mask)
{
	struct ibv_exp_device_attr attr;

	memset(&attr, UNTOUCHED, sizeof(attr));
	attr.comp_mask = comp_mask;
	require(!ibv_exp_query_device(context, &attr));
	return attr;
}

static void attributes(void)
{
	struct ibv_exp_device_attr all = query(IBV_EXP_DEVICE_ATTR_RESERVED - 1);
	struct ibv_exp_device_attr some = query(IBV_EXP_DEVICE_ATTR_INLINE_RECV_SZ | IBV_EXP_DEVICE_ATTR_ODP);
	struct ibv_device_attr_ex theirs;

	require(!ibv_query_device_ex(context, NULL, &theirs));
	require(!memcmp(&some, &theirs.orig_attr, offsetof(struct ibv_exp_device_attr, comp_mask)));
	require(all.max_srq_wr == theirs.orig_attr.max_srq_wr && all.max_mr == theirs.orig_attr.max_mr);
	require((int)all.exp_atomic_cap == theirs.orig_attr.atomic_cap);
	require((uint32_t)all.exp_device_cap_flags == theirs.orig_attr.device_cap_flags);
	require(all.hca_core_clock == theirs.hca_core_clock);
	require(all.timestamp_mask == (all.hca_core_clock ? theirs.completion_timestamp_mask : 0));
	require(!all.max_dct && !all.max_dm_size && !all.max_rss_tbl_sz && !all.umr_caps.max_klm_list_size);
	require(all.masked_atomic.masked_log_atomic_arg_sizes == all.ext_atom.log_atomic_arg_sizes);

	require(some.comp_mask == IBV_EXP_DEVICE_ATTR_INLINE_RECV_SZ);
	require(some.inline_recv_sz == all.inline_recv_sz && !some.odp_caps.general_odp_caps);
	require((uint8_t)some.hca_core_clock == UNTOUCHED && (uint8_t)some.max_dct == UNTOUCHED);

	some.comp_mask = UINT32_MAX;
	some.comp_mask_2 = IBV_EXP_DEVICE_ATTR_RESERVED_2;
	refused(ibv_exp_query_device(context, &some), EINVAL, EINVAL);
	some.comp_mask_2--;
	require(!ibv_exp_query_device(context, &some) && some.comp_mask == all.comp_mask && !some.comp_mask_2);

	printf("exp_comp_mask=%u upper_flags=%u inline_recv_sz=%d atomic_arg_sizes=%lu\n"
	       "max_fa_bit_boudary=%u log_max_atomic_inline_arg=%u max_device_ctx=%d\n",
	       all.comp_mask, (uint32_t)(all.exp_device_cap_flags >> 32), all.inline_recv_sz,
	       all.ext_atom.log_atomic_arg_sizes, all.ext_atom.max_fa_bit_boundary,
	       all.ext_atom.log_max_atomic_inline, all.max_device_ctx);
}

static void ports(void)
{
	struct ibv_exp_gid_attr gid = { IBV_EXP_QUERY_GID_ATTR_RESERVED - 1, -1 };
	struct ibv_exp_port_attr ours = { .mask1 = UINT32_MAX };
	struct ibv_port_attr theirs;
	struct ibv_gid_entry entry;

	require(!ibv_query_port(context, PORT, &theirs) && !ibv_exp_query_port(context, PORT, &ours));
	require(ours.state == theirs.state && ours.lid == theirs.lid && ours.sm_lid == theirs.sm_lid);
	require(ours.max_msg_sz == theirs.max_msg_sz && ours.active_speed == theirs.active_speed);
	ours.comp_mask = IBV_EXP_QUERY_PORT_ATTR_MASK1;
	refused(ibv_exp_query_port(context, PORT, &ours), -EINVAL, EINVAL);
	ours.mask1 = IBV_EXP_QUERY_PORT_LINK_LAYER;
	ours.link_layer = 0;
	require(!ibv_exp_query_port(context, PORT, &ours) && ours.link_layer == theirs.link_layer);
	refused(ibv_exp_query_port(context, 9, &ours), EINVAL, EINVAL);
	ours.comp_mask |= IBV_EXP_QUERY_PORT_ATTR_RESERVED;
	refused(ibv_exp_query_port(context, PORT, &ours), -EINVAL, EINVAL);

	require(!ibv_query_gid_ex(context, PORT, 0, &entry, 0));
	require(!ibv_exp_query_gid_attr(context, PORT, 0, &gid) && !memcmp(&gid.gid, &entry.gid, 16));
	require(gid.type == (entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? IBV_EXP_ROCE_V2_GID_TYPE :
								     IBV_EXP_IB_ROCE_V1_GID_TYPE));
	require(!ibv_exp_query_gid_attr(context, PORT, theirs.gid_tbl_len - 1, &gid));
	require(!gid.gid.global.interface_id);
	refused(ibv_exp_query_gid_attr(context, PORT, theirs.gid_tbl_len, &gid), EINVAL, EINVAL);
	gid.comp_mask = IBV_EXP_QUERY_GID_ATTR_RESERVED;
	refused(ibv_exp_query_gid_attr(context, PORT, 0, &gid), EINVAL, EINVAL);
}

static int create_error(struct ibv_exp_qp_init_attr attr)
{
	struct ibv_exp_qp_init_attr before;

	memcpy(&before, &attr, sizeof(attr));
	errno = 0;
	require(!ibv_exp_create_qp(context, &attr) && !memcmp(&attr, &before, sizeof(attr)));
	return errno;
}

static void creating(void)
{
	struct ibv_exp_qp_init_attr attr, good = wanted(IBV_QPT_RC, 0);

	/* Old programs set every bit that they knew, and leave the fields 0. */
	good.comp_mask = IBV_EXP_QP_INIT_ATTR_RESERVED - 1;
	good.max_inl_recv = 100;
	attr = good;
	require(ibv_exp_create_qp(context, &attr) && attr.max_inl_recv == 128 && attr.cap.max_recv_sge == 8);
	attr = good;
	attr.max_inl_recv = UINT32_MAX;
	require(ibv_exp_create_qp(context, &attr));
	require(attr.max_inl_recv == query(IBV_EXP_DEVICE_ATTR_INLINE_RECV_SZ).inline_recv_sz);

#define with(change) (attr = good, attr.change, create_error(attr))
	for (int bit = 0; bit < 32; bit++) {
		require(with(exp_create_flags = 1U << bit) == EINVAL);
		require(bit < 7 || with(comp_mask |= 1U << bit) == EINVAL);
		require(bit == 3 || with(max_atomic_arg = 1U << bit) == EINVAL);
	}
	require(with(qpg.qpg_type = IBV_EXP_QPG_PARENT) == ENOSYS);
	require(with(max_inl_send_klms = 1) == EINVAL);
	require(with(qp_type = IBV_EXP_QPT_DC_INI) == EINVAL && with(qp_type = IBV_QPT_XRC) == EINVAL);
	require(with(comp_mask &= ~IBV_EXP_QP_INIT_ATTR_PD) == EINVAL);
	require(with(recv_cq = NULL) == EINVAL && with(cap.max_send_wr = 1 << 30) == EINVAL);

	/* A field whose bit is clear is neither read nor written. */
	memset(&good.xrcd, UNTOUCHED, sizeof(good) - offsetof(struct ibv_exp_qp_init_attr, xrcd));
	good.comp_mask = IBV_EXP_QP_INIT_ATTR_PD;
	for (int also_flags = 0; also_flags < 2; also_flags++) {
		attr = good;
		require(ibv_exp_create_qp(context, &attr) && attr.max_inl_recv == good.max_inl_recv);
		require(attr.cap.max_recv_sge == 1 && attr.cap.max_send_wr > good.cap.max_send_wr);
		good.comp_mask |= IBV_EXP_QP_INIT_ATTR_CREATE_FLAGS;
		good.exp_create_flags = 0;
	}
}

static void refusals(void)
{
	struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, 0), datagram = wanted(IBV_QPT_UD, 0);
	struct ibv_qp *qp = connected_to_itself(&attr);
	struct ibv_exp_qp_attr error = { .qp_state = IBV_QPS_ERR };
	struct ibv_exp_cq_attr overrun = { IBV_EXP_CQ_ATTR_CQ_CAP_FLAGS, .cq_cap_flags = 1 };
	struct ibv_exp_values values = { IBV_EXP_VALUES_RESERVED };
	struct ibv_sge sge = sge_of(memory.sent, 8);
	struct ibv_exp_send_wr wr = request(IBV_EXP_WR_SEND, &sge);
	struct ibv_exp_wc wc;

	for (int bit = 0; bit < 64; bit++) {
		const uint64_t flag = 1ULL << bit;
		struct ibv_exp_cq_init_attr flags = { IBV_EXP_CQ_INIT_ATTR_FLAGS, flag }, mask = { flag };
		struct ibv_exp_reg_mr_in in = { pd, &memory, 8, IBV_EXP_ACCESS_LOCAL_WRITE | flag };

		if (bit < 32 && flag != IBV_EXP_CQ_TIMESTAMP)
			refused(ibv_exp_create_cq(context, 1, NULL, NULL, 0, &flags), NULL, EINVAL);
		if (bit < 32 && flag != IBV_EXP_CQ_INIT_ATTR_FLAGS)
			refused(ibv_exp_create_cq(context, 1, NULL, NULL, 0, &mask), NULL, EINVAL);
		if (flag > IBV_EXP_ACCESS_MW_BIND)
			refused(ibv_exp_reg_mr(&in), NULL, EINVAL);
		if (flag > IBV_EXP_QP_DEST_QPN)
			refused(ibv_exp_modify_qp(qp, &error, IBV_EXP_QP_STATE | flag), EINVAL, EINVAL);
		wr.exp_send_flags = flag;
		if (flag > IBV_EXP_SEND_INLINE && flag != IBV_EXP_SEND_EXT_ATOMIC_INLINE)
			require(post(qp, wr) == EINVAL);
	}
	require(post(qp, request(IBV_EXP_WR_NOP, &sge)) == EINVAL);
	require(post(qp, request((int)IBV_WR_TSO, &sge)) == EINVAL);
	/* The model has no checksum offload. */
	require((wr.wr.ud.ah = ibv_create_ah(pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = PORT })));
	wr.exp_send_flags = IBV_EXP_SEND_IP_CSUM;
	require(post(connected_to_itself(&datagram), wr) == EINVAL);

	error.comp_mask = IBV_EXP_QP_ATTR_FLOW_ENTROPY;
	refused(ibv_exp_modify_qp(qp, &error, IBV_EXP_QP_STATE), EINVAL, EINVAL);
	refused(ibv_exp_modify_cq(qp->send_cq, &overrun, IBV_EXP_CQ_CAP_FLAGS), EINVAL, EINVAL);
	refused(ibv_exp_query_values(context, IBV_EXP_VALUES_HW_CLOCK, &values), EINVAL, EINVAL);
	refused(ibv_exp_create_dct(context, &(struct ibv_exp_dct_init_attr){ pd }), NULL, ENOSYS);
	refused(ibv_exp_alloc_dm(context, &(struct ibv_exp_alloc_dm_attr){ 64 }), NULL, ENOSYS);
	refused(ibv_exp_get_provider_func(context, 5), NULL, ENOSYS);

	/* None of that has reached the QP. */
	post_slot(qp, 0);
	send_bytes(qp, 5);
	check_slot(next(qp->recv_cq), 0, 5);
	require(!next(qp->send_cq).status && !ibv_exp_poll_cq(qp->send_cq, 1, &wc, sizeof(wc)));
}

/* A chain without a masked atomic takes a path of its own. */
static void chains(void)
{
	struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, 0);
	struct ibv_qp *qp = connected_to_itself(&attr);
	struct ibv_exp_send_wr *bad, chain[4];
	struct ibv_sge sges[COUNT(chain)];
	struct ibv_exp_wc wc;

	for (size_t i = 0; i < COUNT(chain); i++) {
		sges[i] = sge_of(memory.sent, 10 + i);
		chain[i] = request(IBV_EXP_WR_SEND, &sges[i]);
		chain[i].wr_id = i;
		chain[i].next = i + 1 < COUNT(chain) ? &chain[i + 1] : NULL;
		chain[i].exp_send_flags = i % 2 ? IBV_EXP_SEND_SIGNALED : 0;
		post_slot(qp, i);
	}
	require(!ibv_exp_post_send(qp, chain, &bad));
	for (size_t i = 0; i < COUNT(chain); i++)
		check_slot(next(qp->recv_cq), i, 10 + i);
	require(next(qp->send_cq).wr_id == 1 && next(qp->send_cq).wr_id == 3);

	/* What comes before a request that rdma-core refuses is sent, and the rest is not. */
	chain[2].num_sge = attr.cap.max_send_sge + 1;
	for (int slot = 0; slot < 3; slot++)
		post_slot(qp, slot);
	require(ibv_exp_post_send(qp, chain, &bad) == ENOMEM && bad == &chain[2]);
	send_bytes(qp, 12);
	for (int slot = 0; slot < 3; slot++)
		check_slot(next(qp->recv_cq), slot, 10 + slot);
	require(next(qp->send_cq).wr_id == 1 && next(qp->send_cq).wr_id == 0);
	require(!ibv_exp_poll_cq(qp->send_cq, 1, &wc, sizeof(wc)));
}

static void modifying(void)
{
	struct ibv_exp_qp_init_attr wish = wanted(IBV_QPT_RC, 0);
	struct ibv_qp *qp = ibv_exp_create_qp(context, &wish);
	struct ibv_exp_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = IBV_EXP_ACCESS_REMOTE_READ,
		.port_num = 2,
	};
	const uint64_t to_init = IBV_EXP_QP_STATE | IBV_EXP_QP_PKEY_INDEX | IBV_EXP_QP_PORT;
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr got;

	refused(ibv_exp_modify_qp(qp, &attr, to_init), EINVAL, EINVAL);
	require(!ibv_exp_modify_qp(qp, &attr, to_init | IBV_EXP_QP_ACCESS_FLAGS) && qp->state == IBV_QPS_INIT);
	require(!ibv_query_qp(qp, &got, IBV_QP_STATE | IBV_QP_PORT, &unused));
	require(got.qp_state == IBV_QPS_INIT && got.port_num == 2);
}

static void allocating(void)
{
	struct ibv_exp_reg_mr_in in = { pd, NULL, 10000, ALL_ACCESS | IBV_EXP_ACCESS_ALLOCATE_MR };
	struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, 0);
	struct ibv_qp *qp = connected_to_itself(&attr);
	struct ibv_mr *allocated = ibv_exp_reg_mr(&in);
	struct ibv_recv_wr *bad, wr = { .num_sge = 1 };
	unsigned char *bytes, pages[3];

	require(allocated && allocated->length == in.length && allocated->addr == in.addr);
	bytes = allocated->addr;
	wr.sg_list = &(struct ibv_sge){ (uintptr_t)bytes + 9000, 1000, allocated->lkey };
	for (uint32_t length = 5; length < SLOT_SIZE; length += 500) {
		require(!bytes[9000 + length - 1] && !ibv_post_recv(qp, &wr, &bad));
		send_bytes(qp, length);
		require(!next(qp->recv_cq).status && !memcmp(bytes + 9000, memory.sent, length));
	}
	require(!mincore(bytes, in.length, pages) && !ibv_dereg_mr(allocated));
	refused(mincore(bytes, in.length, pages), -1, ENOMEM);

	in.addr = NULL;
	in.length = SIZE_MAX / 4;
	refused(ibv_exp_reg_mr(&in), NULL, ENOMEM);
	in = (struct ibv_exp_reg_mr_in){ pd, &memory, 8, 0, 0, IBV_EXP_REG_MR_CREATE_CONTIG };
	require((allocated = ibv_exp_reg_mr(&in)) && allocated->addr == &memory);
	in.comp_mask = IBV_EXP_REG_MR_CREATE_FLAGS;
	refused(ibv_exp_reg_mr(&in), NULL, EINVAL);
}

/* For an adapter without atomics and a clock. */
static void lacking(void)
{
	struct ibv_exp_cq_init_attr stamped = { IBV_EXP_CQ_INIT_ATTR_FLAGS, IBV_EXP_CQ_TIMESTAMP };
	struct ibv_exp_qp_init_attr attr = wanted(IBV_QPT_RC, 0);
	struct ibv_exp_values values = { IBV_EXP_VALUES_HW_CLOCK };

	attr.max_atomic_arg = 8;
	require(create_error(attr) == EINVAL);
	refused(ibv_exp_create_cq(context, 1, NULL, NULL, 0, &stamped), NULL, EINVAL);
	require(!ibv_exp_query_values(context, IBV_EXP_VALUES_HW_CLOCK, &values) && !values.comp_mask);
}

/* For a device that the module does not serve. */
static void unserved(void)
{
	struct ibv_cq *cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
	struct ibv_exp_qp_init_attr attr = {
		NULL, cq, cq, NULL, { 1, 1, 1, 1 }, IBV_QPT_RC, 0, IBV_EXP_QP_INIT_ATTR_PD, pd,
	};
	struct ibv_sge sge = sge_of(memory.results, 8);
	struct ibv_qp *qp = ibv_exp_create_qp(context, &attr);
	struct ibv_exp_wc wc;

	require(qp && post(qp, adding(&sge, 1, 0)) == EINVAL);
	require(!ibv_exp_modify_qp(qp, &(struct ibv_exp_qp_attr){ IBV_QPS_RESET }, IBV_EXP_QP_STATE));
	attr.comp_mask |= IBV_EXP_QP_INIT_ATTR_INL_RECV;
	require(create_error(attr) == ENOSYS);
	refused(ibv_exp_query_device(context, &(struct ibv_exp_device_attr){}), ENOSYS, ENOSYS);
	refused(ibv_exp_query_values(context, 0, &(struct ibv_exp_values){}), -ENOSYS, ENOSYS);
	refused(ibv_exp_create_cq(context, 1, NULL, NULL, 0, &(struct ibv_exp_cq_init_attr){}), NULL, ENOSYS);
	refused(ibv_exp_reg_mr(&(struct ibv_exp_reg_mr_in){ pd, &memory, 8 }), NULL, ENOSYS);
	refused(ibv_exp_poll_cq(cq, 1, &wc, sizeof(wc)), -ENOSYS, ENOSYS);
	refused(ibv_exp_get_provider_func(context, IBV_POLL_CQ_FUNC), NULL, ENOSYS);
	ports();
}

/* For a provider whose state is not as the library expects. Its own verbs go on working. */
static void unknown_provider(void)
{
	refused(ibv_exp_query_device(context, &(struct ibv_exp_device_attr){}), EOPNOTSUPP, EOPNOTSUPP);
	require(context->ops.poll_cq == their_poll_cq);
}

static const struct test_case cases[] = {
	{ "attributes", attributes },
	{ "ports", ports },
	{ "creating", creating },
	{ "modifying", modifying },
	{ "refusals", refusals },
	{ "chains", chains },
	{ "allocating", allocating },
	{ "lacking", lacking },
	{ "unserved", unserved },
	{ "unknown-provider", unknown_provider },
	{ "boundaries", boundaries },
	{ "mixed", mixed },
	{ "fence", fence },
	{ "stamps", stamps },
	{ "two-posters", two_posters },
	{ "bad-atomics", bad_atomics },
	{ "atomics-polled-plainly", atomics_polled_plainly },
	{ "timestamps", timestamps },
	{ "strides", strides },
	{ "shared-receives", shared_receives },
	{ "same-as-rdma-core", same_as_rdma_core },
	{ "events", events },
};

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	require(argc == 2 && devices && devices[0] && (context = ibv_open_device(devices[0])));
	their_poll_cq = context->ops.poll_cq;
	require((pd = ibv_alloc_pd(context)));
	require((mr = ibv_reg_mr(pd, &memory, sizeof(memory), ALL_ACCESS)));
	for (int i = 0; i < SLOT_SIZE; i++)
		memory.sent[i] = 1 + i % 199;
	return run_case(cases, COUNT(cases), argv[1]);
}
