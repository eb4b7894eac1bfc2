// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A port's attributes and GIDs.

use crate::{
    errno::{self, checked, require},
    verbs::*,
};
use std::ffi::{c_int, c_uint};

/// # Safety
///
/// `context` must be open, and `attr` be valid.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_exp_port_attr,
) -> c_int {
    // SAFETY: The caller vouches for both, and the ordinary struct is the first member of `attr`.
    unsafe {
        let is_known = match (*attr).comp_mask {
            0 => true,
            IBV_EXP_QUERY_PORT_ATTR_MASK1 => (*attr).mask1 & !IBV_EXP_QUERY_PORT_MASK == 0,
            _ => false,
        };
        match is_known {
            true => errno::status(|| checked(shim_query_port(context, port, attr.cast()))),
            false => -errno::status(|| require(false)),
        }
    }
}

/// # Safety
///
/// `context` must be open, and `attr` be valid.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_query_gid_attr(
    context: *mut ibv_context,
    port: u8,
    index: c_uint,
    attr: *mut ibv_exp_gid_attr,
) -> c_int {
    // SAFETY: The caller vouches for both.
    errno::status(|| unsafe {
        let (wanted, mut entry) = ((*attr).comp_mask, ibv_gid_entry::default());
        require(wanted < IBV_EXP_QUERY_GID_ATTR_RESERVED)?;
        match shim_query_gid(context, port.into(), index, &mut entry) {
            libc::ENODATA => entry = ibv_gid_entry::default(),
            status => checked(status)?,
        }
        if wanted & IBV_EXP_QUERY_GID_ATTR_TYPE != 0 {
            (*attr).type_ = match entry.gid_type {
                IBV_GID_TYPE_ROCE_V2 => IBV_EXP_ROCE_V2_GID_TYPE,
                _ => IBV_EXP_IB_ROCE_V1_GID_TYPE,
            };
        }
        if wanted & IBV_EXP_QUERY_GID_ATTR_GID != 0 {
            (*attr).gid = entry.gid;
        }
        Ok(())
    })
}
