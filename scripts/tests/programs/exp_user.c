// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: exp_user CASE [library|plain|extended|ofed]
 *
 * Checks one behaviour of libmlx4exp, as a ported program would meet it. The
 * second argument says through which calls it posts, polls, resets and destroys.
 */

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "exp_receives.h"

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
	attr.recv_cq = NULL;
	require(refusal(attr) == EINVAL);

	attr = wanted(IBV_QPT_RC, 1);
	require((attr.srq = ibv_create_srq(pd, &shared)));
	require(mlx4exp_create_qp(context, &attr, &size) && size == 0);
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
	{ "leftovers", leftovers },
	{ "shared-cq", shared_cq },
	{ "counting", counting },
	{ "flushes", flushes },
	{ "chains", chains },
	{ "lists", lists },
	{ "resizing", resizing },
	{ "shared-receives", shared_receives },
	{ "refused-destruction", refused_destruction },
	{ "bad-buffers", bad_buffers },
	{ "late-start", late_start },
	{ "within-a-batch", within_a_batch },
	{ "stamped", stamped },
	{ "threads", threads },
	{ "pending-event", pending_event },
	{ "direct-verbs", direct_verbs },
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

	require((argc == 2 || argc == 3) && devices && devices[0]);
	while (argc == 3 && strcmp(argv[2], style->name))
		require(++style < styles + COUNT(styles));
	open_context(devices[0]);
	if ((refused = mlx4exp_query_device(context, &device))) {
		require(refusal(wanted(IBV_QPT_RC, 1)) == refused);
		printf("refused: %s\n", strerror(refused));
		return 0;
	}
	require(!ibv_query_port(context, PORT, &port));
	self.dlid = port.lid;
	require((ah = ibv_create_ah(pd, &self)));
	return run_case(cases, COUNT(cases), argv[1]);
}
