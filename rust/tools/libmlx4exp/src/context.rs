// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Taking over a context that the module serves.

use crate::{mrs, polling, probe, provider, queue_pairs, receives, table::Table, verbs::*};
use proto::exp::abi::DeviceAttributes;
use std::{ffi::CStr, io::Result};

static OURS: provider::Verbs = provider::Verbs {
    poll_cq: polling::poll_cq,
    post_recv: receives::post_recv,
    modify_qp: queue_pairs::modify_qp,
    destroy_qp: queue_pairs::destroy_qp,
    reg_mr: mrs::reg_mr,
    rereg_mr: mrs::rereg_mr,
    dereg_mr: mrs::dereg_mr,
};

/// By the addresses of the contexts that were taken over.
static ATTRIBUTES: Table<usize, DeviceAttributes> = Table::new();

/// # Safety
///
/// `context` must be open during `'a`.
pub unsafe fn device_name<'a>(context: *mut ibv_context) -> &'a [u8] {
    // SAFETY: An open context keeps its device, whose name ends with a zero.
    unsafe { CStr::from_ptr((*(*context).device).name.as_ptr()) }.to_bytes()
}

/// Whether the context's verbs are this library's.
///
/// # Safety
///
/// `context` must be open.
#[inline(always)]
pub unsafe fn is_ours(context: *mut ibv_context) -> bool {
    // SAFETY: It is.
    let poll_cq = unsafe { (*context).ops.poll_cq };
    poll_cq.map_or(0, |it| it as usize) == OURS.poll_cq as usize
}

/// Makes the context's verbs this library's, and returns its device's attributes.
///
/// # Safety
///
/// `context` must be open.
pub unsafe fn adopt(context: *mut ibv_context) -> Result<DeviceAttributes> {
    // SAFETY: The module vouches that the context is mlx4's, and ours do what its verbs do.
    unsafe {
        if is_ours(context) {
            return Ok(ATTRIBUTES.read()[&(context as usize)]);
        }
        let attributes = exp_node::query(device_name(context))?;
        probe::run(context)?;
        provider::replace(context, &OURS, || {
            // A closed context may have had this address.
            mrs::forget(context);
            ATTRIBUTES.write().insert(context as usize, attributes);
        })?;
        Ok(attributes)
    }
}
