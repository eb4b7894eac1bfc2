// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Usage: echo WINDOW COUNT > /sys/module/mad_floor/parameters/run
 *
 * Does what mad_bench does, from inside the kernel: with no system call, no
 * copy, no queue, one address handle and one wake-up a window. What is left is
 * the MAD core and the driver, which no MAD device can undercut.
 */

#include <linux/module.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_smi.h>

#define PORT 1
#define NODE_TYPE_OFFSET 2
#define TIMEOUT_MS 60000

static struct ib_device *adapter;
static DECLARE_COMPLETION(window_done);
static atomic_t in_flight;
static int answers;

static void sent(struct ib_mad_agent *agent, struct ib_mad_send_wc *wc)
{
	ib_free_send_mad(wc->send_buf);
	if (atomic_dec_and_test(&in_flight))
		complete(&window_done);
}

static void received(struct ib_mad_agent *agent, struct ib_mad_send_buf *request,
		     struct ib_mad_recv_wc *wc)
{
	struct ib_smp *smp = (void *)wc->recv_buf.mad;

	answers += smp->data[NODE_TYPE_OFFSET] == RDMA_NODE_IB_SWITCH;
	ib_free_recv_mad(wc);
}

static int ask(struct ib_mad_agent *agent, struct ib_ah *ah, u32 number)
{
	struct ib_mad_send_buf *request;
	struct ib_smp *smp;
	int error;

	request = ib_create_send_mad(agent, 0, 0, 0, IB_MGMT_MAD_HDR, IB_MGMT_MAD_DATA, GFP_KERNEL,
				     IB_MGMT_BASE_VERSION);
	if (IS_ERR(request))
		return PTR_ERR(request);
	request->ah = ah;
	request->timeout_ms = TIMEOUT_MS;
	smp = request->mad;
	ib_init_query_mad(smp);
	smp->mgmt_class = IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE;
	smp->tid = cpu_to_be64((u64)agent->hi_tid << 32 | number);
	smp->attr_id = IB_SMP_ATTR_NODE_INFO;
	smp->dr_slid = smp->dr_dlid = IB_LID_PERMISSIVE;
	smp->hop_cnt = 1;
	smp->initial_path[1] = PORT;

	atomic_inc(&in_flight);
	error = ib_post_send_mad(request, NULL);
	if (error) {
		atomic_dec(&in_flight);
		ib_free_send_mad(request);
	}
	return error;
}

static int ask_all(struct ib_mad_agent *agent, struct ib_ah *ah, int window, int count)
{
	int asked = 0, error = 0;

	answers = 0;
	while (asked < count && !error) {
		atomic_set(&in_flight, 1);
		for (int at = 0; at < window && asked < count && !error; at++)
			error = ask(agent, ah, asked++);
		if (!atomic_dec_and_test(&in_flight))
			wait_for_completion(&window_done);
	}
	return error ?: answers == count ? 0 : -EIO;
}

static int run(const char *text, const struct kernel_param *parameter)
{
	struct rdma_ah_attr route = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = PORT };
	struct ib_mad_agent *agent;
	int window, count, error;
	struct ib_ah *ah;

	if (sscanf(text, "%d %d", &window, &count) != 2 || window < 1 || !adapter)
		return -EINVAL;
	agent = ib_register_mad_agent(adapter, PORT, IB_QPT_SMI, NULL, 0, sent, received, NULL, 0);
	if (IS_ERR(agent))
		return PTR_ERR(agent);
	rdma_ah_set_dlid(&route, be16_to_cpu(IB_LID_PERMISSIVE));
	ah = rdma_create_ah(agent->qp->pd, &route, RDMA_CREATE_AH_SLEEPABLE);
	error = PTR_ERR_OR_ZERO(ah);
	if (!error) {
		error = ask_all(agent, ah, window, count);
		rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
	}
	ib_unregister_mad_agent(agent);
	return error;
}
module_param_call(run, run, NULL, NULL, 0200);

static void use(struct ib_device *device)
{
	kernel_param_lock(THIS_MODULE);
	adapter = device;
	kernel_param_unlock(THIS_MODULE);
}

static int add(struct ib_device *device)
{
	use(device);
	return 0;
}

static void remove(struct ib_device *device, void *data)
{
	use(NULL);
}

static struct ib_client client = { .name = "mad_floor", .add = add, .remove = remove };

module_driver(client, ib_register_client, ib_unregister_client);
MODULE_DESCRIPTION("The cost of the MAD core alone, for rust_ib's benchmark");
MODULE_LICENSE("Dual BSD/GPL");
