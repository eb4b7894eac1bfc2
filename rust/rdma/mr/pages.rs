// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Pages that the RDS core has pinned for a registration.

use crate::bindings;
use core::{marker::PhantomData, ops::Range};
use kernel::{page::PAGE_SIZE, prelude::*};

/// Pages that stay the core's unless a binding takes them.
///
/// # Invariants
///
/// `entries` is a `kmalloc` array of `count` whole pages, each pinned once, and is ours during
/// `'a`. `range` lies within them, and starts in the first.
pub struct OfferedPages<'a> {
    pub(super) entries: *mut bindings::scatterlist,
    pub(super) count: usize,
    pub(super) range: Range<usize>,
    _call: PhantomData<&'a ()>,
}

/// An error, with the proof that the pages were not taken. The core then unpins them itself.
pub struct Refused<'a>(pub Error, pub OfferedPages<'a>);

impl OfferedPages<'_> {
    /// Describes the pages that hold `length` bytes at `address`.
    ///
    /// # Safety
    ///
    /// `entries` and `count` must meet the type's invariants.
    pub(crate) unsafe fn new(
        entries: *mut bindings::scatterlist,
        count: usize,
        address: usize,
        length: usize,
    ) -> Result<Self> {
        let start = address % PAGE_SIZE;
        let end = start.checked_add(length).ok_or(EINVAL)?;
        if end.div_ceil(PAGE_SIZE) != count {
            return Err(EINVAL);
        }
        Ok(Self {
            entries,
            count,
            range: start..end,
            _call: PhantomData,
        })
    }

    /// The number of pages.
    pub fn count(&self) -> usize {
        self.count
    }

    pub(super) fn take(self) -> PinnedPages {
        PinnedPages {
            entries: self.entries,
            count: self.count,
        }
    }
}

/// Pages that are unpinned when this is dropped, which may sleep.
///
/// # Invariants
///
/// It owns the array and the pins of an [`OfferedPages`].
pub(super) struct PinnedPages {
    entries: *mut bindings::scatterlist,
    count: usize,
}

// SAFETY: Any task may unpin a page.
unsafe impl Send for PinnedPages {}

impl Drop for PinnedPages {
    fn drop(&mut self) {
        // SAFETY: The pins and the array are ours. A peer may have written to any of the pages.
        unsafe {
            for at in 0..self.count {
                let mut page = bindings::rust_ib_sg_page(self.entries.add(at));
                bindings::unpin_user_pages_dirty_lock(&mut page, 1, true);
            }
            kernel::bindings::kfree(self.entries.cast());
        }
    }
}
