// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Taking entries from a CQ, and `ibv_poll_cq`.

use crate::{
    barrier,
    objects::{Context, Cq, Qp, Srq},
    probe::their_next_poll,
    receives::Ring,
    verbs::*,
};
use std::{
    ffi::c_int,
    ptr,
    sync::atomic::Ordering::{Relaxed, Release},
};

/// Set in the number of an XRC QP. Its receives belong to an SRQ, and not to a QP of the context.
const XRC: u32 = 1 << 23;
/// The adapter reads this much of the consumer index.
const INDEX_MASK: u32 = 0xff_ffff;

/// Where a completion's status has been put. It changes if the message cannot be delivered.
pub type Status = *mut ibv_wc_status;

/// What has completed. Each caller of `then` knows which, so the tests of it cost nothing.
#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Send,
    Receive(&'a Qp),
    SrqReceive(&'a Qp),
    XrcReceive,
    Error,
}

/// An entry that has been consumed. It lasts until the adapter is told so.
pub struct Polled<'a> {
    pub entry: &'a mlx4_cqe,
    pub kind: Kind<'a>,
    /// Null for a receive of XRC.
    pub qp: *mut ibv_qp,
    pub qp_num: u32,
    pub wr_id: u64,
    pub status: ibv_wc_status,
}

/// The next entry, if the adapter has written it.
///
/// # Safety
///
/// `state` must be that of `cq`, and the caller be polling it.
#[inline(always)]
unsafe fn peek(cq: *mut ibv_cq, state: &Cq) -> Option<&mlx4_cqe> {
    let turn = state.consumer_index.get();
    // SAFETY: The entry is in the buffer, and belongs to software if its owner bit is this lap's.
    unsafe {
        let last = (*cq).cqe as u32;
        // Of a 64-byte entry, the second half counts.
        let end = ((turn & last) + 1) * state.entry_size;
        let entry = state.entries.start.get().add(end as usize);
        let entry = entry.cast::<mlx4_cqe>().sub(1);
        let owner = u32::from((&raw const (*entry).owner_sr_opcode).read_volatile());
        // The owner bit is the byte's top one.
        if owner >> 7 != u32::from(turn & (last + 1) != 0) {
            return None;
        }
        barrier::from_device();
        Some(&*entry)
    }
}

/// Has the provider consume the next entry. It knows the errors and XRC.
///
/// # Safety
///
/// As for [`take`], and there must be an entry.
#[cold]
unsafe fn leave_to_provider(cq: *mut ibv_cq, state: &Cq) -> c_int {
    // The QP of an earlier call may have gone.
    state.current_qp.set(ptr::null_mut());
    // SAFETY: mlx4 gives every CQ an `ibv_cq_ex`, and the caller is polling it.
    unsafe { their_next_poll()(cq.cast()) }
}

