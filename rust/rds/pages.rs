// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Pages that the RDS core has pinned for a registration.

use core::{marker::PhantomData, ops::Range};
use kernel::{page::PAGE_SIZE, prelude::*, task::might_sleep};
use os::{
    bindings,
    pages::{PageRun, Scatterlist},
};

/// Pages that stay the core's unless they are kept.
///
/// # Invariants
///
/// `entries` is a `kmalloc` array of `count` whole pages, each pinned once, and is ours during
/// `'a`. `range` lies within them, and starts in the first.
pub struct OfferedPages<'a> {
    entries: *mut bindings::scatterlist,
    count: usize,
    range: Range<usize>,
    _call: PhantomData<&'a ()>,
}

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
        // INVARIANT: The caller vouches for the array, and the range was just checked.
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
}

// SAFETY: By the type invariant the array and the pins are ours, and no reference is given out.
unsafe impl Scatterlist for OfferedPages<'_> {
    fn entries(&self) -> (*mut bindings::scatterlist, usize) {
        (self.entries, self.count)
    }

    /// The core pins them for writing, whatever the socket asked for.
    fn is_writable(&self) -> bool {
        true
    }
}

// SAFETY: By the type invariant the entries are whole pages, and the range spans them.
unsafe impl PageRun for OfferedPages<'_> {
    type Kept = PinnedPages;

    fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    fn whole_pages(&self) -> (*mut bindings::scatterlist, usize) {
        self.entries()
    }

    fn keep(self) -> PinnedPages {
        // INVARIANT: Without `self` the transport cannot fail, so the core leaves them to it.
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
pub struct PinnedPages {
    entries: *mut bindings::scatterlist,
    count: usize,
}

// SAFETY: Any task may unpin a page.
unsafe impl Send for PinnedPages {}

// SAFETY: By the type invariant the array and the pins are ours, and no reference is given out.
unsafe impl Scatterlist for PinnedPages {
    fn entries(&self) -> (*mut bindings::scatterlist, usize) {
        (self.entries, self.count)
    }

    fn is_writable(&self) -> bool {
        true
    }
}

impl Drop for PinnedPages {
    fn drop(&mut self) {
        might_sleep();
        let pages = self.entries.cast::<*mut bindings::page>();
        // SAFETY: The pins and the array are ours, and the array is not used as a list again. A
        // pointer is smaller than an entry, so each overwrites only entries that have been read.
        unsafe {
            for at in 0..self.count {
                let page = bindings::rust_ib_sg_page(self.entries.add(at));
                pages.add(at).write(page);
            }
            // One call lets go of a large folio at once. A peer may have written to any page.
            bindings::unpin_user_pages_dirty_lock(pages, self.count, true);
            kernel::bindings::kfree(self.entries.cast());
        }
    }
}
