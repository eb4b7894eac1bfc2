// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Checks the adapter model on the work requests that only the kernel can post:
 * fast registration, invalidation and masked atomics. Loading runs them on a
 * queue pair that is connected to itself, and fails if a check does.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "../kernel_rig.h"

static int outcome = -ENODEV;

static int invalidate(struct rig *rig)
{
	struct ib_send_wr wr = {
		.opcode = IB_WR_LOCAL_INV,
		.ex.invalidate_rkey = rig->mr->rkey,
	};

	return execute(rig, &wr);
}

static int run_checks(struct rig *rig)
{
	require(!connect_to_self(rig->qp));
	require(register_page(rig) == IB_WC_SUCCESS);
	require(!check_masked_atomics(rig));

	require(invalidate(rig) == IB_WC_SUCCESS);
	require(register_page(rig) == IB_WC_SUCCESS);
	require(register_page(rig) == IB_WC_MW_BIND_ERR);

	require(!connect_to_self(rig->qp));
	require(invalidate(rig) == IB_WC_SUCCESS);
	require(masked(rig, IB_WR_MASKED_ATOMIC_FETCH_AND_ADD, 1, 0) != IB_WC_SUCCESS);
	require(rig->words[0] == 0x5601);
	return 0;
}

static int add_device(struct ib_device *device)
{
	struct ib_qp_init_attr attr = {
		.cap = { DEPTH, DEPTH, 1, 1 },
		.sq_sig_type = IB_SIGNAL_ALL_WR,
		.qp_type = IB_QPT_RC,
	};
	struct rig rig;

	outcome = rig_open(&rig, device);
	if (outcome)
		return 0;
	attr.send_cq = rig.cq;
	attr.recv_cq = rig.cq;
	rig.qp = ib_create_qp(rig.pd, &attr);
	outcome = PTR_ERR_OR_ZERO(rig.qp);
	if (!outcome) {
		outcome = run_checks(&rig);
		ib_destroy_qp(rig.qp);
	}
	rig_close(&rig);
	return 0;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = add_device };

static int __init kernel_verbs_init(void)
{
	int ret = ib_register_client(&client);

	if (ret)
		return ret;
	ib_unregister_client(&client);
	return outcome;
}

static void __exit kernel_verbs_exit(void)
{
}

module_init(kernel_verbs_init);
module_exit(kernel_verbs_exit);
MODULE_DESCRIPTION("Kernel-only work requests against the ConnectX-3 model");
MODULE_LICENSE("Dual BSD/GPL");
