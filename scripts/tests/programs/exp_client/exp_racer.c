// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Calls the extension verbs in a loop while an adapter comes and goes. Creating
 * stops when the adapter is taken back, as it must. Querying goes on until the
 * provider has let go too. Any unexpected result is a kernel warning.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/delay.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <mlx4_exp.h>

static unsigned int attached, created, outlived;
module_param(attached, uint, 0444);
module_param(created, uint, 0444);
module_param(outlived, uint, 0444);

static struct ib_client client;
static struct task_struct *querier;
static struct ib_pd *pd;
static struct ib_cq *cq;

static int create_in_a_loop(void *unused)
{
	while (!kthread_should_stop()) {
		struct ib_exp_qp_init_attr attr = {
			.send_cq = cq,
			.recv_cq = cq,
			.cap = { 1, 1, 1, 1 },
			.qp_type = IB_QPT_RC,
		};
		struct ib_qp *qp = mlx4_ib_exp_create_qp(pd, &attr, NULL);

		if (!WARN_ON_ONCE(IS_ERR(qp))) {
			ib_destroy_qp(qp);
			created++;
		}
		msleep(10);
	}
	return 0;
}

static int query_in_a_loop(void *argument)
{
	static struct ib_exp_device_attr attr;
	struct ib_device *device = argument;
	int ret = 0;

	while (!ret && !kthread_should_stop()) {
		ret = mlx4_ib_exp_query_device(device, &attr);
		usleep_range(500, 1000);
	}
	if (ret && !WARN_ON(ret != -ENXIO))
		outlived++;
	put_device(&device->dev);
	return 0;
}

static void stop_querier(void)
{
	if (querier)
		kthread_stop_put(querier);
	querier = NULL;
}

static int add_device(struct ib_device *device)
{
	static struct ib_exp_device_attr attr;
	struct ib_cq_init_attr cq_attr = { .cqe = 2 };

	/* Also at hot-plug, the provider has been offered the adapter first. */
	if (WARN_ON(mlx4_ib_exp_query_device(device, &attr)))
		return -ENODEV;
	pd = ib_alloc_pd(device, 0);
	cq = ib_create_cq(device, NULL, NULL, NULL, &cq_attr);
	if (WARN_ON(IS_ERR(pd) || IS_ERR(cq)))
		return -ENOMEM;

	stop_querier();
	get_device(&device->dev);
	querier = get_task_struct(kthread_create(query_in_a_loop, device, "exp_query"));
	wake_up_process(querier);
	ib_set_client_data(device, &client, kthread_run(create_in_a_loop, NULL, "exp_create"));
	attached++;
	return 0;
}

static void remove_device(struct ib_device *device, void *creator)
{
	kthread_stop(creator);
	ib_destroy_cq(cq);
	ib_dealloc_pd(pd);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init exp_racer_init(void)
{
	return ib_register_client(&client);
}

static void __exit exp_racer_exit(void)
{
	ib_unregister_client(&client);
	stop_querier();
}

module_init(exp_racer_init);
module_exit(exp_racer_exit);
MODULE_DESCRIPTION("The mlx4 extension verbs during an adapter's removal");
MODULE_LICENSE("Dual BSD/GPL");
