// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Creating, resetting and destroying QPs.

use crate::{
    atomics, batches,
    errno::{created, require},
    objects::Cq,
    provider::theirs,
    receives::Ring,
    verbs::*,
};
use proto::exp::sizing::Receives;
use std::{ffi::c_int, io::Result, sync::atomic::Ordering::Relaxed};

/// Creates a QP whose receive queue is as `sized`, and returns it with its inline size.
///
/// `attr.cap` becomes what was granted, and is unchanged after a failure.
///
/// # Safety
///
/// As for `ibv_create_qp_ex` on mlx4. If the QP is to have inline receive or masked atomics, the
/// context's verbs must be this library's.
pub unsafe fn create(
    context: *mut ibv_context,
    attr: &mut ibv_qp_init_attr_ex,
    sized: Receives,
    has_masked_atomics: bool,
) -> Result<(*mut ibv_qp, u32)> {
    // SAFETY: The caller vouches for the arguments, and so a CQ of the context is mlx4's.
    unsafe {
        let watch = |cq: *mut ibv_cq| {
            require(!cq.is_null() && (*cq).context == context).map(|()| batches::watch(cq))
        };
        let (mut wanted, mut extra) = (*attr, mlx4dv_qp_init_attr::default());
        wanted.cap.max_recv_sge = sized.sges;
        if sized.inline != 0 {
            watch(attr.recv_cq)?;
            extra.comp_mask = MLX4DV_QP_INIT_ATTR_MASK_INL_RECV.into();
            extra.inl_recv_sz = sized.inline;
        }
        if has_masked_atomics {
            watch(attr.send_cq)?;
            wanted.cap.max_send_sge = wanted.cap.max_send_sge.max(atomics::SGES);
        }
        let qp = created(mlx4dv_create_qp(context, &mut wanted, &mut extra))?;
        attr.cap = wanted.cap;
        if has_masked_atomics {
            atomics::allow(qp);
        }
        // rdma-core reports the WQE's size even if nothing will be received inline.
        if sized.inline == 0 {
            return Ok((qp, 0));
        }
        Ring::attach(qp);
        Ok((qp, extra.inl_recv_sz))
    }
}

/// # Safety
///
/// `qp` must be valid.
pub unsafe fn cqs_of(qp: *mut ibv_qp) -> impl Iterator<Item = *mut ibv_cq> {
    // SAFETY: It is.
    let both = unsafe { [(*qp).send_cq, (*qp).recv_cq] };
    both.into_iter().filter(|cq| !cq.is_null())
}

/// Has the provider remove the entries of `qp` when it stops, even from a watched CQ that mlx4dv
/// has shown. One that was left would pass for the completion of a later receive.
///
/// # Safety
///
/// `qp` must be valid, and its context's verbs be this library's.
unsafe fn allow_cleaning(qp: *mut ibv_qp) {
    // SAFETY: Its CQs are valid too.
    for state in unsafe { cqs_of(qp).map(|cq| Cq::of(cq)) } {
        if state.has(Cq::WATCHED) {
            state.flags.fetch_and(!Cq::DV_OWNED, Relaxed);
        }
    }
}

/// # Safety
///
/// `attr` must be valid.
pub unsafe fn is_reset(attr: *const ibv_qp_attr, mask: c_int) -> bool {
    // SAFETY: It is.
    mask & IBV_QP_STATE as c_int != 0 && unsafe { (*attr).qp_state } == IBV_QPS_RESET
}

/// # Safety
///
/// As for `ibv_modify_qp`.
pub unsafe extern "C" fn modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
    // SAFETY: The caller vouches for both. After a reset no entry is left that leads to the ring.
    unsafe {
        let resets = is_reset(attr, mask);
        if resets {
            allow_cleaning(qp);
        }
        let status = (theirs().modify_qp)(qp, attr, mask);
        if let Some(ring) = Ring::of(qp).as_ref().filter(|_| resets && status == 0) {
            ring.clear();
        }
        status
    }
}

/// # Safety
///
/// As for `ibv_destroy_qp`.
pub unsafe extern "C" fn destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: The caller vouches for the QP. The provider takes it out of its table under the locks
    // of its CQs, so no poller has the ring afterwards.
    unsafe {
        let ring = Ring::of(qp);
        allow_cleaning(qp);
        let status = (theirs().destroy_qp)(qp);
        if status == 0 && !ring.is_null() {
            drop(Box::from_raw(ring));
        }
        status
    }
}
