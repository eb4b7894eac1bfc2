// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Warns on loading, in a function with the name of one of Soft-RoCE's. With
 * known=1 its caller too is named as in a report that the rig knows.
 */

#include <linux/module.h>

static bool known;
module_param(known, bool, 0);

static noinline void rxe_sched_task(void)
{
	WARN_ON(1);
}

static noinline void rxe_udp_encap_recv(void)
{
	rxe_sched_task();
	/* A tail call would leave no frame. */
	barrier();
}

static int __init start(void)
{
	if (known)
		rxe_udp_encap_recv();
	else
		rxe_sched_task();
	return 0;
}
module_init(start);

static void __exit stop(void)
{
}
module_exit(stop);

MODULE_DESCRIPTION("Makes the kernel print a warning with a chosen stack");
MODULE_LICENSE("Dual BSD/GPL");