/// Consumes the next entry, passes it to `then`, and delivers its message.
///
/// Returns 0, `ENOENT` if there is none, or the provider's negative error for one of no known QP.
///
/// # Safety
///
/// `state` must be that of `cq`, and the caller hold its lock or be in a batch.
#[inline(always)]
pub unsafe fn take(cq: *mut ibv_cq, state: &Cq, mut then: impl FnMut(&Polled) -> Status) -> c_int {
    // SAFETY: A QP outlives the polling of its entries, and only the poller moves a tail.
    unsafe {
        let Some(entry) = peek(cq, state) else {
            return libc::ENOENT;
        };
        let qp_num = entry.qp_num();
        let qp = Context::of((*cq).context).find_qp(qp_num);
        let done = |kind, qp, wr_id, status| Polled {
            entry,
            kind,
            qp,
            qp_num,
            wr_id,
            status,
        };
        if qp.is_null() || entry.is_error() || qp_num & XRC != 0 {
            let error = leave_to_provider(cq, state);
            if error == 0 {
                let (result, qp) = (cq.cast::<ibv_cq_ex>(), state.current_qp.get());
                let kind = match (entry.is_error(), entry.is_send()) {
                    (true, _) => Kind::Error,
                    (false, true) => Kind::Send,
                    (false, false) => Kind::XrcReceive,
                };
                then(&done(kind, qp, (*result).wr_id, (*result).status));
            }
            return error;
        }

        let (own, index) = (Qp::of(qp), u16::from_be(entry.wqe_index));
        let next = state.consumer_index.get().wrapping_add(1);
        state.consumer_index.set(next);
        if entry.is_send() {
            // The entry also completes the unsignaled requests before its own.
            let tail = own.sq.tail.load(Relaxed);
            let tail = tail.wrapping_add(index.wrapping_sub(tail as u16).into());
            then(&done(Kind::Send, qp, *own.sq.wr_id(tail), IBV_WC_SUCCESS));
            own.sq.tail.store(tail.wrapping_add(1), Release);
        } else if own.has_srq() {
            let wr_id = Srq::of((*qp).srq).complete(index);
            then(&done(Kind::SrqReceive(own), qp, wr_id, IBV_WC_SUCCESS));
        } else {
            let tail = own.rq.tail.load(Relaxed);
            let is_inline = entry.is_inline();
            let status = then(&done(
                Kind::Receive(own),
                qp,
                *own.rq.wr_id(tail),
                IBV_WC_SUCCESS,
            ));
            // The copy comes last, so that little has to be kept across it.
            if is_inline {
                if let Err(failure) = Ring::deliver(qp, own, tail, entry.length()) {
                    *status = failure;
                }
            }
            // Only now may the WQE be posted again.
            own.rq.tail.store(tail.wrapping_add(1), Release);
        }
        0
    }
}

impl Polled<'_> {
    /// The state of a successful receive's QP.
    #[inline(always)]
    pub fn receiver(&self) -> Option<&Qp> {
        match self.kind {
            Kind::Receive(qp) | Kind::SrqReceive(qp) => Some(qp),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn describe(&self, wc: &mut ibv_wc) {
        let entry = self.entry;
        match self.kind {
            Kind::Error => (wc.vendor_err, wc.wc_flags) = (entry.vendor_error(), 0),
            Kind::Send => entry.describe_send(wc),
            _ => entry.describe_receive(wc),
        }
        (wc.wr_id, wc.status, wc.qp_num) = (self.wr_id, self.status, self.qp_num);
        if let Some(qp) = self.receiver() {
            if u32::from(qp.link_layer.get()) == IBV_LINK_LAYER_ETHERNET {
                // A VLAN's priority has a bit less than an SL.
                wc.sl >>= 1;
            }
            if qp.checks_checksums() && entry.has_good_checksums() {
                wc.wc_flags |= IBV_WC_IP_CSUM_OK;
            }
        }
    }
}

/// Passes up to `most` completions to `each`, and returns what `ibv_poll_cq` would.
///
/// # Safety
///
/// `cq` must be valid, and its context's verbs be this library's.
#[inline(always)]
pub unsafe fn poll(
    cq: *mut ibv_cq,
    most: c_int,
    mut each: impl FnMut(&Cq, &Polled) -> Status,
) -> c_int {
    // SAFETY: The CQ is valid, and the lock is held throughout.
    unsafe {
        let state = Cq::of(cq);
        state.lock.lock();
        let mut filled = 0;
        while filled < most {
            match take(
                cq,
                state,
                #[inline(always)]
                |polled| each(state, polled),
            ) {
                0 => filled += 1,
                libc::ENOENT => break,
                // Those before it must not be lost.
                error => {
                    filled = if filled == 0 { error } else { filled };
                    break;
                }
            }
        }
        if filled != 0 {
            // The adapter may write over the entries as soon as it is told.
            barrier::from_device();
            let index = state.consumer_index.get() & INDEX_MASK;
            state.doorbell.write_volatile(index.to_be());
        }
        state.lock.unlock();
        filled
    }
}

/// # Safety
///
/// As for `ibv_poll_cq`.
pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, most: c_int, mut wc: *mut ibv_wc) -> c_int {
    // SAFETY: The CQ is valid, and `wc` has room for `most`.
    unsafe {
        poll(
            cq,
            most,
            #[inline(always)]
            |_, polled| {
                let place = wc;
                polled.describe(&mut *place);
                wc = wc.add(1);
                &raw mut (*place).status
            },
        )
    }
}
