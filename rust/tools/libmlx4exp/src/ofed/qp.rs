// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Creating and modifying QPs.

use super::rules::{as_in_ofed, optional, same_places, served};
use crate::{
    atomics,
    context::device_name,
    errno::{self, checked, created, error, require},
    queue_pairs,
    verbs::*,
};
use proto::exp::{
    abi::{DeviceAttributes, CAP_EXT_ATOMICS},
    sizing::Receives,
};
use std::{ffi::c_int, io::Result, mem::offset_of, ptr};

same_places!(ibv_exp_qp_init_attr, ibv_qp_init_attr: srq, cap, qp_type, sq_sig_all);
same_places!(ibv_exp_qp_attr, ibv_qp_attr: qp_access_flags, alt_ah_attr, pkey_index, alt_timeout);

const WITH_RECEIVE_QUEUE: [ibv_qp_type; 4] =
    [IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_RAW_PACKET];
const XRC: [ibv_qp_type; 2] = [IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV];

/// Refuses what cannot be done, and returns whether masked atomics are wanted.
///
/// # Safety
///
/// `attr` must be valid.
unsafe fn check(attr: *const ibv_exp_qp_init_attr, device: &DeviceAttributes) -> Result<bool> {
    // SAFETY: It is.
    unsafe {
        let (mask, kind) = ((*attr).comp_mask, (*attr).qp_type);
        let number = |bit, field: *const u32| optional(mask, bit, field).unwrap_or(0);
        let flags = &raw const (*attr).exp_create_flags;
        let klms = &raw const (*attr).max_inl_send_klms;
        let operand = &raw const (*attr).max_atomic_arg;
        require(mask < IBV_EXP_QP_INIT_ATTR_RESERVED)?;
        require(WITH_RECEIVE_QUEUE.contains(&kind) || XRC.contains(&kind))?;
        require(number(IBV_EXP_QP_INIT_ATTR_CREATE_FLAGS, flags) == 0)?;
        require(number(IBV_EXP_QP_INIT_ATTR_MAX_INL_KLMS, klms) == 0)?;
        if number(IBV_EXP_QP_INIT_ATTR_QPG, &raw const (*attr).qpg.qpg_type) != IBV_EXP_QPG_NONE {
            return error(libc::ENOSYS);
        }
        let operand = number(IBV_EXP_QP_INIT_ATTR_ATOMICS_ARG, operand);
        let is_capable = device.device_cap_flags2 & CAP_EXT_ATOMICS != 0;
        require(operand == 0 || operand == atomics::OPERAND_BYTES && is_capable)?;
        // Programs set it for every type. Posting refuses an atomic on the others.
        Ok(operand != 0 && kind == IBV_QPT_RC)
    }
}

/// # Safety
///
/// `attr` must be valid.
unsafe fn ordinary(attr: *const ibv_exp_qp_init_attr) -> Result<ibv_qp_init_attr_ex> {
    let mut ordinary = ibv_qp_init_attr_ex::default();
    // SAFETY: Both start as an `ibv_qp_init_attr` does.
    unsafe {
        let (mask, shared) = (
            (*attr).comp_mask,
            offset_of!(ibv_exp_qp_init_attr, comp_mask),
        );
        ptr::copy_nonoverlapping(attr.cast::<u8>(), (&raw mut ordinary).cast(), shared);
        if ordinary.qp_type == IBV_QPT_XRC_RECV {
            let xrcd = optional(mask, IBV_EXP_QP_INIT_ATTR_XRCD, &raw const (*attr).xrcd);
            (ordinary.comp_mask, ordinary.xrcd) =
                (IBV_QP_INIT_ATTR_XRCD, xrcd.unwrap_or(ptr::null_mut()));
        } else {
            let pd = optional(mask, IBV_EXP_QP_INIT_ATTR_PD, &raw const (*attr).pd);
            (ordinary.comp_mask, ordinary.pd) =
                (IBV_QP_INIT_ATTR_PD, pd.unwrap_or(ptr::null_mut()));
        }
    }
    require(!ordinary.pd.is_null() || !ordinary.xrcd.is_null())?;
    Ok(ordinary)
}

/// # Safety
///
/// As for `ibv_create_qp_ex`.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_create_qp(
    context: *mut ibv_context,
    attr: *mut ibv_exp_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: The caller vouches for both, and `served` that the verbs are this library's.
    errno::object(|| unsafe {
        let (mask, mut wanted) = ((*attr).comp_mask, ordinary(attr)?);
        if mask == IBV_EXP_QP_INIT_ATTR_PD && WITH_RECEIVE_QUEUE.contains(&wanted.qp_type) {
            let qp = created(ibv_create_qp(wanted.pd, (&raw mut wanted).cast()))?;
            (*attr).cap = wanted.cap;
            return Ok(qp);
        }
        let has_masked_atomics = check(attr, &served(context)?)?;
        let inline = &raw mut (*attr).max_inl_recv;
        let asked = optional(mask, IBV_EXP_QP_INIT_ATTR_INL_RECV, inline);
        let receives = Receives {
            sges: wanted.cap.max_recv_sge,
            inline: asked.unwrap_or(0),
        };
        let has_queue = wanted.srq.is_null() && WITH_RECEIVE_QUEUE.contains(&wanted.qp_type);
        let sized = exp_node::size_receives(device_name(context), receives, has_queue);
        let sized = sized.map_err(as_in_ofed)?;
        let (qp, granted) = queue_pairs::create(context, &mut wanted, sized, has_masked_atomics)?;
        (*attr).cap = wanted.cap;
        if asked.is_some() {
            *inline = granted;
        }
        Ok(qp)
    })
}

/// # Safety
///
/// As for `ibv_modify_qp`.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_modify_qp(
    qp: *mut ibv_qp,
    attr: *mut ibv_exp_qp_attr,
    mask: u64,
) -> c_int {
    let mut ordinary = ibv_qp_attr::default();
    // SAFETY: The caller vouches for both, and the structs start alike.
    errno::status(|| unsafe {
        require((*attr).comp_mask == 0 && mask < IBV_EXP_QP_DEST_QPN << 1)?;
        let shared = offset_of!(ibv_qp_attr, rate_limit);
        ptr::copy_nonoverlapping(attr.cast::<u8>(), (&raw mut ordinary).cast(), shared);
        checked(ibv_modify_qp(qp, &mut ordinary, mask as c_int))
    })
}
