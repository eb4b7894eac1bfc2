// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Bytes that stay in the pages where someone else has put them.
//!
//! C header: [`include/linux/mm.h`](srctree/include/linux/mm.h)

use crate::bindings;
use core::{marker::PhantomData, ops::Range, ptr::NonNull, slice};
use kernel::page::PAGE_SIZE;

/// Bytes within one page, which a device can read where they are.
///
/// # Invariants
///
/// Someone holds a reference to `page` during `'a`, and the range lies within it.
#[derive(Clone, Copy)]
pub struct PageSpan<'a> {
    page: NonNull<bindings::page>,
    offset: usize,
    length: usize,
    _held: PhantomData<&'a ()>,
}

impl PageSpan<'_> {
    /// Describes `length` bytes at `offset`.
    ///
    /// # Safety
    ///
    /// The arguments must meet the type's invariants.
    #[inline]
    pub unsafe fn new(page: NonNull<bindings::page>, offset: usize, length: usize) -> Self {
        // INVARIANT: The caller vouches for it.
        Self {
            page,
            offset,
            length,
            _held: PhantomData,
        }
    }

    /// Copies as much as fits to the start of `to`, and returns how much that was. Any context.
    #[inline]
    pub fn copy_to(&self, to: &mut [u8]) -> usize {
        let length = self.length.min(to.len());
        // SAFETY: The source is valid by the type invariant, since a 64-bit kernel maps all
        // pages. No reference is made to it, because it may change as it is read.
        unsafe {
            let page = bindings::rust_ib_page_address(self.page.as_ptr()).cast::<u8>();
            kernel::bindings::memcpy(to.as_mut_ptr().cast(), page.add(self.offset).cast(), length);
        }
        length
    }

    /// The page, and where in it the bytes start.
    #[inline]
    pub fn start(&self) -> (NonNull<bindings::page>, usize) {
        (self.page, self.offset)
    }

    /// The number of bytes.
    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }
}

/// A [`PageSpan`] whose bytes no longer change. Its methods may be called in any context.
#[derive(Clone, Copy)]
pub struct Piece<'a>(PageSpan<'a>);

impl<'a> Piece<'a> {
    /// Marks a span as such.
    ///
    /// # Safety
    ///
    /// The page must not be part of a compound one. Nothing may write to the bytes while it has a
    /// reference.
    #[inline]
    pub unsafe fn new(span: PageSpan<'a>) -> Self {
        Self(span)
    }

    /// The bytes.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        // SAFETY: The page is held, a 64-bit kernel has it mapped, and the bytes do not change.
        unsafe {
            let page = bindings::rust_ib_page_address(self.0.page.as_ptr()).cast::<u8>();
            slice::from_raw_parts(page.add(self.0.offset), self.0.length)
        }
    }

    /// Takes a reference to the page.
    #[inline]
    pub fn share(self) -> SharedPiece {
        // SAFETY: The bytes lie in a page as the type's constructor requires, which is held.
        unsafe { SharedPiece::new(self.bytes()) }
    }
}

/// The numbers of the pages that `bytes` lie in, counted from address 0.
#[inline]
pub fn page_numbers(bytes: &[u8]) -> Range<usize> {
    let Range { start, end } = bytes.as_ptr_range();
    start.addr() / PAGE_SIZE..end.addr().div_ceil(PAGE_SIZE)
}

/// # Safety
///
/// `bytes` must lie in the linear map, and in one block of the page allocator.
#[inline]
unsafe fn pages_of(bytes: &[u8]) -> impl Iterator<Item = *mut bindings::page> {
    // SAFETY: The caller vouches for the address.
    let first = unsafe { bindings::rust_ib_virt_to_page(bytes.as_ptr().cast()) };
    (0..page_numbers(bytes).len()).map(move |at| first.wrapping_add(at))
}

/// Bytes that are kept in their pages. It may be made and dropped in any context.
///
/// # Invariants
///
/// It holds a reference to each page of the bytes, which are as [`Self::new`] requires.
pub struct SharedPiece(NonNull<[u8]>);

// SAFETY: Any context may put a page.
unsafe impl Send for SharedPiece {}
// SAFETY: The bytes are only read.
unsafe impl Sync for SharedPiece {}

impl SharedPiece {
    /// Takes a reference to each page of `bytes`.
    ///
    /// # Safety
    ///
    /// They must lie in the linear map, and in one block of the page allocator whose pages each
    /// count their own references, and have one. Nothing may write to them while the result exists.
    #[inline]
    pub unsafe fn new(bytes: &[u8]) -> Self {
        // SAFETY: The caller vouches for the pages.
        unsafe { pages_of(bytes).for_each(|page| bindings::rust_ib_page_ref_inc(page)) };
        // INVARIANT: The references were just taken.
        Self(bytes.into())
    }

    /// The bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: By the type invariant they stay, and do not change.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedPiece {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The references are ours.
        unsafe { pages_of(self.bytes()).for_each(|page| bindings::rust_ib_put_page(page)) }
    }
}
