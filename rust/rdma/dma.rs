// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Memory that an adapter reads or writes.

use crate::{bindings, device::Device, os::loan::Loan};
use core::{marker::PhantomData, ptr::NonNull, slice};
use kernel::{prelude::*, sizes::SZ_32K};

/// The largest allocation that the page allocator does not count as costly.
const CHUNK_SIZE: usize = SZ_32K;

pub(crate) type Direction = bindings::dma_data_direction;
pub(crate) const TO_DEVICE: Direction = bindings::DMA_TO_DEVICE;
pub(crate) const FROM_DEVICE: Direction = bindings::DMA_FROM_DEVICE;

fn checked(device: &Device, address: u64) -> Result<u64> {
    // SAFETY: The device is valid.
    match unsafe { bindings::rust_ib_dma_mapping_error(device.as_raw(), address) } {
        0 => Ok(address),
        _ => Err(ENOMEM),
    }
}

/// One place in memory, as the CPU and the adapter each address it.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    cpu: *mut u8,
    pub(crate) dma: u64,
}

/// Equal buffers that stay mapped for life, and share no cache line.
///
/// Each is owned by the CPU or by the adapter. The queue that uses them knows by which.
///
/// # Invariants
///
/// Each of `chunks` is an initialised allocation of `CHUNK_SIZE` bytes, mapped for `device` in
/// `direction`. Each of `buffers` is `size` bytes within one of them, and none overlap.
pub(crate) struct Buffers {
    buffers: KVVec<Location>,
    chunks: KVVec<Location>,
    size: usize,
    direction: Direction,
    device: Loan<Device>,
}

// SAFETY: It owns its memory, which any task may unmap and free.
unsafe impl Send for Buffers {}
// SAFETY: The memory is reached only through unsafe methods, whose callers own the buffer.
unsafe impl Sync for Buffers {}

impl Buffers {
    /// Makes `count` zeroed buffers, all owned by the CPU.
    pub(crate) fn new(
        device: &Loan<Device>,
        count: usize,
        size: usize,
        direction: Direction,
    ) -> Result<Self> {
        if count == 0 || size == 0 || size > CHUNK_SIZE {
            return Err(EINVAL);
        }
        // SAFETY: It reads a property of the CPU.
        let line = unsafe { bindings::rust_ib_dma_cache_alignment() } as usize;
        let stride = size.next_multiple_of(line);
        let per_chunk = CHUNK_SIZE / stride;

        let mut this = Self {
            buffers: KVVec::with_capacity(count, GFP_KERNEL)?,
            chunks: KVVec::with_capacity(count.div_ceil(per_chunk), GFP_KERNEL)?,
            size,
            direction,
            device: device.clone(),
        };
        while this.buffers.len() < count {
            let chunk = this.add_chunk()?;
            for offset in (0..per_chunk)
                .take(count - this.buffers.len())
                .map(|at| at * stride)
            {
                let buffer = Location {
                    cpu: chunk.cpu.wrapping_add(offset),
                    dma: chunk.dma + offset as u64,
                };
                this.buffers.push(buffer, GFP_KERNEL)?;
                // SAFETY: Mapping gave the buffer to the adapter, which has not been told of it.
                unsafe { this.take_from_device(buffer, size) };
            }
        }
        Ok(this)
    }

