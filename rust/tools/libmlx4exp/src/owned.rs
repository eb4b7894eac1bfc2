// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Objects of libibverbs that the library makes for its own use.

use crate::errno::created;
use std::{ffi::c_int, io::Result};

/// An object, and the function that destroys it.
pub struct Owned<T>(pub *mut T, unsafe extern "C" fn(*mut T) -> c_int);

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `destroy` must be the one for `object`, which must be null or the caller's.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self> {
        Ok(Self(created(object)?, destroy))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: See `new`. Objects go in the reverse order of their making.
        unsafe { self.1(self.0) };
    }
}
