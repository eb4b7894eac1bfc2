// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Short strings for C, made without allocating.

use core::fmt::{Display, Write};
use kernel::{prelude::*, str::NullTerminatedFormatter};

/// A string of fewer than `N` bytes. It may be made in any context.
pub struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    /// As much of `value` as fits.
    pub fn new(value: impl Display) -> Self {
        let mut bytes = [0; N];
        if let Some(mut formatter) = NullTerminatedFormatter::new(&mut bytes) {
            let _ = write!(formatter, "{value}");
        }
        Self(bytes)
    }
}

impl<const N: usize> core::ops::Deref for Text<N> {
    type Target = CStr;

    fn deref(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}
