/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* The kernel headers that the bindings are made from. */

#include <linux/if_arp.h>
#include <linux/inetdevice.h>
#include <linux/irq_poll.h>
#include <linux/mlx4/device.h>
#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/nsproxy.h>
#include <linux/ratelimit.h>
#include <linux/sched/clock.h>
#include <linux/shrinker.h>
#include <linux/siphash.h>
#include <linux/sysctl.h>
#include <linux/user_namespace.h>
#include <linux/wait_bit.h>
#include <linux/workqueue.h>
#include <mlx4_exp.h>
#include <net/addrconf.h>
#include <net/genetlink.h>
#include <net/netevent.h>
#include <net/netlink.h>
#include <rdma/ib.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>
#include <rdma/rdma_cm_ib.h>

#include "events.h"
#include "series.h"

#ifdef CONFIG_RUST_IB_RDS
#include "rds.h"
#endif
