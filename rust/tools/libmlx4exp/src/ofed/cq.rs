// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Creating, moderating and polling CQs.

use super::rules::{optional, same_places, served};
use crate::{
    batches,
    context::is_ours,
    errno::{self, checked, created, require},
    objects::Cq,
    polling::{poll, Kind, Polled},
    verbs::*,
};
use std::{
    ffi::{c_int, c_void},
    sync::atomic::Ordering::Relaxed,
};

same_places!(ibv_exp_wc, ibv_wc:
    status, exp_opcode = opcode, qp_num, reserved = wc_flags, slid, dlid_path_bits);

/// Mainline has no flag for checksums in common with OFED.
const SHARED_FLAGS: u64 = IBV_EXP_WC_GRH | IBV_EXP_WC_WITH_IMM | IBV_EXP_WC_WITH_INV;

/// # Safety
///
/// As for `ibv_create_cq`, and `attr` must be valid.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    comp_vector: c_int,
    attr: *mut ibv_exp_cq_init_attr,
) -> *mut ibv_cq {
    // SAFETY: The caller vouches for the arguments.
    errno::object(|| unsafe {
        let (device, mask) = (served(context)?, (*attr).comp_mask);
        require(mask & !IBV_EXP_CQ_INIT_ATTR_FLAGS == 0)?;
        let flags = optional(mask, IBV_EXP_CQ_INIT_ATTR_FLAGS, &raw const (*attr).flags);
        if flags.unwrap_or(0) == 0 {
            return created(ibv_create_cq(
                context,
                cqe,
                cq_context,
                channel,
                comp_vector,
            ));
        }
        require(flags == Some(IBV_EXP_CQ_TIMESTAMP) && device.base.hca_core_clock != 0)?;
        require(cqe >= 0)?;
        let mut stamped = ibv_cq_init_attr_ex {
            cqe: cqe as u32,
            cq_context,
            channel,
            comp_vector: comp_vector as u32,
            wc_flags: IBV_WC_EX_WITH_COMPLETION_TIMESTAMP.into(),
            ..Default::default()
        };
        let cq = created(shim_create_cq_ex(context, &mut stamped))?.cast();
        Cq::of(cq).flags.fetch_or(Cq::STAMPED, Relaxed);
        batches::watch(cq);
        Ok(cq)
    })
}

/// # Safety
///
/// Both pointers must be valid.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_modify_cq(
    cq: *mut ibv_cq,
    attr: *mut ibv_exp_cq_attr,
    attr_mask: c_int,
) -> c_int {
    // SAFETY: They are.
    errno::status(|| unsafe {
        let wanted = attr_mask as u32;
        served((*cq).context)?;
        require((*attr).comp_mask < IBV_EXP_CQ_ATTR_RESERVED)?;
        require(wanted & !(IBV_EXP_CQ_MODERATION | IBV_EXP_CQ_CAP_FLAGS) == 0)?;
        let flags = optional(
            wanted,
            IBV_EXP_CQ_CAP_FLAGS,
            &raw const (*attr).cq_cap_flags,
        );
        require(flags.unwrap_or(0) == 0)?;
        if wanted & IBV_EXP_CQ_MODERATION == 0 {
            return Ok(());
        }
        let mut ordinary = ibv_modify_cq_attr {
            attr_mask: IBV_CQ_ATTR_MODERATE,
            moderate: ibv_moderate_cq {
                cq_count: (*attr).moderation.cq_count,
                cq_period: (*attr).moderation.cq_period,
            },
        };
        checked(shim_modify_cq(cq, &mut ordinary))
    })
}

/// # Safety
///
/// `wc` must be valid for writes.
#[inline(always)]
unsafe fn describe(cq: &Cq, polled: &Polled, wc: *mut ibv_exp_wc) {
    // SAFETY: It starts as the ordinary struct does, and the QP outlives the polling.
    unsafe {
        polled.describe(&mut *wc.cast());
        let mut flags = (*wc).reserved as u64 & SHARED_FLAGS;
        (*wc).qp = polled.qp;
        if !polled.qp.is_null() {
            flags |= IBV_EXP_WC_QP;
        }
        if let Kind::SrqReceive(_) = polled.kind {
            (*wc).srq = (*polled.qp).srq;
            flags |= IBV_EXP_WC_SRQ;
        }
        match polled.kind {
            Kind::Error => {}
            Kind::Send if !cq.has(Cq::STAMPED) => {}
            // One from `ibv_create_cq_ex` may have a time stamp in their place.
            _ if !cq.has(Cq::EXTENDED) => flags |= IBV_EXP_WC_WITH_SL | IBV_EXP_WC_WITH_SLID,
            _ if cq.has(Cq::STAMPED) => {
                (*wc).timestamp = polled.entry.timestamp();
                flags |= IBV_EXP_WC_WITH_TIMESTAMP;
            }
            _ => {}
        }
        (*wc).exp_wc_flags = flags;
    }
}

/// Returns 0 if polling can go on, or else the negated error.
///
/// # Safety
///
/// `cq` must be valid.
#[cold]
unsafe fn prepare(cq: *mut ibv_cq, wc_size: u32) -> c_int {
    -errno::status(|| {
        // SAFETY: Its context is open.
        unsafe { served((*cq).context) }?;
        require(wc_size as usize >= size_of::<ibv_exp_wc>())
    })
}

/// # Safety
///
/// `cq` must be valid, and `wc` have room for `most` structs that lie `wc_size` apart.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_poll_cq(
    cq: *mut ibv_cq,
    most: c_int,
    mut wc: *mut ibv_exp_wc,
    wc_size: u32,
) -> c_int {
    // SAFETY: The caller vouches for the arguments.
    unsafe {
        if !is_ours((*cq).context) || (wc_size as usize) < size_of::<ibv_exp_wc>() {
            match prepare(cq, wc_size) {
                0 => {}
                error => return error,
            }
        }
        poll(
            cq,
            most,
            #[inline(always)]
            |state, polled| {
                let place = wc;
                describe(state, polled, place);
                wc = wc.byte_add(wc_size as usize);
                &raw mut (*place).status
            },
        )
    }
}
