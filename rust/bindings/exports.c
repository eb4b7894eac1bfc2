// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/* The symbols that rust/rdma defines for other modules. Rust cannot export one. */

#include <linux/export.h>
#include <mlx4_exp.h>

EXPORT_SYMBOL_GPL(mlx4_ib_exp_create_qp);
EXPORT_SYMBOL_GPL(mlx4_ib_exp_query_device);
