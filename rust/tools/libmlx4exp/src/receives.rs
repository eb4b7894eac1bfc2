// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The receive queue of a QP with inline receive.

use crate::{
    barrier,
    objects::{spare_fields, Qp},
    provider::theirs,
    scatter::Scatterer,
    verbs::*,
};
use std::{cell::Cell, ffi::c_int, iter, slice};

/// No value of a queue's head.
const NOT_POSTED: u64 = u64::MAX;

/// A WQE, and a copy of its scatter list, which an inline message overwrites.
///
/// The cells are the poster's until the head has passed the WQE, and then the poller's.
struct Slot {
    wqe: *mut mlx4_wqe_data_seg,
    /// The queue's head when it was posted. A post that went round the library leaves it stale.
    head: Cell<u64>,
    /// Empty if there is no SGE.
    first: Cell<ibv_sge>,
    /// Most receives have one SGE, so the others are kept out of the way.
    others: *mut ibv_sge,
    other_count: Cell<usize>,
}

pub struct Ring {
    slots: Box<[Slot]>,
    /// How many SGEs have room in a WQE, which may be more than the QP allows.
    room: usize,
    wqe_bytes: u32,
    scatterer: Scatterer,
    _others: Box<[Cell<ibv_sge>]>,
}

impl Ring {
    /// # Safety
    ///
    /// `qp` must be new and have a receive queue, and its context's verbs be this library's.
    pub unsafe fn attach(qp: *mut ibv_qp) {
        // SAFETY: No other thread knows the QP yet.
        unsafe {
            let state = Qp::of(qp);
            let each = state.rq.max_sge as usize - 1;
            let others: Box<[_]> = vec![Cell::default(); state.rq.wqes as usize * each].into();
            let slots = (0..state.rq.wqes).map(|at| Slot {
                wqe: state.wqe(&state.rq, at).cast(),
                head: NOT_POSTED.into(),
                first: Cell::default(),
                others: others.as_ptr().add(at as usize * each).cast_mut().cast(),
                other_count: 0.into(),
            });
            let ring = Box::new(Self {
                slots: slots.collect(),
                room: (1 << state.rq.wqe_shift) / size_of::<mlx4_wqe_data_seg>(),
                wqe_bytes: 1 << state.rq.wqe_shift,
                scatterer: Scatterer::new(qp, state.rq.wqes),
                _others: others,
            });
            (*spare_fields(qp)).wr_id = Box::into_raw(ring) as u64;
        }
    }

    /// The ring of `qp`, which is a box, or null.
    ///
    /// # Safety
    ///
    /// `qp` must be valid, and its context's verbs be this library's.
    pub unsafe fn of(qp: *mut ibv_qp) -> *mut Self {
        // SAFETY: It is valid.
        unsafe { (*spare_fields(qp)).wr_id as *mut Self }
    }

    /// Forgets what was posted, as a reset does.
    pub fn clear(&self) {
        self.slots.iter().for_each(|it| it.head.set(NOT_POSTED));
    }

    /// The slot that a value of the head or the tail stands for.
    ///
    /// # Safety
    ///
    /// `qp` must be this ring's.
    #[inline(always)]
    unsafe fn slot(&self, qp: &Qp, count: u32) -> &Slot {
        // SAFETY: There is one for each WQE.
        unsafe { self.slots.get_unchecked(qp.rq.index(count)) }
    }

    /// # Safety
    ///
    /// The slot must be free, and `list` be no longer than the QP allows.
    #[inline(always)]
    unsafe fn write_list(&self, slot: &Slot, list: &[ibv_sge]) {
        let segment = |sge: &ibv_sge| mlx4_wqe_data_seg {
            byte_count: sge.length.to_be(),
            lkey: sge.lkey.to_be(),
            addr: sge.addr.to_be(),
        };
        // SAFETY: The WQE and the copy both have room for the list.
        unsafe {
            // Without an end, the adapter would take what is left of a message for SGEs.
            if list.len() < self.room {
                *slot.wqe.add(list.len()) = segment(&ibv_sge {
                    lkey: MLX4_INVALID_LKEY,
                    ..Default::default()
                });
            }
            let [first, others @ ..] = list else {
                slot.first.take();
                return slot.other_count.set(0);
            };
            *slot.wqe = segment(first);
            slot.first.set(*first);
            slot.other_count.set(others.len());
            for (at, sge) in others.iter().enumerate() {
                // Being volatile keeps the loop from being unrolled for lists that are rare.
                slot.others.add(at).write_volatile(*sge);
                *slot.wqe.add(at + 1) = segment(sge);
            }
        }
    }

