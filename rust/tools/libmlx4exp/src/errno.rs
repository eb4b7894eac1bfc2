// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Between Rust's errors and the ways in which the verbs report theirs.

use std::{
    ffi::c_int,
    io::{Error, Result},
    ptr,
};

pub fn error<T>(errno: c_int) -> Result<T> {
    Err(Error::from_raw_os_error(errno))
}

/// Fails with `EINVAL` unless the condition holds.
pub fn require(is_valid: bool) -> Result<()> {
    checked(if is_valid { 0 } else { libc::EINVAL })
}

/// The outcome of a verb that returns an errno value.
pub fn checked(errno: c_int) -> Result<()> {
    match errno {
        0 => Ok(()),
        _ => error(errno),
    }
}

/// The outcome of a verb that returns an object, or null and sets `errno`.
pub fn created<T>(object: *mut T) -> Result<*mut T> {
    match object.is_null() {
        true => Err(Error::last_os_error()),
        false => Ok(object),
    }
}

fn set(error: &Error) -> c_int {
    let errno = error.raw_os_error().unwrap_or(libc::EIO);
    // SAFETY: It is this thread's.
    unsafe { *libc::__errno_location() = errno };
    errno
}

/// Runs a verb, and returns 0 or what it has set `errno` to.
pub fn status(verb: impl FnOnce() -> Result<()>) -> c_int {
    verb().map_or_else(|error| set(&error), |()| 0)
}

/// Runs a verb, and returns its object, or null after setting `errno`.
pub fn object<T>(verb: impl FnOnce() -> Result<*mut T>) -> *mut T {
    verb().unwrap_or_else(|error| {
        set(&error);
        ptr::null_mut()
    })
}
