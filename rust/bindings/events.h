/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM rust_ib

#if !defined(RUST_IB_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define RUST_IB_EVENTS_H

#include <linux/tracepoint.h>
#include <linux/unaligned.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>
#include <trace/misc/rdma.h>

#define RUST_IB_WR_OPCODES(each)						\
	each(IB_WR_, RDMA_WRITE) each(IB_WR_, SEND) each(IB_WR_, SEND_WITH_IMM)	\
	each(IB_WR_, RDMA_READ) each(IB_WR_, ATOMIC_CMP_AND_SWP)		\
	each(IB_WR_, ATOMIC_FETCH_AND_ADD) each(IB_WR_, LOCAL_INV)		\
	each(IB_WR_, MASKED_ATOMIC_CMP_AND_SWP)					\
	each(IB_WR_, MASKED_ATOMIC_FETCH_AND_ADD) each(IB_WR_, REG_MR)
#define RUST_IB_SEND_FLAGS(each)						\
	each(IB_SEND_, FENCE) each(IB_SEND_, SIGNALED) each(IB_SEND_, SOLICITED)

/* The first tells tools outside the kernel the value of each name. */
#define RUST_IB_DEFINE(prefix, name) TRACE_DEFINE_ENUM(prefix##name);
#define RUST_IB_SYMBOL(prefix, name) , { prefix##name, #name }
#define RUST_IB_PRINT(how, ...) how(__VA_ARGS__)

RUST_IB_WR_OPCODES(RUST_IB_DEFINE)
RUST_IB_SEND_FLAGS(RUST_IB_DEFINE)

TRACE_EVENT(rust_ib_post_send,
	TP_PROTO(const struct ib_qp *qp, const struct ib_send_wr *wr, u32 length),
	TP_ARGS(qp, wr, length),
	TP_STRUCT__entry(
		__field(u64, wr_id)
		__field(u32, qpn)
		__field(u32, opcode)
		__field(u32, flags)
		__field(u32, num_sge)
		__field(u32, length)
		__string(device, qp->device->name)
	),
	TP_fast_assign(
		__entry->wr_id = wr->wr_id;
		__entry->qpn = qp->qp_num;
		__entry->opcode = wr->opcode;
		__entry->flags = wr->send_flags;
		__entry->num_sge = wr->num_sge;
		__entry->length = length;
		__assign_str(device);
	),
	TP_printk("device=%s qpn=%u wr_id=0x%llx opcode=%s num_sge=%u length=%u flags=%s",
		  __get_str(device), __entry->qpn, __entry->wr_id,
		  RUST_IB_PRINT(__print_symbolic,
				__entry->opcode RUST_IB_WR_OPCODES(RUST_IB_SYMBOL)),
		  __entry->num_sge, __entry->length,
		  RUST_IB_PRINT(__print_flags, __entry->flags,
				"|" RUST_IB_SEND_FLAGS(RUST_IB_SYMBOL)))
);

TRACE_EVENT(rust_ib_post_recv,
	TP_PROTO(const struct ib_qp *qp, const struct ib_recv_wr *wr, u32 length),
	TP_ARGS(qp, wr, length),
	TP_STRUCT__entry(
		__field(u64, wr_id)
		__field(u32, qpn)
		__field(u32, length)
		__string(device, qp->device->name)
	),
	TP_fast_assign(
		__entry->wr_id = wr->wr_id;
		__entry->qpn = qp->qp_num;
		__entry->length = length;
		__assign_str(device);
	),
	TP_printk("device=%s qpn=%u wr_id=0x%llx length=%u",
		  __get_str(device), __entry->qpn, __entry->wr_id, __entry->length)
);

TRACE_EVENT(rust_ib_completion,
	TP_PROTO(const struct ib_cq *cq, u32 qpn, const struct ib_wc *wc, u32 length),
	TP_ARGS(cq, qpn, wc, length),
	TP_STRUCT__entry(
		__field(u64, wr_id)
		__field(u32, qpn)
		__field(u32, status)
		__field(u32, vendor_err)
		__field(u32, length)
		__string(device, cq->device->name)
	),
	TP_fast_assign(
		__entry->wr_id = wc->wr_id;
		__entry->qpn = qpn;
		__entry->status = wc->status;
		__entry->vendor_err = wc->status ? wc->vendor_err : 0;
		__entry->length = length;
		__assign_str(device);
	),
	TP_printk("device=%s qpn=%u wr_id=0x%llx status=%s vendor_err=0x%x length=%u",
		  __get_str(device), __entry->qpn, __entry->wr_id,
		  rdma_show_wc_status(__entry->status), __entry->vendor_err, __entry->length)
);

DECLARE_EVENT_CLASS(rust_ib_mad,
	TP_PROTO(const struct ib_mad_agent *agent, const struct ib_mad_hdr *mad, u16 lid),
	TP_ARGS(agent, mad, lid),
	TP_STRUCT__entry(
		__field(u64, tid)
		__field(u32, attr_mod)
		__field(u16, attr_id)
		__field(u16, status)
		__field(u16, lid)
		__field(u8, mgmt_class)
		__field(u8, method)
		__field(u8, port)
		__string(device, agent->device->name)
	),
	TP_fast_assign(
		__entry->tid = get_unaligned_be64(&mad->tid);
		__entry->attr_mod = be32_to_cpu(mad->attr_mod);
		__entry->attr_id = be16_to_cpu(mad->attr_id);
		__entry->status = be16_to_cpu(mad->status);
		__entry->lid = lid;
		__entry->mgmt_class = mad->mgmt_class;
		__entry->method = mad->method;
		__entry->port = agent->port_num;
		__assign_str(device);
	),
	TP_printk("device=%s port=%u lid=%u tid=0x%llx mgmt_class=0x%02x method=0x%02x attr_id=0x%04x attr_mod=0x%x status=0x%x",
		  __get_str(device), __entry->port, __entry->lid, __entry->tid,
		  __entry->mgmt_class, __entry->method, __entry->attr_id, __entry->attr_mod,
		  __entry->status)
);