    /// `IS_SIMPLE` gives the common case, one request with one SGE, code without loops.
    ///
    /// # Safety
    ///
    /// As for `ibv_post_recv` on this ring's QP, and `IS_SIMPLE` must be true only in that case.
    #[inline(never)]
    unsafe extern "C" fn post<const IS_SIMPLE: bool>(
        qp: *mut ibv_qp,
        mut wr: *mut ibv_recv_wr,
        bad_wr: *mut *mut ibv_recv_wr,
        ring: &Self,
    ) -> c_int {
        // SAFETY: The caller vouches for the requests, their lists and `bad_wr`.
        unsafe {
            let qp = Qp::of(qp);
            qp.rq.lock.lock();
            let (mut head, mut status) = (qp.rq.head.get(), 0);
            while IS_SIMPLE || !wr.is_null() {
                let request = &*wr;
                let sges = if IS_SIMPLE { 1 } else { request.num_sge as u32 };
                if qp.rq.is_full(head) || !IS_SIMPLE && sges > qp.rq.max_sge {
                    (*bad_wr, status) = (wr, libc::ENOMEM);
                    break;
                }
                let slot = ring.slot(qp, head);
                *qp.rq.wr_id(head) = request.wr_id;
                slot.head.set(head.into());
                match sges as usize {
                    0 => ring.write_list(slot, &[]),
                    sges => ring.write_list(slot, slice::from_raw_parts(request.sg_list, sges)),
                }
                (head, wr) = (head.wrapping_add(1), request.next);
                if IS_SIMPLE {
                    break;
                }
            }
            qp.rq.head.set(head);
            barrier::to_device();
            let counter = u32::from(head as u16);
            qp.receive_doorbell.write_volatile(counter.to_be());
            qp.rq.lock.unlock();
            status
        }
    }

    /// # Safety
    ///
    /// As for [`Self::deliver`], of which `message` is.
    #[cold]
    #[inline(never)]
    unsafe fn deliver_piecewise(&self, slot: &Slot, message: &[u8]) -> Result<(), ibv_wc_status> {
        // SAFETY: So many were saved, and the program has given them to receive into.
        unsafe {
            let others = slice::from_raw_parts(slot.others, slot.other_count.get());
            let list = iter::once(slot.first.get()).chain(others.iter().copied());
            self.scatterer.scatter(list, message)
        }
    }

    /// Copies a message of `length` bytes from the WQE at the tail to its buffers.
    ///
    /// # Safety
    ///
    /// `state` must be that of `qp`, and the caller be polling that WQE's completion.
    #[inline(always)]
    pub unsafe fn deliver(
        qp: *mut ibv_qp,
        state: &Qp,
        tail: u32,
        length: u32,
    ) -> Result<(), ibv_wc_status> {
        // SAFETY: Nothing reuses the WQE or its slot before the tail has moved on.
        unsafe {
            // No list was kept if the QP was made with `mlx4dv_create_qp`.
            let Some(ring) = Self::of(qp).as_ref() else {
                return Err(IBV_WC_LOC_QP_OP_ERR);
            };
            let slot = ring.slot(state, tail);
            if slot.head.get() != u64::from(tail) {
                return Err(IBV_WC_LOC_QP_OP_ERR);
            }
            if length > ring.wqe_bytes {
                return Err(IBV_WC_LOC_LEN_ERR);
            }
            let message = slice::from_raw_parts(slot.wqe.cast(), length as usize);
            let first = &*slot.first.as_ptr();
            match length <= first.length && ring.scatterer.copy(first, message) {
                true => Ok(()),
                false => ring.deliver_piecewise(slot, message),
            }
        }
    }
}

/// # Safety
///
/// As for `ibv_post_recv`.
pub unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: The caller vouches for all three.
    unsafe {
        match Ring::of(qp).as_ref() {
            Some(ring) if !wr.is_null() && (*wr).next.is_null() && (*wr).num_sge == 1 => {
                Ring::post::<true>(qp, wr, bad_wr, ring)
            }
            Some(ring) => Ring::post::<false>(qp, wr, bad_wr, ring),
            None => (theirs().post_recv)(qp, wr, bad_wr),
        }
    }
}
