// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: exp_user CASE
 *
 * Checks one behaviour of libmlx4exp, as a ported program would meet it.
 */

#include <errno.h>
#include <fcntl.h>
#include <infiniband/mlx4dv.h>
#include <infiniband/mlx4exp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "user_rig.h"

#define DEPTH 4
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

	while (!(polled = mlx4exp_poll_cq(cq, 1, &wc)))
		;
	require(polled == 1);
	return wc;
}

static void post_receive(struct ibv_qp *qp, uint64_t id, uint32_t tail,
			 int (*post)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **))
{
	struct ibv_sge list[] = {
		{ (uintptr_t)memory.head, sizeof(memory.head), mr->lkey },
		{ (uintptr_t)memory.tail, tail, mr->lkey },
	};
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = list, .num_sge = 2 };

	memset(memory.head, UNTOUCHED, sizeof(memory) - sizeof(memory.sent));
	require(!post(qp, &wr, &bad));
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

/* Waits until a receive has completed, without polling it. */
static void await_entry(void)
{
	struct mlx4dv_cq cq = {};
	struct mlx4dv_obj object = { .cq = { recv_cq, &cq } };
	volatile struct mlx4_cqe *entries;
	uint32_t turn;

	require(!mlx4dv_init_obj(&object, MLX4DV_OBJ_CQ));
	entries = cq.buf.buf;
	turn = be32toh(*cq.set_ci_db);
	while (!(entries[turn % cq.cqe_cnt].owner_sr_opcode & MLX4_CQE_OWNER_MASK) !=
	       !(turn & cq.cqe_cnt))
		;
}

/* Returns whether the message went inline, which is whether only polling delivered it. */
static int exchange(struct ibv_qp *qp, uint32_t length)
{
	const uint32_t skip = qp->qp_type == IBV_QPT_UD ? GRH_SIZE : 0;
	unsigned char joined[sizeof(memory)];
	struct ibv_wc wc;
	int untouched;

	post_receive(qp, length, sizeof(memory.tail), mlx4exp_post_recv);
	send_to_itself(qp, length);
	await_entry();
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
			require(!mlx4exp_destroy_qp(qp));
		}
	}
	require(!exchange(connected_to_itself(IBV_QPT_RC, 0), 8));
}

static int grants(uint32_t entries, uint32_t size, uint32_t got_entries, uint32_t got_size)
{
	struct ibv_qp_init_attr_ex attr = wanted(IBV_QPT_RC, entries);
	struct ibv_qp *qp = mlx4exp_create_qp(context, &attr, &size);

	require(qp && !mlx4exp_destroy_qp(qp));
	return attr.cap.max_recv_sge == got_entries && size == got_size;
}

static int refusal(struct ibv_qp_init_attr_ex attr)
{
	const struct ibv_qp_cap asked = attr.cap;
	uint32_t size = 100;

	require(!mlx4exp_create_qp(context, &attr, &size));
	require(size == 100 && !memcmp(&asked, &attr.cap, sizeof(asked)));
	return errno;
}

static void sizes(void)
{
	struct ibv_srq_init_attr shared = { .attr = { DEPTH, 1 } };
	struct ibv_qp_init_attr_ex attr = wanted(IBV_QPT_RC, 1);
	uint32_t size = 100;

	require(grants(1, 100, 8, 128));
	require(grants(4, 20, 4, 64));
	require(grants(2, 0, 2, 0));
	require(grants(1, UINT32_MAX, device.inline_recv_sz / 16, device.inline_recv_sz));
	require(refusal(wanted(IBV_QPT_RC, device.base.max_recv_sge + 1)) == EINVAL);
	require(refusal(wanted(IBV_QPT_RAW_PACKET, 1)) == EPROTOTYPE);
	attr.cap.max_send_wr = device.base.max_qp_wr * 2;
	require(refusal(attr) == EINVAL);

	attr = wanted(IBV_QPT_RC, 1);
	require((attr.srq = ibv_create_srq(pd, &shared)));
	require(mlx4exp_create_qp(context, &attr, &size) && size == 0);
}

