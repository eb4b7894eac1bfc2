// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Posting sends. The provider posts all but the masked atomics, and so may use BlueFlame.

use super::rules::same_places;
use crate::{
    atomics::{self, Operation, Request},
    context::is_ours,
    verbs::*,
};
use std::{ffi::c_int, mem::MaybeUninit, ptr};

same_places!(ibv_exp_send_wr, ibv_send_wr:
    next, exp_opcode = opcode, reserved = send_flags, ex = __bindgen_anon_1, wr,
    __bindgen_anon_1 = qp_type, bind_mw = __bindgen_anon_2);

const ORDINARY_FLAGS: u64 =
    IBV_EXP_SEND_FENCE | IBV_EXP_SEND_SIGNALED | IBV_EXP_SEND_SOLICITED | IBV_EXP_SEND_INLINE;

/// # Safety
///
/// As for `ibv_post_send`.
#[inline(always)]
unsafe fn post_send(qp: *mut ibv_qp, wr: *mut ibv_send_wr, bad_wr: *mut *mut ibv_send_wr) -> c_int {
    // SAFETY: The caller vouches for all three, and every provider has this verb.
    unsafe { (*(*qp).context).ops.post_send.unwrap_unchecked()(qp, wr, bad_wr) }
}

/// # Safety
///
/// Both pointers must be valid, and the opcode be that of a masked atomic.
unsafe fn post_masked_atomic(qp: *mut ibv_qp, wr: *const ibv_exp_send_wr) -> c_int {
    const FLAGS: u64 = ORDINARY_FLAGS & !IBV_EXP_SEND_INLINE | IBV_EXP_SEND_EXT_ATOMIC_INLINE;
    // SAFETY: The opcode says which members of the unions are set.
    unsafe {
        let atomic = &raw const (*wr).ext_op.masked_atomics;
        let is_valid = is_ours((*qp).context)
            && atomics::are_allowed(qp)
            && (*wr).exp_send_flags & !FLAGS == 0
            && (*atomic).log_arg_sz == atomics::OPERAND_BYTES.ilog2()
            && (*wr).num_sge == 1
            && (*(*wr).sg_list).length == atomics::OPERAND_BYTES;
        if !is_valid {
            return libc::EINVAL;
        }
        let operands = &raw const (*atomic).wr_data.inline_data.op;
        let request = Request {
            wr_id: (*wr).wr_id,
            flags: (*wr).exp_send_flags as u32,
            remote_addr: (*atomic).remote_addr,
            rkey: (*atomic).rkey,
            operation: match (*wr).exp_opcode {
                IBV_EXP_WR_EXT_MASKED_ATOMIC_CMP_AND_SWP => {
                    Operation::CompareSwap((*operands).cmp_swap)
                }
                _ => Operation::FetchAdd((*operands).fetch_add),
            },
            result: *(*wr).sg_list,
        };
        atomics::post(qp, &request)
    }
}

/// Posts an ordinary request without the rest of its chain.
///
/// # Safety
///
/// Both pointers must be valid.
#[inline(never)]
unsafe fn post_alone(qp: *mut ibv_qp, wr: *const ibv_exp_send_wr) -> c_int {
    // SAFETY: The request starts as an ordinary one does.
    unsafe {
        let flags = (*wr).exp_send_flags & !IBV_EXP_SEND_EXT_ATOMIC_INLINE;
        // The provider would ignore the flag on other types.
        let checksum = match [IBV_QPT_UD, IBV_QPT_RAW_PACKET].contains(&(*qp).qp_type) {
            true => flags & IBV_EXP_SEND_IP_CSUM,
            false => 0,
        };
        if flags & !(ORDINARY_FLAGS | checksum) != 0 {
            return libc::EINVAL;
        }
        let mut copy = wr.cast::<MaybeUninit<ibv_send_wr>>().read();
        let copy = copy.as_mut_ptr();
        (*copy).next = ptr::null_mut();
        (*copy).send_flags = flags as u32 | if checksum != 0 { IBV_SEND_IP_CSUM } else { 0 };
        post_send(qp, copy, &mut ptr::null_mut())
    }
}

/// # Safety
///
/// As for [`ibv_exp_post_send`].
#[inline(never)]
unsafe extern "C" fn post_one_by_one(
    qp: *mut ibv_qp,
    mut wr: *mut ibv_exp_send_wr,
    bad_wr: *mut *mut ibv_exp_send_wr,
) -> c_int {
    // SAFETY: The caller vouches for all three.
    unsafe {
        while !wr.is_null() {
            let status = match (*wr).exp_opcode {
                ..=IBV_EXP_WR_SEND_WITH_INV => post_alone(qp, wr),
                IBV_EXP_WR_EXT_MASKED_ATOMIC_CMP_AND_SWP
                | IBV_EXP_WR_EXT_MASKED_ATOMIC_FETCH_AND_ADD => post_masked_atomic(qp, wr),
                _ => libc::EINVAL,
            };
            if status != 0 {
                *bad_wr = wr;
                return status;
            }
            wr = (*wr).next;
        }
    }
    0
}

/// Puts a request's flags where an ordinary one has them, and returns whether it now is one.
///
/// # Safety
///
/// `wr` must be valid.
#[inline(always)]
unsafe fn make_ordinary(wr: *mut ibv_exp_send_wr) -> bool {
    // SAFETY: It is.
    unsafe {
        let flags = (*wr).exp_send_flags;
        (*wr).reserved = flags as c_int;
        flags <= ORDINARY_FLAGS && (*wr).exp_opcode <= IBV_EXP_WR_SEND_WITH_INV
    }
}

/// # Safety
///
/// As for [`ibv_exp_post_send`].
#[inline(never)]
unsafe extern "C" fn post_chain(
    qp: *mut ibv_qp,
    wr: *mut ibv_exp_send_wr,
    bad_wr: *mut *mut ibv_exp_send_wr,
) -> c_int {
    let mut each = wr;
    // SAFETY: The caller vouches for all three.
    unsafe {
        while !each.is_null() {
            if !make_ordinary(each) {
                return post_one_by_one(qp, wr, bad_wr);
            }
            each = (*each).next;
        }
        post_send(qp, wr.cast(), bad_wr.cast())
    }
}

/// # Safety
///
/// As for `ibv_post_send`.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_post_send(
    qp: *mut ibv_qp,
    wr: *mut ibv_exp_send_wr,
    bad_wr: *mut *mut ibv_exp_send_wr,
) -> c_int {
    // SAFETY: The caller vouches for all three.
    unsafe {
        match !wr.is_null() && (*wr).next.is_null() && make_ordinary(wr) {
            true => post_send(qp, wr.cast(), bad_wr.cast()),
            false => post_chain(qp, wr, bad_wr),
        }
    }
}
