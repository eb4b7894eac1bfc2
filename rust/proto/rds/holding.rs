// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Whether a received message keeps its bytes in their receive buffers, and what it then holds.
//!
//! Keeping saves a copy, but holds whole pages, and the peer decides how little is in each.

use super::framing::FRAGMENT_SIZE;
use core::ops::Range;

/// The memory that the payload of one message holds so far.
#[derive(Clone, Debug, Default)]
pub struct Holding<const PAGE_SIZE: usize> {
    filled: usize,
    held: usize,
    /// One more than the number of the last page that it has kept bytes in.
    pages_end: usize,
}

impl<const PAGE_SIZE: usize> Holding<PAGE_SIZE> {
    /// The bytes that it has.
    #[inline]
    pub fn filled(&self) -> usize {
        self.filled
    }

    /// The bytes of memory that it holds.
    #[inline]
    pub fn held(&self) -> usize {
        self.held
    }

    #[inline]
    fn held_with(&self, pages: &Range<usize>) -> usize {
        let is_continued = pages.start.wrapping_add(1) == self.pages_end;
        let new = pages.len().saturating_sub(is_continued.into());
        self.held.saturating_add(new.saturating_mul(PAGE_SIZE))
    }

    /// Whether to keep the next `length` bytes of `total` in the `pages` of these numbers. It then
    /// holds at most twice what it has, and two pages.
    #[inline]
    pub fn may_keep(&self, total: usize, length: usize, pages: &Range<usize>) -> bool {
        let allowed = self.filled.saturating_add(length).saturating_add(PAGE_SIZE);
        total >= FRAGMENT_SIZE && self.held_with(pages) <= allowed.saturating_mul(2)
    }

    /// Notes that it has done so.
    #[inline]
    pub fn note_kept(&mut self, length: usize, pages: &Range<usize>) {
        self.held = self.held_with(pages);
        self.filled = self.filled.saturating_add(length);
        self.pages_end = pages.end;
    }

    /// Notes that it has copied `length` bytes, and has `allocated` so many more for that.
    #[inline]
    pub fn note_copied(&mut self, length: usize, allocated: usize) {
        self.held = self.held.saturating_add(allocated);
        self.filled = self.filled.saturating_add(length);
    }
}
