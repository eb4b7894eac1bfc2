// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Where the server's RDMA reads land.
//!
//! It is a mapping and not the heap, since a read may still be under way when its client is given
//! up. The read then fills pages that the process no longer has.

use rds_traffic::{memory::PAGE, sys::rds_iovec};
use rustix::mm::{mmap_anonymous, munmap, MapFlags, ProtFlags};
use std::{io, ptr, slice};

/// Buffers of one size, each in pages of its own.
pub struct Slots {
    start: *mut u8,
    length: usize,
    size: usize,
    /// As offsets.
    free: Vec<usize>,
}

impl Slots {
    pub fn new(count: usize, size: usize) -> io::Result<Self> {
        let stride = size.next_multiple_of(PAGE);
        let length = PAGE.max(count * stride);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: The kernel picks a place that is not in use.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), length, access, MapFlags::PRIVATE) }?;
        Ok(Self {
            start: start.cast(),
            length,
            size,
            free: (0..count).map(|it| it * stride).collect(),
        })
    }

    pub fn take(&mut self) -> Option<usize> {
        self.free.pop()
    }

    pub fn give_back(&mut self, slot: usize) {
        self.free.push(slot);
    }

    pub fn iovec(&self, slot: usize) -> rds_iovec {
        rds_iovec {
            addr: (self.start as usize + slot) as u64,
            bytes: self.size as u64,
        }
    }

    /// Of a slot whose read has finished.
    pub fn bytes(&self, slot: usize) -> &[u8] {
        assert!(slot + self.size <= self.length);
        // SAFETY: That lies within the mapping, which lasts as long as `self`.
        unsafe { slice::from_raw_parts(self.start.add(slot), self.size) }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.start.cast(), self.length) };
    }
}
