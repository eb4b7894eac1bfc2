// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The functions of `include/infiniband/mlx4exp.h`, which has their contract.
//!
//! An inline message is written over its own receive descriptor, and a bit in the completion says
//! so. rdma-core ignores that bit. So the library takes over a context's verbs: posting a receive
//! keeps its scatter list, and polling looks at each entry and copies such a message out.

mod completions;
pub mod loopback;
mod mrs;
mod polling;
mod provider;
mod queue_pairs;
mod queues;
mod receives;
mod table;
mod uverbs;
#[allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    nonstandard_style
)]
mod verbs {
    include!(concat!(env!("OUT_DIR"), "/verbs.rs"));
}

use proto::exp::{abi::DeviceAttributes, sizing::Receives};
use receives::Ring;
use std::{
    ffi::{c_int, CStr},
    io, ptr,
    sync::Arc,
};
use verbs::*;

fn errno(error: &io::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::EIO)
}

/// # Safety
///
/// `context` must be open during `'a`.
unsafe fn device_name<'a>(context: *mut ibv_context) -> &'a [u8] {
    // SAFETY: An open context keeps its device, whose name ends with a zero.
    unsafe { CStr::from_ptr((*(*context).device).name.as_ptr()) }.to_bytes()
}

/// # Safety
///
/// `context` must be open and mlx4's.
unsafe fn take_over(context: *mut ibv_context) -> io::Result<()> {
    static OURS: provider::Verbs = provider::Verbs {
        poll_cq: polling::poll_cq,
        post_recv: queue_pairs::post_recv,
        modify_qp: queue_pairs::modify_qp,
        destroy_qp: queue_pairs::destroy_qp,
        attach_mcast: queue_pairs::attach_mcast,
        detach_mcast: queue_pairs::detach_mcast,
        resize_cq: polling::resize_cq,
        destroy_cq: polling::destroy_cq,
        reg_mr: mrs::reg_mr,
        rereg_mr: mrs::rereg_mr,
        dereg_mr: mrs::dereg_mr,
    };
    let start_afresh = || {
        mrs::forget(context);
        queue_pairs::forget(context);
    };
    // SAFETY: The caller vouches for the context, and each of ours ends in the provider's.
    unsafe { provider::replace(context, &OURS, start_afresh) }
}

/// # Safety
///
/// Each pointer must be valid or null.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_query_device(
    context: *mut ibv_context,
    attr: *mut DeviceAttributes,
) -> c_int {
    if context.is_null() || attr.is_null() {
        return libc::EINVAL;
    }
    // SAFETY: The context is open.
    match exp_node::query(unsafe { device_name(context) }) {
        Ok(attributes) => {
            // SAFETY: It is valid for writes.
            unsafe { attr.write(attributes) };
            // The sooner, the more MRs are seen whole. Creating a QP reports a failure.
            // SAFETY: The provider has vouched that the context is mlx4's.
            let _ = unsafe { take_over(context) };
            0
        }
        Err(error) => errno(&error),
    }
}

/// # Safety
///
/// `context` must be open, and `attr` be as `ibv_create_qp_ex` needs it.
unsafe fn create_qp(
    context: *mut ibv_context,
    attr: &mut ibv_qp_init_attr_ex,
    max_inl_recv: &mut u32,
) -> io::Result<*mut ibv_qp> {
    let wanted = Receives {
        sges: attr.cap.max_recv_sge,
        inline: *max_inl_recv,
    };
    // SAFETY: The context is open.
    let device = unsafe { device_name(context) };
    let sized = exp_node::size_receives(device, wanted, attr.srq.is_null())?;
    if ![IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD].contains(&attr.qp_type) {
        return Err(io::Error::from_raw_os_error(libc::EPROTOTYPE));
    }

    let mut extra = mlx4dv_qp_init_attr::default();
    let mut queue = None;
    if sized.inline != 0 {
        // SAFETY: The provider has vouched that the context is mlx4's, and so is a CQ of it.
        queue = unsafe {
            if attr.recv_cq.is_null() || (*attr.recv_cq).context != context {
                return Err(io::Error::from_raw_os_error(libc::EINVAL));
            }
            take_over(context)?;
            Some(polling::watch(attr.recv_cq))
        };
        extra.comp_mask = MLX4DV_QP_INIT_ATTR_MASK_INL_RECV.into();
        extra.inl_recv_sz = sized.inline;
    }
    let asked = attr.cap;
    attr.cap.max_recv_sge = sized.sges;
    // SAFETY: The provider has vouched that the context is mlx4's.
    let qp = unsafe { mlx4dv_create_qp(context, attr, &mut extra) };
    if qp.is_null() {
        attr.cap = asked;
        return Err(io::Error::last_os_error());
    }
    // rdma-core reports the descriptor's size even if nothing will be received inline.
    *max_inl_recv = 0;
    if let Some(queue) = queue {
        *max_inl_recv = extra.inl_recv_sz;
        // SAFETY: The QP is mlx4's and new, and has a receive queue.
        let (number, ring) =
            unsafe { ((*qp).qp_num, Ring::new(qp, attr.cap.max_recv_sge as usize)) };
        queue.rings.write().insert(number, Arc::new(ring));
    }
    Ok(qp)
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
    // SAFETY: The caller vouches for all three, and `errno` is this thread's.
    unsafe {
        let created = match (attr.as_mut(), max_inl_recv.as_mut()) {
            (Some(attr), Some(inline)) if !context.is_null() => create_qp(context, attr, inline),
            _ => Err(io::Error::from_raw_os_error(libc::EINVAL)),
        };
        created.unwrap_or_else(|error| {
            *libc::__errno_location() = errno(&error);
            ptr::null_mut()
        })
    }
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
    // SAFETY: The caller vouches for all three.
    unsafe { shim_post_recv(qp, wr, bad_wr) }
}

/// # Safety
///
/// As for `ibv_poll_cq`.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_poll_cq(cq: *mut ibv_cq, most: c_int, wc: *mut ibv_wc) -> c_int {
    // SAFETY: The caller vouches for the arguments.
    unsafe { shim_poll_cq(cq, most, wc) }
}

/// Has stopping `qp` discard its completions, even from a queue that rdma-core no longer cleans
/// because the program has looked at its entries.
///
/// # Safety
///
/// `qp` must be valid.
unsafe fn watch_queues(qp: *mut ibv_qp) {
    // SAFETY: The QP is valid, and the provider vouches that its context is mlx4's.
    unsafe {
        let context = (*qp).context;
        if exp_node::query(device_name(context)).is_ok() && take_over(context).is_ok() {
            for cq in [(*qp).send_cq, (*qp).recv_cq] {
                if !cq.is_null() {
                    polling::watch(cq);
                }
            }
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
            watch_queues(qp);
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
        watch_queues(qp);
        ibv_destroy_qp(qp)
    }
}
