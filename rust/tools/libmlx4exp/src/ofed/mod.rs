// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The functions of `verbs_exp.h`, in a file for each of its parts.

mod absent;
mod cq;
mod device;
mod mr;
mod port;
mod qp;
mod rules;
mod send;

use crate::{errno, verbs::*};
use std::ffi::c_void;

/// # Safety
///
/// `context` must be open.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_get_provider_func(
    context: *mut ibv_context,
    name: ibv_exp_func_name,
) -> *mut c_void {
    // SAFETY: It is.
    errno::object(|| unsafe {
        // The program keeps the address, so it must be the library's from the start.
        rules::served(context)?;
        let ops = &(*context).ops;
        let verb = match name {
            IBV_EXP_POST_SEND_FUNC => Some(send::ibv_exp_post_send as *mut c_void),
            IBV_EXP_POLL_CQ_FUNC => Some(cq::ibv_exp_poll_cq as *mut c_void),
            IBV_POST_SEND_FUNC => ops.post_send.map(|it| it as *mut c_void),
            IBV_POLL_CQ_FUNC => ops.poll_cq.map(|it| it as *mut c_void),
            IBV_POST_RECV_FUNC => ops.post_recv.map(|it| it as *mut c_void),
            _ => None,
        };
        verb.map_or(errno::error(libc::ENOSYS), Ok)
    })
}
