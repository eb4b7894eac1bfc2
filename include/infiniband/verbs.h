/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * OFED's <infiniband/verbs.h> also declares the experimental verbs, and many
 * programs include nothing else. This one stands in front of rdma-core's.
 */

#ifndef MLX4EXP_VERBS_H
#define MLX4EXP_VERBS_H

/* include_next, and enumerators of 64 bits, would otherwise fail -pedantic. */
#pragma GCC system_header

#include_next <infiniband/verbs.h>
#include <infiniband/verbs_exp.h>

#endif
