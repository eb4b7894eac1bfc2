// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Gives a guest's one adapter the habits of the driver in `name`, as that
 * driver's source has them, until it is unloaded.
 */

#include <linux/module.h>
#include <rdma/ib_verbs.h>

static char *name = "";
module_param(name, charp, 0444);

static unsigned int refusals;
module_param(refusals, uint, 0444);

static struct ib_device_ops real;
static u64 mapped_offset, mapped_length;

static bool is(const char *driver)
{
	return !strcmp(name, driver);
}

static int map_mr_sg(struct ib_mr *mr, struct scatterlist *list, int count, unsigned int *offset)
{
	int taken = real.map_mr_sg(mr, list, count, offset);

	mapped_offset = offset_in_page(mr->iova);
	mapped_length = mr->length;
	return taken;
}

static int check(const struct ib_send_wr *wr)
{
	switch (wr->opcode) {
	case IB_WR_REG_MR:
		/* rvt_map_mr_sg() has fixed both, so a later change would give wrong bounds. */
		if (is("hfi1") && (offset_in_page(reg_wr(wr)->mr->iova) != mapped_offset ||
				   reg_wr(wr)->mr->length != mapped_length))
			return -EIO;
		/* mlx5r_umr_can_reconfig(), with umr_modify_atomic_disabled */
		return is("mlx5") && (reg_wr(wr)->access & IB_ACCESS_REMOTE_ATOMIC) ? -EINVAL : 0;
	case IB_WR_ATOMIC_CMP_AND_SWP:
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		return is("mlx5") || is("unknown") ? -EOPNOTSUPP : 0;
	case IB_WR_MASKED_ATOMIC_CMP_AND_SWP:
	case IB_WR_MASKED_ATOMIC_FETCH_AND_ADD:
		return -EINVAL;
	default:
		return 0;
	}
}

static int post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	for (const struct ib_send_wr *each = wr; each; each = each->next) {
		int error = check(each);

		if (error) {
			refusals++;
			*bad = each;
			return error;
		}
	}
	return real.post_send(qp, wr, bad);
}

static int add(struct ib_device *device)
{
	real = device->ops;
	device->ops.map_mr_sg = map_mr_sg;
	device->ops.post_send = post_send;
	device->ops.driver_id = is("hfi1")  ? RDMA_DRIVER_HFI1 :
				is("mlx5")  ? RDMA_DRIVER_MLX5 :
				is("irdma") ? RDMA_DRIVER_IRDMA : RDMA_DRIVER_UNKNOWN;
	if (is("hfi1"))
		device->port_data[1].immutable.core_cap_flags |= RDMA_CORE_CAP_OPA_AH;
	return 0;
}

static void remove(struct ib_device *device, void *data)
{
	device->ops = real;
	device->port_data[1].immutable.core_cap_flags &= ~RDMA_CORE_CAP_OPA_AH;
}

static struct ib_client client = { .name = "other_driver", .add = add, .remove = remove };

static int __init start(void)
{
	return ib_register_client(&client);
}
module_init(start);

static void __exit stop(void)
{
	ib_unregister_client(&client);
}
module_exit(stop);

MODULE_DESCRIPTION("Gives an adapter the habits of another driver");
MODULE_LICENSE("Dual BSD/GPL");