static void misuse(void)
{
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 64);

	post_receive(qp, 1, 1, mlx4exp_post_recv);
	send_to_itself(qp, sizeof(memory.head) + 2);
	require(next(recv_cq).status == IBV_WC_LOC_LEN_ERR && memory.head[0] == UNTOUCHED);

	/* The last of these finds the first one's list, which it must not use. */
	for (int i = 0; i < DEPTH; i++) {
		post_receive(qp, 2, 1, ibv_post_recv);
		send_to_itself(qp, 1);
		require(next(recv_cq).status == IBV_WC_LOC_QP_OP_ERR && memory.head[0] == UNTOUCHED);
	}
}

static void leave_a_completion(struct ibv_qp *qp)
{
	post_receive(qp, 0, 1, mlx4exp_post_recv);
	send_to_itself(qp, 1);
	await_entry();
}

static void leftovers(void)
{
	struct ibv_qp *qp = connected_to_itself(IBV_QPT_RC, 64);
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };
	struct ibv_wc wc[2];

	leave_a_completion(qp);
	require(!mlx4exp_modify_qp(qp, &reset, IBV_QP_STATE));
	require(mlx4exp_poll_cq(recv_cq, 2, wc) == 0 && memory.head[0] == UNTOUCHED);
	connect_qp(qp, qp);
	require(exchange(qp, 5));

	leave_a_completion(qp);
	require(!mlx4exp_destroy_qp(qp));
	qp = connected_to_itself(IBV_QPT_RC, 64);
	post_receive(qp, 7, 1, mlx4exp_post_recv);
	send_to_itself(qp, 3);
	wc[0] = next(recv_cq);
	require(wc[0].wr_id == 7 && wc[0].byte_len == 3 && !memcmp(memory.head, memory.sent, 3));
}

/* libibverbs has the same facts by way of the driver. */
static void attributes(void)
{
	struct ibv_device_attr_ex theirs;
	struct mlx4dv_context direct = {};

	require(!ibv_query_device_ex(context, NULL, &theirs) && !mlx4dv_query_device(context, &direct));
	require(device.inline_recv_sz == direct.max_inl_recv_sz);
	require(device.base.hca_core_clock == theirs.hca_core_clock);
	require(device.base.timestamp_mask == theirs.completion_timestamp_mask);
	require(device.base.sys_image_guid == be64toh(theirs.orig_attr.sys_image_guid));
	require(device.base.max_recv_sge == (uint32_t)theirs.orig_attr.max_sge);
#define same(field) require(device.base.field == (uint64_t)theirs.orig_attr.field)
	same(max_mr_size); same(page_size_cap); same(vendor_id); same(vendor_part_id);
	same(hw_ver); same(max_qp); same(max_qp_wr); same(max_sge_rd); same(max_cq);
	same(max_cqe); same(max_mr); same(max_pd); same(max_qp_rd_atom);
	same(max_res_rd_atom); same(max_qp_init_rd_atom); same(atomic_cap);
	same(max_mcast_grp); same(max_mcast_qp_attach); same(max_total_mcast_qp_attach);
	same(max_ah); same(max_srq); same(max_srq_wr); same(max_srq_sge); same(max_pkeys);
	same(local_ca_ack_delay); same(max_mw);
	printf("exp_comp_mask=%u device_cap_flags2=%llu max_device_ctx=%u max_fa_bit_boudary=%u\n",
	       device.exp_comp_mask, device.device_cap_flags2, device.max_device_ctx,
	       device.masked_atomic_caps.max_fa_bit_boudary);
}

