/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* The extension verbs of mlx4 adapters, which rust_ib exports to other modules. */

#ifndef MLX4_EXP_H
#define MLX4_EXP_H

#include <rdma/ib_verbs_exp.h>

/**
 * mlx4_ib_exp_query_device() - get an adapter's ordinary and extended attributes
 * @ibdev: a device that the caller holds; it may be in the midst of its removal
 * @props: filled in whole on success, and untouched otherwise
 *
 * Context: may sleep.
 * Return: 0, -ENODEV if @ibdev is not mlx4's, -ENXIO if it is being removed or
 * rust_ib was loaded with exp=0, or -EINVAL for a null pointer.
 */
int mlx4_ib_exp_query_device(struct ib_device *ibdev,
			     struct ib_exp_device_attr *props);

/**
 * mlx4_ib_exp_create_qp() - create an RC, UC or UD queue pair
 * @pd: its protection domain
 * @init_attr: what is wanted; on success @init_attr->cap is what was granted,
 *	and otherwise nothing is changed
 * @udata: must be NULL
 *
 * The result is an ordinary QP, to be destroyed with ib_destroy_qp().
 *
 * Context: may sleep.
 * Return: the QP, or an ERR_PTR() of an error of mlx4_ib_exp_query_device(), of
 * ib_create_qp(), or
 * * -EPROTONOSUPPORT for a @udata
 * * -EOPNOTSUPP for a QP group, or a create flag that the adapter lacks
 * * -EPROTOTYPE for another type of QP
 * * -EINVAL for inline receive, which only user programs can have, or a CQ or
 *   an SRQ of another device
 */
struct ib_qp *mlx4_ib_exp_create_qp(struct ib_pd *pd,
				    struct ib_exp_qp_init_attr *init_attr,
				    struct ib_udata *udata);

#endif
