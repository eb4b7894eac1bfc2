// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The functions of `mlx4exp.h`.

use crate::{
    batches,
    context::{adopt, device_name},
    errno::{self, error, require},
    queue_pairs,
    verbs::*,
};
use proto::exp::{abi::DeviceAttributes, sizing::Receives};
use std::ffi::c_int;

/// # Safety
///
/// Each pointer must be valid or null.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_query_device(
    context: *mut ibv_context,
    attr: *mut DeviceAttributes,
) -> c_int {
    // SAFETY: The context is open, and `attr` is valid for writes.
    errno::status(|| unsafe {
        require(!context.is_null() && !attr.is_null())?;
        attr.write(exp_node::query(device_name(context))?);
        // The sooner, the more MRs are seen whole. Creating a QP reports a failure.
        let _ = adopt(context);
        Ok(())
    })
}

/// # Safety
///
/// As for `ibv_create_qp_ex`, but each pointer may be null.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_create_qp(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
    max_inl_recv: *mut u32,
) -> *mut ibv_qp {
    // SAFETY: The caller vouches for all three, and the module that the context is mlx4's.
    errno::object(|| unsafe {
        require(!context.is_null() && !attr.is_null() && !max_inl_recv.is_null())?;
        let attr = &mut *attr;
        let wanted = Receives {
            sges: attr.cap.max_recv_sge,
            inline: *max_inl_recv,
        };
        let sized = exp_node::size_receives(device_name(context), wanted, attr.srq.is_null())?;
        if ![IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD].contains(&attr.qp_type) {
            return error(libc::EPROTOTYPE);
        }
        if sized.inline != 0 {
            adopt(context)?;
        }
        let qp;
        (qp, *max_inl_recv) = queue_pairs::create(context, attr, sized, false)?;
        Ok(qp)
    })
}

/// # Safety
///
/// As for `ibv_post_recv`.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: The caller vouches for all three, and every provider has this verb.
    unsafe { (*(*qp).context).ops.post_recv.unwrap_unchecked()(qp, wr, bad_wr) }
}

/// # Safety
///
/// As for `ibv_poll_cq`.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_poll_cq(cq: *mut ibv_cq, most: c_int, wc: *mut ibv_wc) -> c_int {
    // SAFETY: The caller vouches for the arguments, and every provider has this verb.
    unsafe { (*(*cq).context).ops.poll_cq.unwrap_unchecked()(cq, most, wc) }
}

/// Has stopping `qp` discard its completions, even from a CQ that mlx4dv has shown.
///
/// # Safety
///
/// `qp` must be valid.
unsafe fn watch_cqs(qp: *mut ibv_qp) {
    // SAFETY: The QP is valid, and so are its CQs.
    unsafe {
        if adopt((*qp).context).is_ok() {
            queue_pairs::cqs_of(qp).for_each(|cq| batches::watch(cq));
        }
    }
}

/// # Safety
///
/// As for `ibv_modify_qp`.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_modify_qp(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: The caller vouches for both.
    unsafe {
        if queue_pairs::is_reset(attr, mask) {
            watch_cqs(qp);
        }
        ibv_modify_qp(qp, attr, mask)
    }
}

/// # Safety
///
/// As for `ibv_destroy_qp`.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: The caller vouches for the QP.
    unsafe {
        watch_cqs(qp);
        ibv_destroy_qp(qp)
    }
}
