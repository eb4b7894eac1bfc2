// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Posting masked atomics, between the work requests that rdma-core posts on the same QP.

use crate::{
    barrier,
    objects::{spare_fields, Context, Qp},
    verbs::*,
};
use std::{ffi::c_int, ptr};

/// A WQE for this many SGEs has room for a masked compare-and-swap.
pub const SGES: u32 = 3;
/// The one size of operand.
pub const OPERAND_BYTES: u32 = 8;

const OWNER: u32 = 1 << 31;
/// The unit of a WQE's size.
const SEGMENT_BYTES: usize = 16;
const SIZE_MASK: u8 = 0x3f;
/// The adapter prefetches WQEs in pieces of this size.
const PREFETCH_BYTES: usize = 64;

pub enum Operation {
    CompareSwap(ibv_exp_cmp_swap),
    FetchAdd(ibv_exp_fetch_add),
}

pub struct Request {
    pub wr_id: u64,
    /// Of `ibv_send_flags`.
    pub flags: u32,
    pub remote_addr: u64,
    pub rkey: u32,
    pub operation: Operation,
    /// Where the old value goes.
    pub result: ibv_sge,
}

/// # Safety
///
/// `qp` must be a new RC QP with room for [`SGES`], and its context's verbs be this library's.
pub unsafe fn allow(qp: *mut ibv_qp) {
    // SAFETY: No other thread knows the QP yet.
    unsafe { (*spare_fields(qp)).wr_flags = 1 };
}

/// # Safety
///
/// `qp` must be valid, and its context's verbs be this library's.
pub unsafe fn are_allowed(qp: *mut ibv_qp) -> bool {
    // SAFETY: It is valid.
    unsafe { (*spare_fields(qp)).wr_flags != 0 }
}

/// Writes all of a WQE but its first word, and returns the opcode for that.
///
/// # Safety
///
/// `wqe` must be a free send WQE of `qp`, with room for [`SGES`].
unsafe fn write_body(qp: &Qp, wqe: *mut mlx4_wqe_ctrl_seg, request: &Request) -> u32 {
    let flag = |wanted, bits| if request.flags & wanted != 0 { bits } else { 0 };
    let operands = |swap_add: u64, compare: u64| mlx4_wqe_atomic_seg {
        swap_add: swap_add.to_be(),
        compare: compare.to_be(),
    };
    // SAFETY: The segments all have one size, and at most five are written.
    unsafe {
        let target = wqe.add(1).cast::<mlx4_wqe_raddr_seg>();
        *target = mlx4_wqe_raddr_seg {
            raddr: request.remote_addr.to_be(),
            rkey: request.rkey.to_be(),
            reserved: 0,
        };
        let first = target.add(1).cast::<mlx4_wqe_atomic_seg>();
        let (opcode, data) = match request.operation {
            Operation::CompareSwap(it) => {
                *first = operands(it.swap_val, it.compare_val);
                *first.add(1) = operands(it.swap_mask, it.compare_mask);
                (MLX4_OPCODE_MASKED_ATOMIC_CS, first.add(2))
            }
            Operation::FetchAdd(it) => {
                *first = operands(it.add_val, it.field_boundary);
                (MLX4_OPCODE_MASKED_ATOMIC_FA, first.add(1))
            }
        };
        let data = data.cast::<mlx4_wqe_data_seg>();
        ((*data).lkey, (*data).addr) = (request.result.lkey.to_be(), request.result.addr.to_be());
        // The length may replace a stamp, which makes its piece valid for a prefetch.
        barrier::to_device();
        (*data).byte_count = request.result.length.to_be();

        let segments = (data.add(1).byte_offset_from(wqe) as usize / SEGMENT_BYTES) as u32;
        let events = flag(IBV_SEND_SIGNALED, MLX4_WQE_CTRL_CQ_UPDATE)
            | flag(IBV_SEND_SOLICITED, MLX4_WQE_CTRL_SOLICIT);
        let fence = flag(IBV_SEND_FENCE, MLX4_WQE_CTRL_FENCE);
        (*wqe).__bindgen_anon_1.bf_qpn = (fence | segments).to_be();
        (*wqe).__bindgen_anon_2.srcrb_flags = events.to_be() | qp.signal_bits;
        (*wqe).imm = 0;
        opcode
    }
}

/// Marks the later pieces of an old WQE as invalid, before the adapter can prefetch them.
///
/// # Safety
///
/// `wqe` must be a send WQE that has completed or was never posted.
unsafe fn stamp(wqe: *mut mlx4_wqe_ctrl_seg) {
    // SAFETY: Its size is at most that of its place in the queue.
    unsafe {
        let segments = (*wqe).__bindgen_anon_1.__bindgen_anon_1.fence_size & SIZE_MASK;
        let mut offset = PREFETCH_BYTES;
        while offset < usize::from(segments) * SEGMENT_BYTES {
            ptr::write_volatile(wqe.byte_add(offset).cast(), u32::MAX);
            offset += PREFETCH_BYTES;
        }
    }
}

/// Returns 0, or `ENOMEM` if the send queue is full.
///
/// # Safety
///
/// `qp` must be valid, and [`are_allowed`] hold for it.
pub unsafe fn post(qp: *mut ibv_qp, request: &Request) -> c_int {
    // SAFETY: The lock is held while the WQE at the head is written.
    unsafe {
        let (uar, qp) = (Context::of((*qp).context).uar, Qp::of(qp));
        qp.sq.lock.lock();
        let head = qp.sq.head.get();
        let is_full = qp.sq.is_full(head);
        if !is_full {
            let wqe = qp.wqe(&qp.sq, head).cast::<mlx4_wqe_ctrl_seg>();
            *qp.sq.wr_id(head) = request.wr_id;
            let opcode = write_body(qp, wqe, request);
            let owner = if head & qp.sq.wqes != 0 { OWNER } else { 0 };
            // The adapter may start on the WQE as soon as it owns it.
            barrier::to_device();
            (&raw mut (*wqe).owner_opcode).write_volatile((owner | opcode).to_be());
            qp.sq.head.set(head.wrapping_add(1));
            barrier::to_device();
            let doorbell = uar.add(MLX4_SEND_DOORBELL as usize).cast::<u32>();
            doorbell.write_volatile(qp.doorbell_number);
            stamp(qp.wqe(&qp.sq, head.wrapping_add(qp.spare_wqes)).cast());
        }
        qp.sq.lock.unlock();
        if is_full {
            libc::ENOMEM
        } else {
            0
        }
    }
}
