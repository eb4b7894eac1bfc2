// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * While it is loaded, each adapter's first port has an alias GUID of the SA's
 * choosing. It asks through the kernel's SA client, as mlx4 does for a virtual
 * function, which the adapter model does not have.
 */

#include <linux/module.h>
#include <rdma/ib_sa.h>

#define PORT 1
#define TIMEOUT_MS 60000

static struct ib_sa_client sa_client;

static void answered(int status, struct ib_sa_guidinfo_rec *record, void *done)
{
	pr_info("alias_guid: status %d\n", status);
	complete(done);
}

static int ask(struct ib_device *device, u8 method)
{
	ib_sa_comp_mask mask = IB_SA_GUIDINFO_REC_LID | IB_SA_GUIDINFO_REC_BLOCK_NUM |
			       IB_SA_GUIDINFO_REC_GID1;
	struct ib_sa_guidinfo_rec record = {};
	DECLARE_COMPLETION_ONSTACK(done);
	struct ib_port_attr attributes;
	struct ib_sa_query *query;
	int error = ib_query_port(device, PORT, &attributes);

	if (error)
		return error;
	record.lid = cpu_to_be16(attributes.lid);
	error = ib_sa_guid_info_rec_query(&sa_client, device, PORT, &record, mask, method,
					  TIMEOUT_MS, GFP_KERNEL, answered, &done, &query);
	if (error < 0)
		return error;
	wait_for_completion(&done);
	return 0;
}

static int add(struct ib_device *device)
{
	return ask(device, IB_MGMT_METHOD_SET);
}

static void remove(struct ib_device *device, void *data)
{
	ask(device, IB_SA_METHOD_DELETE);
}

static struct ib_client client = { .name = "alias_guid", .add = add, .remove = remove };

static int __init start(void)
{
	ib_sa_register_client(&sa_client);
	return ib_register_client(&client);
}
module_init(start);

static void __exit stop(void)
{
	ib_unregister_client(&client);
	ib_sa_unregister_client(&sa_client);
}
module_exit(stop);

MODULE_DESCRIPTION("Asks the SA for an alias GUID");
MODULE_LICENSE("Dual BSD/GPL");