static uint64_t stamp(struct ibv_cq_ex *cq, struct ibv_qp *qp)
{
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_RDMA_WRITE };
	struct ibv_poll_cq_attr poll = {};
	uint64_t ticks;

	require(!ibv_post_send(qp, &wr, &bad));
	while (ibv_start_poll(cq, &poll))
		;
	ticks = ibv_wc_read_completion_ts(cq);
	ibv_end_poll(cq);
	return ticks;
}

static uint64_t microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Two stamps, converted as the query says, lie as far apart as the times around them allow. */
static void clock_rate(void)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = DEPTH,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &attr);
	const uint64_t pause = 300000;
	uint64_t start, first, between;
	struct ibv_qp *qp;

	require(cq);
	send_cq = ibv_cq_ex_to_cq(cq);
	qp = connected_to_itself(IBV_QPT_RC, 0);
	start = microseconds();
	first = stamp(cq, qp);
	usleep(pause);
	between = ((stamp(cq, qp) - first) & device.base.timestamp_mask) * 1000 /
		  device.base.hca_core_clock;
	/* The guest has only measured its own clock, so it may be a little off. */
	require(between > pause * 9 / 10 && between < (microseconds() - start) * 11 / 10);
}

static void contexts(void)
{
	const rlim_t files = 4 * device.max_device_ctx;
	uint32_t open = 1;

	require(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files, files }));
	while (ibv_open_device(context->device))
		open++;
	require(open == device.max_device_ctx);
}

static int failure_of(int node, unsigned long command, void *argument)
{
	return ioctl(node, command, argument) ? errno : 0;
}

static void bad_ioctls(void)
{
	struct mlx4_exp_size_recv size = { "mlx4_0", 0, 1, 100, 0 };
	struct mlx4_exp_query query = { "mlx4_00" };
	int node;

	require(!setuid(65534));
	require((node = open(MLX4_EXP_NODE, O_RDONLY)) >= 0);
	require(failure_of(node, MLX4_EXP_IOC_QUERY, &query) == ENODEV);
	memset(&query, 'm', sizeof(query));
	require(failure_of(node, MLX4_EXP_IOC_QUERY, &query) == EINVAL);
	require(failure_of(node, MLX4_EXP_IOC_QUERY, NULL) == EFAULT);
	require(failure_of(node, MLX4_EXP_IOC_QUERY + 2, &query) == ENOTTY);
	strcpy(query.device, "mlx4_0");
	require(!failure_of(node, MLX4_EXP_IOC_QUERY, &query));
	require(!memcmp(&query.attr, &device, sizeof(device)) && !query.attr.reserved[16]);

	size.flags = MLX4_EXP_SIZE_NO_RQ << 1;
	require(failure_of(node, MLX4_EXP_IOC_SIZE_RECV, &size) == EINVAL);
	size.flags = 0;
	size.reserved = 1;
	require(failure_of(node, MLX4_EXP_IOC_SIZE_RECV, &size) == EINVAL);
}

static const struct test_case cases[] = {
	{ "messages", messages },
	{ "sizes", sizes },
	{ "misuse", misuse },
	{ "leftovers", leftovers },
	{ "attributes", attributes },
	{ "clock-rate", clock_rate },
	{ "contexts", contexts },
	{ "bad-ioctls", bad_ioctls },
};

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_ah_attr self = { .port_num = PORT };
	struct ibv_port_attr port;
	int refused;

	require(argc == 2 && devices && devices[0]);
	require((context = ibv_open_device(devices[0])));
	require((pd = ibv_alloc_pd(context)));
	require((send_cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0)));
	require((recv_cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0)));
	if ((refused = mlx4exp_query_device(context, &device))) {
		require(refusal(wanted(IBV_QPT_RC, 1)) == refused);
		printf("refused: %s\n", strerror(refused));
		return 0;
	}
	require((mr = ibv_reg_mr(pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE)));
	require(!ibv_query_port(context, PORT, &port));
	self.dlid = port.lid;
	require((ah = ibv_create_ah(pd, &self)));
	return run_case(cases, COUNT(cases), argv[1]);
}