    fn add_chunk(&mut self) -> Result<Location> {
        self.chunks.reserve(1, GFP_KERNEL)?;
        // `kmalloc` aligns a power of two to its size, and so to cache lines.
        let mut memory = KVec::<u8>::zeroed(CHUNK_SIZE, GFP_KERNEL | __GFP_NOWARN)?;
        let cpu = memory.as_mut_ptr();
        // SAFETY: The memory is from `kmalloc`, and `drop` unmaps it before freeing it.
        let dma = checked(&self.device, unsafe {
            bindings::rust_ib_dma_map_single(
                self.device.as_raw(),
                cpu.cast(),
                CHUNK_SIZE,
                self.direction,
            )
        })?;
        let (cpu, _, _) = memory.into_raw_parts();
        let chunk = Location { cpu, dma };
        self.chunks.push(chunk, GFP_KERNEL)?;
        Ok(chunk)
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.buffers.len()
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The index of the buffer that a queue's `turn`th work request uses.
    #[inline]
    pub(crate) fn index_of(&self, turn: u64) -> usize {
        // There is at least one buffer.
        (turn % self.buffers.len() as u64) as usize
    }

    /// The buffer at a result of [`Self::index_of`].
    #[inline]
    pub(crate) fn at(&self, index: usize) -> Location {
        self.buffers[index]
    }

    /// The bytes of a buffer.
    ///
    /// # Safety
    ///
    /// `buffer` must be one of `self`'s, owned by the CPU, and not otherwise referred to while
    /// the result lives.
    #[inline]
    #[expect(clippy::mut_from_ref)]
    pub(crate) unsafe fn bytes(&self, buffer: Location) -> &mut [u8] {
        // SAFETY: The bytes are initialised by the type invariant, and the caller's alone.
        unsafe { slice::from_raw_parts_mut(buffer.cpu, self.size) }
    }

    /// Passes a buffer, of which the CPU touched `length` bytes, to the adapter.
    ///
    /// # Safety
    ///
    /// `buffer` must be one of `self`'s and owned by the CPU, and `length` at most its size.
    #[inline]
    pub(crate) unsafe fn give_to_device(&self, buffer: Location, length: usize) {
        let device = self.device.as_raw();
        // SAFETY: The range lies in a mapping of this direction, by the type invariant.
        unsafe { bindings::rust_ib_dma_sync_for_device(device, buffer.dma, length, self.direction) }
    }

    /// Passes a buffer, of which the adapter touched `length` bytes, to the CPU.
    ///
    /// # Safety
    ///
    /// `buffer` must be one of `self`'s that the adapter has finished with, and `length` at most
    /// its size.
    #[inline]
    pub(crate) unsafe fn take_from_device(&self, buffer: Location, length: usize) {
        let device = self.device.as_raw();
        // SAFETY: The range lies in a mapping of this direction, by the type invariant.
        unsafe { bindings::rust_ib_dma_sync_for_cpu(device, buffer.dma, length, self.direction) }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        let device = self.device.as_raw();
        for chunk in &self.chunks {
            // SAFETY: By the type invariant this is the mapping and the vector of `add_chunk`. The
            // QP that owns `self` has been destroyed, so the adapter has finished with them.
            unsafe {
                bindings::rust_ib_dma_unmap_single(device, chunk.dma, CHUNK_SIZE, self.direction);
                drop(KVec::from_raw_parts(chunk.cpu, CHUNK_SIZE, CHUNK_SIZE));
            }
        }
    }
}

/// Bytes within one page, which an adapter can read where they are.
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
    pub(crate) unsafe fn new(page: NonNull<bindings::page>, offset: usize, length: usize) -> Self {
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
        // pages. No reference is made to it, because a congestion map changes as it is read.
        unsafe {
            let page = bindings::rust_ib_page_address(self.page.as_ptr()).cast::<u8>();
            kernel::bindings::memcpy(to.as_mut_ptr().cast(), page.add(self.offset).cast(), length);
        }
        length
    }

    /// The number of bytes.
    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }
}

/// A [`PageSpan`] that belongs to an adapter until it is dropped, which may be in any context.
///
/// # Invariants
///
/// It holds a reference to `page`, and `dma` maps `length` bytes of it towards `device`.
pub(crate) struct MappedSpan {
    page: NonNull<bindings::page>,
    pub(crate) dma: u64,
    pub(crate) length: usize,
    device: NonNull<Device>,
}

// SAFETY: Any context may unmap a page and put it.
unsafe impl Send for MappedSpan {}

impl MappedSpan {
    /// Maps `span`. Any context.
    ///
    /// # Safety
    ///
    /// `device` must outlive the result.
    #[inline]
    pub(crate) unsafe fn new(device: &Device, span: PageSpan<'_>) -> Result<Self> {
        let PageSpan {
            page,
            offset,
            length,
            ..
        } = span;
        // SAFETY: The range is valid by the invariant of `span`.
        let dma = checked(device, unsafe {
            bindings::rust_ib_dma_map_page(
                device.as_raw(),
                page.as_ptr(),
                offset,
                length,
                TO_DEVICE,
            )
        })?;
        // SAFETY: The page has a reference, by the invariant of `span`.
        unsafe { bindings::rust_ib_get_page(page.as_ptr()) };
        Ok(Self {
            page,
            dma,
            length,
            device: device.into(),
        })
    }
}

impl Drop for MappedSpan {
    fn drop(&mut self) {
        // SAFETY: The mapping and the reference are ours, and the device outlives `self`.
        unsafe {
            let device = self.device.as_ref().as_raw();
            bindings::rust_ib_dma_unmap_page(device, self.dma, self.length, TO_DEVICE);
            bindings::rust_ib_put_page(self.page.as_ptr());
        }
    }
}
