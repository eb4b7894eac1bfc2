// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Registering memory.

use super::rules::{optional, served};
use crate::{
    errno::{self, created, require},
    mrs,
    verbs::*,
};
use memmap2::MmapMut;
use std::ffi::c_int;

const ORDINARY: u64 = IBV_EXP_ACCESS_LOCAL_WRITE
    | IBV_EXP_ACCESS_REMOTE_WRITE
    | IBV_EXP_ACCESS_REMOTE_READ
    | IBV_EXP_ACCESS_REMOTE_ATOMIC
    | IBV_EXP_ACCESS_MW_BIND;

/// # Safety
///
/// `request` must be valid, and its fields be as `ibv_reg_mr` needs them.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_reg_mr(request: *mut ibv_exp_reg_mr_in) -> *mut ibv_mr {
    // SAFETY: The caller vouches for it, and memory that is allocated here outlives its MR.
    errno::object(|| unsafe {
        let (pd, length, access) = ((*request).pd, (*request).length, (*request).exp_access);
        let (mask, flags) = ((*request).comp_mask, &raw const (*request).create_flags);
        served((*pd).context)?;
        require(mask & !IBV_EXP_REG_MR_CREATE_FLAGS == 0)?;
        require(optional(mask, IBV_EXP_REG_MR_CREATE_FLAGS, flags).unwrap_or(0) == 0)?;
        require(access & !(ORDINARY | IBV_EXP_ACCESS_ALLOCATE_MR) == 0)?;
        let register = |address| {
            created(ibv_reg_mr(
                pd,
                address,
                length,
                (access & ORDINARY) as c_int,
            ))
        };
        if access & IBV_EXP_ACCESS_ALLOCATE_MR == 0 {
            return register((*request).addr);
        }
        require((*request).addr.is_null() && length != 0)?;
        let mut memory = MmapMut::map_anon(length)?;
        let mr = register(memory.as_mut_ptr().cast())?;
        mrs::free_with(mr, memory);
        (*request).addr = (*mr).addr;
        Ok(mr)
    })
}
