// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Buffers that stay mapped for life.

use super::{cache_line, checked};
use crate::device::Device;
use core::{ptr::NonNull, slice};
use kernel::{
    dma::{DataDirection, DmaAddress},
    page::PAGE_SIZE,
    prelude::*,
    task::might_sleep,
};
use os::{bindings, loan::Loan};

/// The unit in which buffers are allocated. No allocation wakes the OOM killer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkSize {
    /// A multiple of the page size.
    pub bytes: usize,
    /// Whether reclaim works as hard as it can for the initial chunks, or gives up soon.
    pub tries_hard: bool,
}

impl Default for ChunkSize {
    fn default() -> Self {
        Self {
            bytes: PAGE_SIZE,
            tries_hard: true,
        }
    }
}

/// How many buffers a queue starts with, and how many it may get under load.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth {
    /// At first, and after shrinking.
    pub initial: usize,
    /// At most.
    pub most: usize,
    /// What they are cut from.
    pub chunk: ChunkSize,
}

/// One place in memory, as the CPU and the adapter each address it.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub(crate) cpu: *mut u8,
    pub(crate) dma: DmaAddress,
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

struct Chunk {
    start: Buffer,
    /// Those of its buffers that are free or taken.
    buffers: usize,
    /// Whether they are dropped as they are put back. The chunk goes with the last.
    is_retiring: bool,
}

/// Equal buffers that share no cache line. Whoever takes one tracks whether the CPU or the adapter
/// owns it, and drops the pool only when the adapter has let go of them all.
///
/// # Invariants
///
/// Each of `chunks` is `growth.chunk` of initialised pages, mapped for `device` in
/// `direction`. Buffers of `size` bytes lie within them without overlap: `retiring` in the chunks
/// that are, and `count` in the others. Those in `free` belong to the CPU, and are not retiring.
/// Neither vector need grow.
pub(crate) struct BufferPool {
    free: KVVec<Buffer>,
    chunks: KVVec<Chunk>,
    count: usize,
    retiring: usize,
    growth: Growth,
    size: usize,
    stride: usize,
    per_chunk: usize,
    direction: DataDirection,
    device: Loan<Device>,
}

// SAFETY: It owns its memory, which any task may unmap and free.
unsafe impl Send for BufferPool {}

impl BufferPool {
    /// Makes the initial buffers, zeroed.
    pub(crate) fn new(
        device: &Loan<Device>,
        size: usize,
        growth: Growth,
        direction: DataDirection,
    ) -> Result<Self> {
        might_sleep();
        if growth.chunk.bytes % PAGE_SIZE != 0 || u32::try_from(growth.chunk.bytes).is_err() {
            return Err(EINVAL);
        }
        let stride = size.checked_next_multiple_of(cache_line()).ok_or(EINVAL)?;
        let per_chunk = growth
            .chunk
            .bytes
            .checked_div(stride)
            .filter(|&count| count != 0);
        let per_chunk = per_chunk.ok_or(EINVAL)?;
        // INVARIANT: It has no chunks, and both vectors have room for the most that it may get.
        let mut this = Self {
            free: KVVec::with_capacity(growth.most, GFP_KERNEL)?,
            chunks: KVVec::with_capacity(growth.most.div_ceil(per_chunk), GFP_KERNEL)?,
            count: 0,
            retiring: 0,
            growth,
            size,
            stride,
            per_chunk,
            direction,
            device: device.clone(),
        };
        while this.count < growth.initial.min(growth.most) {
            this.add_chunk(match growth.chunk.tries_hard {
                false => bindings::rust_ib_alloc_pages_noretry,
                true => bindings::rust_ib_alloc_pages_mayfail,
            })?;
        }
        Ok(this)
    }

