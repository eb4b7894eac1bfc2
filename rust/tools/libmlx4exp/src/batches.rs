// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The CQs on which the library's QPs complete, and polling them with `ibv_start_poll`.

use crate::{objects::Cq, polling::take, verbs::*};
use std::{ffi::c_int, sync::atomic::Ordering::Relaxed};

/// Marks `cq` as watched, and gives an extended one the library's calls.
///
/// They keep no state of their own, so a batch that is under way goes on with them.
///
/// # Safety
///
/// `cq` must be valid, and its context's verbs be this library's.
pub unsafe fn watch(cq: *mut ibv_cq) {
    // SAFETY: The CQ is valid, and other threads only read these words.
    unsafe {
        if Cq::of(cq).flags.fetch_or(Cq::WATCHED, Relaxed) & Cq::EXTENDED != 0 {
            let cq = cq.cast::<ibv_cq_ex>();
            (&raw mut (*cq).read_opcode).write_volatile(Some(read_opcode));
            (&raw mut (*cq).read_completion_ts).write_volatile(Some(read_completion_ts));
            (&raw mut (*cq).next_poll).write_volatile(Some(next_poll));
            (&raw mut (*cq).start_poll).write_volatile(Some(start_poll));
        }
    }
}

/// # Safety
///
/// `state` must be that of `cq`, and the caller be in a batch.
#[inline(always)]
unsafe fn step(cq: *mut ibv_cq_ex, state: &Cq) -> c_int {
    // SAFETY: The batch keeps other threads out.
    unsafe {
        take(
            cq.cast(),
            state,
            #[inline(always)]
            |polled| {
                ((*cq).wr_id, (*cq).status) = (polled.wr_id, polled.status);
                state.current_qp.set(polled.qp);
                state.current_entry.set(polled.entry);
                let has_checksum = polled.receiver().is_some_and(|qp| qp.checks_checksums());
                if has_checksum != state.has(Cq::HAS_CHECKSUM) {
                    state.flags.fetch_xor(Cq::HAS_CHECKSUM, Relaxed);
                }
                &raw mut (*cq).status
            },
        )
    }
}

unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, attr: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: The caller is `ibv_start_poll`. The provider's `ibv_end_poll` releases the lock.
    unsafe {
        if (*attr).comp_mask != 0 {
            return libc::EINVAL;
        }
        let state = Cq::of(cq.cast());
        let locks = !state.has(Cq::SINGLE_THREADED);
        if locks {
            state.lock.lock();
        }
        let status = step(cq, state);
        if status != 0 && locks {
            state.lock.unlock();
        }
        status
    }
}

unsafe extern "C" fn next_poll(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: The caller is `ibv_next_poll`, and so in a batch.
    unsafe { step(cq, Cq::of(cq.cast())) }
}

/// The provider's takes a masked atomic for a send.
unsafe extern "C" fn read_opcode(cq: *mut ibv_cq_ex) -> ibv_wc_opcode {
    // SAFETY: The caller is in a batch, which has a current entry.
    unsafe { (*Cq::of(cq.cast()).current_entry.get()).opcode() }
}

/// The provider's lacks the late carry.
unsafe extern "C" fn read_completion_ts(cq: *mut ibv_cq_ex) -> u64 {
    // SAFETY: The caller is in a batch, which has a current entry.
    unsafe { (*Cq::of(cq.cast()).current_entry.get()).timestamp() }
}
