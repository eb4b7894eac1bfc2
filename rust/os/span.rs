// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Bytes within one page that someone else holds.
//!
//! C header: [`include/linux/mm.h`](srctree/include/linux/mm.h)

use crate::bindings;
use core::{marker::PhantomData, ptr::NonNull, slice};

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
    /// Nothing may write to the bytes while the page has a reference.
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
        let PageSpan {
            page,
            offset,
            length,
            ..
        } = self.0;
        // SAFETY: The page has a reference by the invariant of the span, and then has ours.
        unsafe {
            bindings::rust_ib_get_page(page.as_ptr());
            // INVARIANT: The reference was just taken.
            SharedPiece(Piece(PageSpan::new(page, offset, length)))
        }
    }
}

/// A [`Piece`] that is kept in its page. It may be dropped in any context.
///
/// # Invariants
///
/// It holds a reference to the page.
pub struct SharedPiece(Piece<'static>);

// SAFETY: Any context may put a page.
unsafe impl Send for SharedPiece {}
// SAFETY: The bytes are only read.
unsafe impl Sync for SharedPiece {}

impl SharedPiece {
    /// The bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Drop for SharedPiece {
    #[inline]
    fn drop(&mut self) {
        let Piece(span) = self.0;
        // SAFETY: The reference is ours.
        unsafe { bindings::rust_ib_put_page(span.page.as_ptr()) }
    }
}