    fn add_chunk(&mut self, alloc_pages: unsafe extern "C" fn(usize) -> *mut c_void) -> Result {
        let buffers = self
            .per_chunk
            .min(self.growth.most - self.count - self.retiring);
        if buffers == 0 || self.chunks.len() == self.chunks.capacity() {
            return Err(ENOSPC);
        }
        let (device, bytes) = (self.device.as_raw(), self.growth.chunk.bytes);
        // SAFETY: The pages are neighbours in the linear map. They are freed here if they are not
        // mapped, and otherwise by `free_chunk`.
        let start = unsafe {
            let cpu = NonNull::new(alloc_pages(bytes)).ok_or(ENOMEM)?.as_ptr();
            let dma = bindings::rust_ib_dma_map_single(device, cpu, bytes, self.direction as u32);
            let dma = checked(&self.device, dma)
                .inspect_err(|_| bindings::free_pages_exact(cpu, bytes))?;
            Buffer {
                cpu: cpu.cast(),
                dma,
            }
        };
        // INVARIANT: The chunk was just zeroed and mapped, and its buffers are entered below.
        self.chunks.push_within_capacity(Chunk {
            start,
            buffers,
            is_retiring: false,
        })?;
        // SAFETY: Mapping gave the chunk to the adapter, which has not been told of it.
        unsafe { self.take_from_device(start, bytes) };
        for at in 0..buffers {
            self.free
                .push_within_capacity(start.after(at * self.stride))?;
            self.count += 1;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The chunk must have left `chunks`, and nothing may use its buffers.
    unsafe fn free_chunk(&self, Chunk { start, .. }: Chunk) {
        let (device, bytes) = (self.device.as_raw(), self.growth.chunk.bytes);
        // SAFETY: This is the mapping and the memory of `add_chunk`.
        unsafe {
            bindings::rust_ib_dma_unmap_single(device, start.dma, bytes, self.direction as u32);
            bindings::free_pages_exact(start.cpu.cast(), bytes);
        }
    }

    /// Adds some buffers, if the limit allows and memory is at hand. Any context.
    #[cold]
    pub(crate) fn grow(&mut self) -> bool {
        self.add_chunk(bindings::rust_ib_alloc_pages_nowait).is_ok()
    }

    /// Goes back to the initial size, as the buffers that are taken come back. Any context.
    pub(crate) fn shrink(&mut self) {
        for chunk in self.chunks.iter_mut().rev().filter(|it| !it.is_retiring) {
            if self.count - chunk.buffers >= self.growth.initial {
                chunk.is_retiring = true;
                self.count -= chunk.buffers;
                self.retiring += chunk.buffers;
            }
        }
        let mut at = 0;
        while let Some(&buffer) = self.free.get(at) {
            // SAFETY: It is free, and leaves the list if it is dropped.
            if unsafe { self.retire(buffer) } {
                let _ = self.free.remove(at);
            } else {
                at += 1;
            }
        }
    }

    /// Frees a free buffer that is a whole chunk, but not the last such, nor one of the initial
    /// number. Returns whether there was one. Any context.
    pub(crate) fn shrink_by_one(&mut self) -> bool {
        let may = self.per_chunk == 1 && self.free.len() > 1 && self.count > self.growth.initial;
        let last = self.free.last().filter(|_| may);
        let place = last.and_then(|&buffer| self.chunk_of(buffer));
        let Some(chunk) = place.and_then(|at| self.chunks.remove(at).ok()) else {
            return false;
        };
        self.free.pop();
        self.count -= 1;
        // SAFETY: Its one buffer was free.
        unsafe { self.free_chunk(chunk) };
        true
    }

    fn chunk_of(&self, buffer: Buffer) -> Option<usize> {
        let offset = |chunk: &Chunk| buffer.cpu.addr().wrapping_sub(chunk.start.cpu.addr());
        self.chunks
            .iter()
            .position(|chunk| offset(chunk) < self.growth.chunk.bytes)
    }

    /// Drops `buffer` if its chunk is retiring, and returns whether it was.
    ///
    /// # Safety
    ///
    /// It must be one of the pool's that belongs to the CPU, and not be used once it is dropped.
    #[cold]
    unsafe fn retire(&mut self, buffer: Buffer) -> bool {
        let Some(at) = self.chunk_of(buffer) else {
            return false;
        };
        let Some(chunk) = self.chunks.get_mut(at).filter(|it| it.is_retiring) else {
            return false;
        };
        chunk.buffers -= 1;
        self.retiring -= 1;
        if chunk.buffers == 0 {
            if let Ok(chunk) = self.chunks.remove(at) {
                // SAFETY: Each of its buffers has been dropped.
                unsafe { self.free_chunk(chunk) };
            }
        }
        true
    }

    /// Whether some buffers are to be dropped when they come back.
    #[inline]
    pub(crate) fn is_shrinking(&self) -> bool {
        self.retiring != 0
    }

    /// The bytes that it has beyond those that it started with.
    pub(crate) fn grown(&self) -> usize {
        let initial = self.growth.initial.div_ceil(self.per_chunk);
        self.chunks.len().saturating_sub(initial) * self.growth.chunk.bytes
    }

    #[inline]
    pub(crate) fn initial(&self) -> usize {
        self.growth.initial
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
        // SAFETY: The caller gives it up.
        if !self.is_shrinking() || !unsafe { self.retire(buffer) } {
            // There is room for every buffer, by the type invariant.
            let _ = self.free.push_within_capacity(buffer);
        }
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
        unsafe {
            bindings::rust_ib_dma_sync_for_device(device, start.dma, length, self.direction as u32)
        }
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
        unsafe {
            bindings::rust_ib_dma_sync_for_cpu(device, start.dma, length, self.direction as u32)
        }
    }
}

impl Drop for BufferPool {
    fn drop(&mut self) {
        while let Some(chunk) = self.chunks.pop() {
            // SAFETY: The pool's user has seen to it that the adapter has finished with it.
            unsafe { self.free_chunk(chunk) };
        }
    }
}
