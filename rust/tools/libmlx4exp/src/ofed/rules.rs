// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What OFED's verbs have in common.

use crate::{context::adopt, verbs::*};
use proto::exp::abi::DeviceAttributes;
use std::io::{Error, Result};

/// OFED's error for a device whose provider has no experimental verbs is `ENOSYS`.
pub fn as_in_ofed(error: Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ENODEV | libc::ENXIO) => Error::from_raw_os_error(libc::ENOSYS),
        _ => error,
    }
}

/// Takes over a context, and returns its device's attributes.
///
/// # Safety
///
/// `context` must be open.
pub unsafe fn served(context: *mut ibv_context) -> Result<DeviceAttributes> {
    // SAFETY: It is.
    unsafe { adopt(context) }.map_err(as_in_ofed)
}

/// A field counts only if its bit is in `comp_mask`. Otherwise the program need not have set it.
///
/// # Safety
///
/// `field` must be valid for reads.
pub unsafe fn optional<T: Copy>(comp_mask: u32, bit: u32, field: *const T) -> Option<T> {
    // SAFETY: It is.
    (comp_mask & bit != 0).then(|| unsafe { *field })
}

/// Checks that fields of a struct of OFED's lie where those of its ordinary twin do.
macro_rules! same_places {
    ($ours:ty, $theirs:ty: $($our:ident $(= $their:ident)?),*) => {$(
        same_places!(@ $ours, $theirs, $our $($their)? $our);
    )*};
    (@ $ours:ty, $theirs:ty, $our:ident $their:ident $($unused:ident)?) => {
        const _: () =
            assert!(std::mem::offset_of!($ours, $our) == std::mem::offset_of!($theirs, $their));
    };
}
pub(super) use same_places;
