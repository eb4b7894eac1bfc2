// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Memory that an adapter may write behind the compiler's back.

use crate::sys::rds_iovec;
use std::{cell::UnsafeCell, ops::Range};

pub const PAGE: usize = 4096;

/// For the source of an RDMA write, which the adapter only reads.
pub fn iovec_of(bytes: &[u8]) -> rds_iovec {
    rds_iovec {
        addr: bytes.as_ptr() as u64,
        bytes: bytes.len() as u64,
    }
}

#[repr(align(4096))]
struct Page(#[expect(dead_code)] UnsafeCell<[u8; PAGE]>);

/// Whole pages. The caller sees to it that no operation is under way when they are looked at.
pub struct Memory(Box<[Page]>);

impl Memory {
    pub fn new(size: usize) -> Self {
        let page = |_| Page(UnsafeCell::new([0; PAGE]));
        Self((0..size.div_ceil(PAGE)).map(page).collect())
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: The pages are plain bytes without gaps, and `self` is borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len() * PAGE) }
    }

    pub fn iovec(&self, range: Range<usize>) -> rds_iovec {
        assert!(range.end <= self.0.len() * PAGE);
        rds_iovec {
            addr: (self.0.as_ptr() as usize + range.start) as u64,
            bytes: range.len() as u64,
        }
    }

    pub fn fill(&mut self, seed: u64) {
        fastrand::Rng::with_seed(seed).fill(self.bytes());
    }

    /// The same in every build, since two hosts compare theirs.
    pub fn digest(&mut self) -> u64 {
        xxhash_rust::xxh64::xxh64(self.bytes(), 0)
    }
}
