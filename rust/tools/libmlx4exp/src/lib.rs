// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The functions of `include/infiniband/mlx4exp.h`, which has their contract.
//!
//! An inline message is written over its own receive descriptor, and a bit in the completion says
//! so. rdma-core ignores that bit. So [`mlx4exp_post_recv`] keeps each scatter list, and
//! [`mlx4exp_poll_cq`] looks at the completions and copies such messages out before rdma-core
//! turns them into `ibv_wc`s.

mod completions;
pub mod loopback;
mod receives;
#[allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    nonstandard_style
)]
mod verbs {
    include!(concat!(env!("OUT_DIR"), "/verbs.rs"));
}

use completions::Completions;
use proto::exp::{abi::DeviceAttributes, sizing::Receives};
use receives::Ring;
use std::{
    ffi::{c_int, CStr},
    io, ptr, slice,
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
        entries: attr.cap.max_recv_sge,
        inline: *max_inl_recv,
    };
    // SAFETY: The context is open.
    let device = unsafe { device_name(context) };
    let sized = exp_node::size_receives(device, wanted, attr.srq.is_null())?;
    if ![IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD].contains(&attr.qp_type) {
        return Err(io::Error::from_raw_os_error(libc::EPROTOTYPE));
    }

    let mut extra = mlx4dv_qp_init_attr::default();
    if sized.inline != 0 {
        extra.comp_mask = MLX4DV_QP_INIT_ATTR_MASK_INL_RECV.into();
        extra.inl_recv_sz = sized.inline;
    }
    let asked = attr.cap;
    attr.cap.max_recv_sge = sized.entries;
    // SAFETY: The provider has vouched that the context is mlx4's.
    let qp = unsafe { mlx4dv_create_qp(context, attr, &mut extra) };
    if qp.is_null() {
        attr.cap = asked;
        return Err(io::Error::last_os_error());
    }
    // rdma-core reports the descriptor's size even if nothing will be received inline.
    *max_inl_recv = 0;
    if sized.inline != 0 {
        *max_inl_recv = extra.inl_recv_sz;
        // SAFETY: The QP is mlx4's, has a receive queue, and is forgotten when it is destroyed.
        unsafe { Ring::track(qp, attr.cap.max_recv_sge as usize) };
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
    unsafe {
        match Ring::find((*qp).context, (*qp).qp_num) {
            Some(ring) => ring.post(wr, bad_wr),
            None => shim_post_recv(qp, wr, bad_wr),
        }
    }
}

/// # Safety
///
/// As for `ibv_poll_cq`, on an mlx4 adapter.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_poll_cq(cq: *mut ibv_cq, most: c_int, wc: *mut ibv_wc) -> c_int {
    let Ok(most @ 1..) = usize::try_from(most) else {
        return 0;
    };
    // SAFETY: The queue is mlx4's, and `wc` has room for `most`.
    unsafe { Completions::lock(cq).poll(slice::from_raw_parts_mut(wc.cast(), most)) }
}

/// Runs `verb`, which stops `qp`, and discards its completions if that succeeded.
///
/// rdma-core does so itself, but not on a queue whose entries it has shown to a program.
///
/// # Safety
///
/// `qp` must be mlx4's, and valid until `verb` is called.
unsafe fn stop(qp: *mut ibv_qp, verb: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: The QP is valid, and its queues outlive it.
    let (number, mut queues) = unsafe { ((*qp).qp_num, vec![(*qp).send_cq, (*qp).recv_cq]) };
    // They are locked in one order, and before the QP's number can be given to another.
    queues.sort();
    queues.dedup();
    let present = queues.into_iter().filter(|queue| !queue.is_null());
    // SAFETY: Each is valid.
    let locked = present.map(|queue| unsafe { Completions::lock(queue) });
    let mut locked: Vec<_> = locked.collect();
    let status = verb();
    if status == 0 {
        locked.iter_mut().for_each(|queue| queue.discard(number));
    }
    status
}

/// # Safety
///
/// As for `ibv_modify_qp`, on an mlx4 adapter.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_modify_qp(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: The caller vouches for both.
    unsafe {
        if mask & IBV_QP_STATE as c_int == 0 || (*attr).qp_state != IBV_QPS_RESET {
            return ibv_modify_qp(qp, attr, mask);
        }
        let ring = Ring::find((*qp).context, (*qp).qp_num);
        stop(qp, || {
            let status = ibv_modify_qp(qp, attr, mask);
            ring.filter(|_| status == 0).inspect(|ring| ring.clear());
            status
        })
    }
}

/// # Safety
///
/// As for `ibv_destroy_qp`, on an mlx4 adapter.
#[no_mangle]
pub unsafe extern "C" fn mlx4exp_destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: The caller vouches for the QP.
    unsafe {
        let ring = Ring::find((*qp).context, (*qp).qp_num);
        stop(qp, || {
            let status = ibv_destroy_qp(qp);
            ring.filter(|_| status == 0).inspect(Ring::forget);
            status
        })
    }
}
