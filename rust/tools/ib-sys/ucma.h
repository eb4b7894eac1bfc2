/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */

#include <rdma/rdma_user_cm.h>
