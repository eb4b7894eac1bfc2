// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A short run of bytes that costs nothing to make.

use core::{mem::MaybeUninit, ptr, slice};

/// Up to `N` bytes, kept in place. Unlike an array, it need not be cleared first.
///
/// # Invariants
///
/// The first `length` bytes are initialised.
pub struct InlineBytes<const N: usize> {
    length: usize,
    bytes: MaybeUninit<[u8; N]>,
}

impl<const N: usize> InlineBytes<N> {
    /// No bytes.
    #[inline]
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        // INVARIANT: None need be initialised.
        Self {
            length: 0,
            bytes: MaybeUninit::uninit(),
        }
    }

    /// Adds `more`, or returns false if that does not fit.
    #[inline]
    #[must_use]
    pub fn append(&mut self, more: &[u8]) -> bool {
        if more.len() > N - self.length {
            return false;
        }
        // SAFETY: The bytes fit, and cannot overlap what `self` has borrowed exclusively.
        unsafe {
            let end = self.bytes.as_mut_ptr().cast::<u8>().add(self.length);
            ptr::copy_nonoverlapping(more.as_ptr(), end, more.len());
        }
        // INVARIANT: Those bytes were just written.
        self.length += more.len();
        true
    }

    /// The bytes so far.
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: They are initialised by the type invariant.
        unsafe { slice::from_raw_parts(self.bytes.as_ptr().cast(), self.length) }
    }
}
