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

/// A [`Scatterlist`] that is one run of bytes, and can be mapped as whole pages.
///
/// A bounce buffer for part of a page does not keep that part's place in the page.
///
/// # Safety
///
/// [`Self::whole_pages`] must be an array as for [`Scatterlist::entries`], with a whole page in
/// each entry. [`Self::range`] must start in the first and end in the last. [`Self::keep`] must
/// give the owner of the same array.
pub unsafe trait PageRun: Scatterlist {
    /// What owns the pages for good.
    type Kept: Scatterlist + Send + 'static;

    /// The array, and the number of its entries.
    fn whole_pages(&self) -> (*mut bindings::scatterlist, usize);

    /// The bytes that are meant, from the start of the first page.
    fn range(&self) -> Range<usize>;

    /// Takes the pages, which until now may have been only on offer.
    fn keep(self) -> Self::Kept;
}

type SgArray = KVVec<Opaque<bindings::scatterlist>>;

/// An entry for each of `pages`, for `length` bytes that end in the last.
fn describe(pages: &[Page], length: usize) -> Result<SgArray> {
    let (mut entries, count) = (SgArray::new(), c_uint::try_from(pages.len())?);
    for _ in pages {
        entries.push(Opaque::zeroed(), GFP_KERNEL)?;
    }
    // SAFETY: The array has `count` entries, and `Opaque` is transparent.
    unsafe { bindings::rust_ib_sg_init_table(Opaque::cast_into(entries.as_ptr()), count) };
    for (at, (entry, page)) in entries.iter().zip(pages).enumerate() {
        let size = PAGE_SIZE.min(length - at * PAGE_SIZE) as c_uint;
        // SAFETY: The entry is initialised, and the bytes lie within the page.
        unsafe { bindings::rust_ib_sg_set_page(entry.get(), page.as_ptr().cast(), size) };
    }
    Ok(entries)
}

/// Zeroed pages of the kernel's own. A device may change them, so they are reached by copying.
///
/// # Invariants
///
/// Each array has an entry for each of `pages`. Those of `exact` have `length` bytes in all, and
/// those of `whole` a page each.
pub struct PageBuffer {
    exact: SgArray,
    whole: SgArray,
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
        let mut pages = KVVec::new();
        for _ in 0..length.div_ceil(PAGE_SIZE) {
            pages.push(Page::alloc_page(GFP_KERNEL | __GFP_ZERO)?, GFP_KERNEL)?;
        }
        // INVARIANT: Both arrays are made from these pages, with these lengths.
        Ok(Self {
            exact: describe(&pages, length)?,
            whole: describe(&pages, pages.len() * PAGE_SIZE)?,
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
        (Opaque::cast_into(self.exact.as_ptr()), self.exact.len())
    }

    fn is_writable(&self) -> bool {
        true
    }
}

// SAFETY: By the type invariant the array has whole pages, in the last of which `length` ends.
unsafe impl PageRun for PageBuffer {
    type Kept = Self;

    fn range(&self) -> Range<usize> {
        0..self.length
    }

    fn whole_pages(&self) -> (*mut bindings::scatterlist, usize) {
        (Opaque::cast_into(self.whole.as_ptr()), self.whole.len())
    }

    fn keep(self) -> Self {
        self
    }
}
