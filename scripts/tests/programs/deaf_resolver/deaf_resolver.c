// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Makes rdma_resolve_ip miss every ARP reply, as it does one that overtakes its
 * request, and wait for an hour before it looks again.
 */

#include <linux/kprobes.h>
#include <linux/module.h>

static int hide_event(struct kprobe *probe, struct pt_regs *regs)
{
	regs->si = 0;
	return 0;
}

static int lengthen_timeout(struct kprobe *probe, struct pt_regs *regs)
{
	regs->cx = 3600 * MSEC_PER_SEC;
	return 0;
}

static struct kprobe *probes[] = {
	&(struct kprobe){ .symbol_name = "ib_core:netevent_callback", .pre_handler = hide_event },
	&(struct kprobe){ .symbol_name = "rdma_resolve_ip", .pre_handler = lengthen_timeout },
};

static int __init start(void)
{
	return register_kprobes(probes, ARRAY_SIZE(probes));
}
module_init(start);

static void __exit stop(void)
{
	unregister_kprobes(probes, ARRAY_SIZE(probes));
}
module_exit(stop);

MODULE_DESCRIPTION("Makes the RDMA core miss ARP replies");
MODULE_LICENSE("Dual BSD/GPL");
