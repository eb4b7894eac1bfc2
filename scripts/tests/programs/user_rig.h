/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* What the tests' verbs programs share. */

#include <infiniband/mlx4dv.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORT 1
#define QKEY 0x1234
/* About 4 s, which a busy host does not reach. A program that waits for it has a shorter one. */
#ifndef ACK_TIMEOUT
#define ACK_TIMEOUT 20
#endif
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define require(condition)                                                    \
	do {                                                                  \
		if (!(condition)) {                                           \
			fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
			exit(1);                                              \
		}                                                             \
	} while (0)

struct test_case {
	const char *name;
	void (*run)(void);
};

static inline int run_case(const struct test_case *cases, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++) {
		if (!strcmp(name, cases[i].name)) {
			cases[i].run();
			puts("passed");
			return 0;
		}
	}
	fprintf(stderr, "%s: no such case\n", name);
	return 2;
}

/* Waits until a CQ has so many entries, without polling them. */
static inline void await_entries_of(struct ibv_cq *queue, uint32_t count)
{
	struct mlx4dv_cq cq = {};
	struct mlx4dv_obj object = { .cq = { queue, &cq } };
	volatile struct mlx4_cqe *entries;
	uint32_t turn;

	require(!mlx4dv_init_obj(&object, MLX4DV_OBJ_CQ));
	entries = cq.buf.buf;
	turn = be32toh(*cq.set_ci_db) + count - 1;
	while (!(entries[turn % cq.cqe_cnt].owner_sr_opcode & MLX4_CQE_OWNER_MASK) !=
	       !(turn & cq.cqe_cnt))
		;
}

/* Takes a QP of any type from the reset state to RTS, with a peer on the same port. */
static void connect_qp(struct ibv_qp *qp, struct ibv_qp *peer)
{
	const int connected = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int to_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT, to_rtr = 0, to_rts = IBV_QP_SQ_PSN;
	struct ibv_port_attr port;
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
				   IBV_ACCESS_REMOTE_ATOMIC,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.ah_attr.port_num = PORT,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 1,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = 2,
		.rnr_retry = 2,
	};

	to_init |= qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
	to_rtr |= qp->qp_type == IBV_QPT_UD ? 0 : connected;
	if (qp->qp_type == IBV_QPT_RC) {
		to_rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		to_rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			  IBV_QP_MAX_QP_RD_ATOMIC;
	}
	require(!ibv_query_port(qp->context, PORT, &port));
	attr.ah_attr.dlid = port.lid;
	attr.qp_state = IBV_QPS_INIT;
	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_init));
	attr.qp_state = IBV_QPS_RTR;
	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_rtr));
	attr.qp_state = IBV_QPS_RTS;
	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_rts));
}
