// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Lists of pages that stay in place for DMA.
//!
//! `kernel::scatterlist::SGTable` maps with the DMA API alone, which software devices cannot use,
//! and cannot borrow an array that C has made.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use crate::bindings;
use core::ops::Range;
use kernel::{
    page::{Page, PAGE_SIZE},
    prelude::*,
    sizes::SZ_2G,
    task::might_sleep,
    types::Opaque,
};

/// The owner of a scatterlist, which whoever owns this may map.
///
/// # Safety
///
/// [`Self::entries`] must always give the same array, also after a move. While `self` lives, the
/// array and its pages must stay in place, nothing that `&self` allows may change the array, and
/// no Rust reference to the pages' bytes may exist.
pub unsafe trait Scatterlist {
    /// The array, and the number of its entries.
    fn entries(&self) -> (*mut bindings::scatterlist, usize);

    /// Whether a device may write to the pages.
    fn is_writable(&self) -> bool;
}

/// A [`Scatterlist`] that is one run of bytes, with an entry for each page from its start.
///
/// # Safety
///
/// [`Self::range`] must start in the first entry and end [`Self::tail`] bytes before the end of
/// the last. [`Self::keep`] must give the owner of the same array.
pub unsafe trait PageRun: Scatterlist {
    /// What owns the pages for good.
    type Kept: Scatterlist + Send + 'static;

    /// The bytes that are meant, from the start of the first page.
    fn range(&self) -> Range<usize>;

    /// The bytes of the last entry that follow them.
    fn tail(&self) -> usize;

    /// Takes the pages, which until now may have been only on offer.
    fn keep(self) -> Self::Kept;
}

/// Zeroed pages of the kernel's own. A device may change them, so they are reached by copying.
///
/// # Invariants
///
/// `entries` has an entry for each of `pages`, and together they have `length` bytes.
pub struct PageBuffer {
    entries: KVVec<Opaque<bindings::scatterlist>>,
    pages: KVVec<Page>,
    length: usize,
}

// SAFETY: The entries point only to the pages, which any task may free.
unsafe impl Send for PageBuffer {}

impl PageBuffer {
    /// A buffer of `length` bytes. Fails with `EINVAL` for none, or for more than 2 GiB.
    pub fn new(length: usize) -> Result<Self> {
        might_sleep();
        if !(1..=SZ_2G).contains(&length) {
            return Err(EINVAL);
        }
        let count = c_uint::try_from(length.div_ceil(PAGE_SIZE))?;
        let (mut entries, mut pages) = (KVVec::new(), KVVec::new());
        for _ in 0..count {
            entries.push(Opaque::zeroed(), GFP_KERNEL)?;
            pages.push(Page::alloc_page(GFP_KERNEL | __GFP_ZERO)?, GFP_KERNEL)?;
        }

        // SAFETY: The array has `count` entries, and `Opaque` is transparent.
        unsafe { bindings::rust_ib_sg_init_table(Opaque::cast_into(entries.as_ptr()), count) };
        for (at, (entry, page)) in entries.iter().zip(&pages).enumerate() {
            let size = PAGE_SIZE.min(length - at * PAGE_SIZE) as c_uint;
            // SAFETY: The entry is initialised, and the bytes lie within the page.
            unsafe { bindings::rust_ib_sg_set_page(entry.get(), page.as_ptr().cast(), size) };
        }
        // INVARIANT: Each entry was just given its page.
        Ok(Self {
            entries,
            pages,
            length,
        })
    }

    /// Each page of `length` bytes at `offset`, with the offset in it and the part of those bytes.
    fn parts(
        &self,
        offset: usize,
        length: usize,
    ) -> Result<impl Iterator<Item = (&Page, usize, Range<usize>)>> {
        let end = offset
            .checked_add(length)
            .filter(|&end| end <= self.length)
            .ok_or(EINVAL)?;
        let pages = self.pages.iter().zip((0..end).step_by(PAGE_SIZE));
        Ok(pages.skip(offset / PAGE_SIZE).map(move |(page, base)| {
            let (from, to) = (offset.max(base), end.min(base + PAGE_SIZE));
            (page, from - base, from - offset..to - offset)
        }))
    }

    /// Copies the bytes at `offset` to `to`. Fails with `EINVAL` past the end. Any context.
    pub fn read(&self, offset: usize, to: &mut [u8]) -> Result {
        self.parts(offset, to.len())?
            .try_for_each(|(page, at, part)| {
                let to = to.get_mut(part).ok_or(EINVAL)?;
                // SAFETY: `to` is valid for writes, and only a device writes to the page meanwhile.
                unsafe { page.read_raw(to.as_mut_ptr(), at, to.len()) }
            })
    }

    /// Copies `from` to `offset`. Fails with `EINVAL` past the end. Any context.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result {
        self.parts(offset, from.len())?
            .try_for_each(|(page, at, part)| {
                let from = from.get(part).ok_or(EINVAL)?;
                // SAFETY: `from` is valid for reads. `Self` is not `Sync`, so no other CPU copies.
                unsafe { page.write_raw(from.as_ptr(), at, from.len()) }
            })
    }
}

// SAFETY: The array is on the heap and is set only by `new`, and the bytes are only ever copied.
unsafe impl Scatterlist for PageBuffer {
    fn entries(&self) -> (*mut bindings::scatterlist, usize) {
        (Opaque::cast_into(self.entries.as_ptr()), self.entries.len())
    }

    fn is_writable(&self) -> bool {
        true
    }
}

// SAFETY: By the type invariant the entries hold exactly `length` bytes.
unsafe impl PageRun for PageBuffer {
    type Kept = Self;

    fn range(&self) -> Range<usize> {
        0..self.length
    }

    fn tail(&self) -> usize {
        0
    }

    fn keep(self) -> Self {
        self
    }
}
