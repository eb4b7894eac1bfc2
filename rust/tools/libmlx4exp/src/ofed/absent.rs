// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! DC targets and device memory. mlx4 has neither, but programs name them behind an option.

use crate::{
    errno::{error, object, status},
    verbs::*,
};
use libc::ENOSYS;
use std::ffi::c_int;

#[no_mangle]
pub extern "C" fn ibv_exp_create_dct(
    _: *mut ibv_context,
    _: *mut ibv_exp_dct_init_attr,
) -> *mut ibv_exp_dct {
    object(|| error(ENOSYS))
}

#[no_mangle]
pub extern "C" fn ibv_exp_destroy_dct(_: *mut ibv_exp_dct) -> c_int {
    status(|| error(ENOSYS))
}

#[no_mangle]
pub extern "C" fn ibv_exp_alloc_dm(
    _: *mut ibv_context,
    _: *mut ibv_exp_alloc_dm_attr,
) -> *mut ibv_exp_dm {
    object(|| error(ENOSYS))
}

#[no_mangle]
pub extern "C" fn ibv_exp_free_dm(_: *mut ibv_exp_dm) -> c_int {
    status(|| error(ENOSYS))
}

#[no_mangle]
pub extern "C" fn ibv_exp_memcpy_dm(_: *mut ibv_exp_dm, _: *mut ibv_exp_memcpy_dm_attr) -> c_int {
    status(|| error(ENOSYS))
}
