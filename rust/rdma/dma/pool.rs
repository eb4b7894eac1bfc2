// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Buffers that stay mapped for life.

use super::{cache_line, checked, Direction};
use crate::{bindings, device::Device, os::loan::Loan};
use core::slice;
use kernel::{alloc::Flags, prelude::*, sizes::SZ_32K};

/// The largest allocation that the page allocator does not count as costly.
pub(crate) const CHUNK_SIZE: usize = SZ_32K;

/// How many buffers a queue starts with, and how many it may get under load.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth {
    /// At first.
    pub initial: usize,
    /// At most.
    pub most: usize,
}

/// One place in memory, as the CPU and the adapter each address it.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    cpu: *mut u8,
    pub(crate) dma: u64,
}

impl Buffer {
    #[inline]
    pub(crate) fn after(self, offset: usize) -> Self {
        Self {
            cpu: self.cpu.wrapping_add(offset),
            dma: self.dma + offset as u64,
        }
    }

    /// The first `length` bytes.
    ///
    /// # Safety
    ///
    /// They must lie within a buffer of a pool that outlives `'a`, be owned by the CPU, and not
    /// otherwise be referred to during `'a`.
    #[inline]
    pub(crate) unsafe fn bytes<'a>(self, length: usize) -> &'a mut [u8] {
        // SAFETY: A pool's memory is initialised, and these bytes are the caller's alone.
        unsafe { slice::from_raw_parts_mut(self.cpu, length) }
    }
}

/// Equal buffers that share no cache line. Whoever takes one tracks whether the CPU or the adapter
/// owns it, and drops the pool only when the adapter has let go of them all.
///
/// # Invariants
///
/// Each of `chunks` is an initialised allocation of `CHUNK_SIZE` bytes, mapped for `device` in
/// `direction`. `count` buffers of `size` bytes lie within them without overlap. Those in `free`
/// belong to the CPU. Neither vector need grow before `count` reaches `most`.
pub(crate) struct Pool {
    free: KVVec<Buffer>,
    chunks: KVVec<Buffer>,
    count: usize,
    most: usize,
    size: usize,
    stride: usize,
    per_chunk: usize,
    direction: Direction,
    device: Loan<Device>,
}

// SAFETY: It owns its memory, which any task may unmap and free.
unsafe impl Send for Pool {}

impl Pool {
    /// Makes the initial buffers, zeroed.
    pub(crate) fn new(
        device: &Loan<Device>,
        size: usize,
        growth: Growth,
        direction: Direction,
    ) -> Result<Self> {
        let stride = size.checked_next_multiple_of(cache_line()).ok_or(EINVAL)?;
        let per_chunk = CHUNK_SIZE.checked_div(stride).filter(|&count| count != 0);
        let per_chunk = per_chunk.ok_or(EINVAL)?;
        let mut this = Self {
            free: KVVec::with_capacity(growth.most, GFP_KERNEL)?,
            chunks: KVVec::with_capacity(growth.most.div_ceil(per_chunk), GFP_KERNEL)?,
            count: 0,
            most: growth.most,
            size,
            stride,
            per_chunk,
            direction,
            device: device.clone(),
        };
        while this.count < growth.initial.min(growth.most) {
            this.add_chunk(GFP_KERNEL)?;
        }
        Ok(this)
    }

    fn add_chunk(&mut self, flags: Flags) -> Result {
        // `kmalloc` aligns a power of two to its size, and so to cache lines.
        let mut memory = KVec::<u8>::zeroed(CHUNK_SIZE, flags | __GFP_NOWARN)?;
        let (device, cpu) = (self.device.as_raw(), memory.as_mut_ptr());
        // SAFETY: The memory is from `kmalloc`, and `drop` unmaps it before freeing it.
        let dma = checked(&self.device, unsafe {
            bindings::rust_ib_dma_map_single(device, cpu.cast(), CHUNK_SIZE, self.direction)
        })?;
        let (cpu, _, _) = memory.into_raw_parts();
        let chunk = Buffer { cpu, dma };
        self.chunks.push_within_capacity(chunk)?;
        // SAFETY: Mapping gave the chunk to the adapter, which has not been told of it.
        unsafe { self.take_from_device(chunk, CHUNK_SIZE) };
        for at in 0..self.per_chunk.min(self.most - self.count) {
            self.free
                .push_within_capacity(chunk.after(at * self.stride))?;
            self.count += 1;
        }
        Ok(())
    }

    /// Adds some buffers, if the limit allows and memory is at hand. Any context.
    #[cold]
    pub(crate) fn grow(&mut self) -> bool {
        self.count < self.most && self.add_chunk(GFP_NOWAIT).is_ok()
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub(crate) fn free(&self) -> usize {
        self.free.len()
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The buffer that was last put back, and is most likely still in the cache.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Buffer> {
        self.free.pop()
    }

    /// Undoes [`Self::take`].
    ///
    /// # Safety
    ///
    /// `buffer` must have been taken from `self`, and belong to the CPU.
    #[inline]
    pub(crate) unsafe fn put(&mut self, buffer: Buffer) {
        // There is room for every buffer, by the type invariant.
        let _ = self.free.push_within_capacity(buffer);
    }

    /// Passes `length` bytes to the adapter.
    ///
    /// # Safety
    ///
    /// They must lie within one of the pool's buffers, and be owned by the CPU.
    #[inline]
    pub(crate) unsafe fn give_to_device(&self, start: Buffer, length: usize) {
        let device = self.device.as_raw();
        // SAFETY: The range lies in a mapping of this direction, by the type invariant.
        unsafe { bindings::rust_ib_dma_sync_for_device(device, start.dma, length, self.direction) }
    }

    /// Passes `length` bytes to the CPU.
    ///
    /// # Safety
    ///
    /// They must lie within one of the pool's chunks, and the adapter have finished with them.
    #[inline]
    pub(crate) unsafe fn take_from_device(&self, start: Buffer, length: usize) {
        let device = self.device.as_raw();
        // SAFETY: The range lies in a mapping of this direction, by the type invariant.
        unsafe { bindings::rust_ib_dma_sync_for_cpu(device, start.dma, length, self.direction) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let device = self.device.as_raw();
        for chunk in &self.chunks {
            // SAFETY: By the type invariant this is the mapping and the vector of `add_chunk`, and
            // the pool's user has seen to it that the adapter has finished with them.
            unsafe {
                bindings::rust_ib_dma_unmap_single(device, chunk.dma, CHUNK_SIZE, self.direction);
                drop(KVec::from_raw_parts(chunk.cpu, CHUNK_SIZE, CHUNK_SIZE));
            }
        }
    }
}
