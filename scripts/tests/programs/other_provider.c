// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/* For LD_PRELOAD: mlx4dv reports what a provider with other structs would. $DIFFERS says where. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/mlx4dv.h>
#include <stdlib.h>
#include <string.h>

int mlx4dv_init_obj(struct mlx4dv_obj *object, uint64_t types)
{
	__typeof__(mlx4dv_init_obj) *real = dlsym(RTLD_NEXT, "mlx4dv_init_obj");
	const char *where = getenv("DIFFERS");
	const int status = real(object, types);

	if (types & MLX4DV_OBJ_CQ && !strcmp(where, "cq"))
		object->cq.out->cqn++;
	if (types & MLX4DV_OBJ_QP && !strcmp(where, "qp"))
		object->qp.out->rq.offset++;
	if (types & MLX4DV_OBJ_QP && !strcmp(where, "buffer"))
		object->qp.out->buf.buf = object;
	if (types & MLX4DV_OBJ_QP && !strcmp(where, "context"))
		object->qp.out->sdb++;
	if (types & MLX4DV_OBJ_SRQ && !strcmp(where, "srq"))
		object->srq.out->tail++;
	return status;
}