DEFINE_EVENT(rust_ib_mad, rust_ib_mad_send,
	TP_PROTO(const struct ib_mad_agent *agent, const struct ib_mad_hdr *mad, u16 lid),
	TP_ARGS(agent, mad, lid)
);

DEFINE_EVENT(rust_ib_mad, rust_ib_mad_recv,
	TP_PROTO(const struct ib_mad_agent *agent, const struct ib_mad_hdr *mad, u16 lid),
	TP_ARGS(agent, mad, lid)
);

TRACE_EVENT(rust_ib_mad_done,
	TP_PROTO(const struct ib_mad_agent *agent, const struct ib_mad_hdr *mad, u32 status),
	TP_ARGS(agent, mad, status),
	TP_STRUCT__entry(
		__field(u64, tid)
		__field(u32, status)
		__field(u8, port)
		__string(device, agent->device->name)
	),
	TP_fast_assign(
		__entry->tid = get_unaligned_be64(&mad->tid);
		__entry->status = status;
		__entry->port = agent->port_num;
		__assign_str(device);
	),
	TP_printk("device=%s port=%u tid=0x%llx status=%s", __get_str(device), __entry->port,
		  __entry->tid, rdma_show_wc_status(__entry->status))
);

#ifdef CONFIG_RUST_IB_RDS

TRACE_EVENT(rust_ib_conn_state,
	TP_PROTO(const char *local, const char *remote, u8 tos, const char *state),
	TP_ARGS(local, remote, tos, state),
	TP_STRUCT__entry(
		__string(local, local)
		__string(remote, remote)
		__string(state, state)
		__field(u8, tos)
	),
	TP_fast_assign(
		__assign_str(local);
		__assign_str(remote);
		__assign_str(state);
		__entry->tos = tos;
	),
	TP_printk("local=%s remote=%s tos=%u state=%s",
		  __get_str(local), __get_str(remote), __entry->tos, __get_str(state))
);

TRACE_EVENT(rust_ib_conn_qp,
	TP_PROTO(const char *local, const char *remote, u8 tos, const char *device, u32 port,
		 u32 qpn),
	TP_ARGS(local, remote, tos, device, port, qpn),
	TP_STRUCT__entry(
		__string(local, local)
		__string(remote, remote)
		__string(device, device)
		__field(u32, port)
		__field(u32, qpn)
		__field(u8, tos)
	),
	TP_fast_assign(
		__assign_str(local);
		__assign_str(remote);
		__assign_str(device);
		__entry->port = port;
		__entry->qpn = qpn;
		__entry->tos = tos;
	),
	TP_printk("local=%s remote=%s tos=%u device=%s port=%u qpn=%u",
		  __get_str(local), __get_str(remote), __entry->tos, __get_str(device),
		  __entry->port, __entry->qpn)
);

TRACE_EVENT(rust_ib_conn_reset,
	TP_PROTO(const char *local, const char *remote, u8 tos, bool was_up, const char *cause),
	TP_ARGS(local, remote, tos, was_up, cause),
	TP_STRUCT__entry(
		__string(local, local)
		__string(remote, remote)
		__string(cause, cause)
		__field(u8, tos)
		__field(bool, was_up)
	),
	TP_fast_assign(
		__assign_str(local);
		__assign_str(remote);
		__assign_str(cause);
		__entry->tos = tos;
		__entry->was_up = was_up;
	),
	TP_printk("local=%s remote=%s tos=%u was_up=%d cause=%s",
		  __get_str(local), __get_str(remote), __entry->tos, __entry->was_up,
		  __get_str(cause))
);

TRACE_EVENT(rust_ib_mr_register,
	TP_PROTO(u64 length, u32 rkey, int error),
	TP_ARGS(length, rkey, error),
	TP_STRUCT__entry(
		__field(u64, length)
		__field(u32, rkey)
		__field(int, error)
	),
	TP_fast_assign(
		__entry->length = length;
		__entry->rkey = rkey;
		__entry->error = error;
	),
	TP_printk("length=%llu rkey=0x%08x error=%d", __entry->length, __entry->rkey,
		  __entry->error)
);

TRACE_EVENT(rust_ib_mr_free,
	TP_PROTO(u32 rkey, bool invalidate),
	TP_ARGS(rkey, invalidate),
	TP_STRUCT__entry(
		__field(u32, rkey)
		__field(bool, invalidate)
	),
	TP_fast_assign(
		__entry->rkey = rkey;
		__entry->invalidate = invalidate;
	),
	TP_printk("rkey=0x%08x invalidate=%d", __entry->rkey, __entry->invalidate)
);

#endif /* CONFIG_RUST_IB_RDS */

#endif /* RUST_IB_EVENTS_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE events
#include <trace/define_trace.h>
