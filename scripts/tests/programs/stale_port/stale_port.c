// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * While it is loaded, the RDMA core's cache has each active second port in the
 * state Init. That is what remains when the updates for two events swap places.
 */

#include <linux/module.h>
#include <rdma/ib_verbs.h>

static int add(struct ib_device *device)
{
	if (!rdma_is_port_valid(device, 2))
		return -ENODEV;
	device->port_data[2].cache.port_state = IB_PORT_INIT;
	return 0;
}

static void remove(struct ib_device *device, void *data)
{
	device->port_data[2].cache.port_state = IB_PORT_ACTIVE;
}

static struct ib_client client = { .name = "stale_port", .add = add, .remove = remove };
module_driver(client, ib_register_client, ib_unregister_client);

MODULE_DESCRIPTION("Outdates the cached state of a port");
MODULE_LICENSE("Dual BSD/GPL");
