// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Memory that an adapter may write behind the compiler's back.

use crate::sys::rds_iovec;
use std::{cell::UnsafeCell, io, ops::Range};

pub const PAGE: usize = 4096;

/// For the source of an RDMA write, which the adapter only reads.
pub fn iovec_of(bytes: &[u8]) -> rds_iovec {
    rds_iovec {
        addr: bytes.as_ptr() as u64,
        bytes: bytes.len() as u64,
    }
}

/// Moves the whole pages of `bytes` so that next to none are neighbours in physical memory.
///
/// A transport may describe neighbours to the adapter as one piece, and how many the kernel hands
/// out depends on what ran before.
pub fn scatter(bytes: &mut [u8]) -> io::Result<()> {
    let start = bytes.as_ptr().align_offset(PAGE).min(bytes.len());
    let length = (bytes.len() - start) / PAGE * PAGE;
    let pages = &mut bytes[start..start + length];
    if pages.is_empty() {
        return Ok(());
    }
    let contents = pages.to_vec();
    let address = pages.as_mut_ptr().cast();
    // SAFETY: The pages are borrowed, and the most that these calls do is change their contents.
    let status = unsafe {
        // This fails only on a kernel without huge pages.
        libc::madvise(address, length, libc::MADV_NOHUGEPAGE);
        libc::madvise(address, length, libc::MADV_DONTNEED)
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut copies: Vec<_> = pages.chunks_mut(PAGE).zip(contents.chunks(PAGE)).collect();
    fastrand::shuffle(&mut copies);
    for (page, content) in copies {
        page.copy_from_slice(content);
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use super::{scatter, Memory, PAGE};

    #[test]
    fn scattering_keeps_the_contents() {
        let mut memory = Memory::new(8 * PAGE);
        memory.fill(1);
        let digest = memory.digest();
        for range in [0..8 * PAGE, 1..8 * PAGE - 1, 1..PAGE + 1, 5..9, 0..0] {
            scatter(&mut memory.bytes()[range]).unwrap();
            assert_eq!(memory.digest(), digest);
        }
    }
}
