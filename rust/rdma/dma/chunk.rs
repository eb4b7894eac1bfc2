// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Neighbouring pages that stay mapped for life.

use super::checked;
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
    /// A power of two of pages.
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

/// One place in a chunk, as the CPU and the adapter each address it.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub(crate) cpu: *mut u8,
    pub(crate) dma: DmaAddress,
}

// SAFETY: It is two addresses, and using either is unsafe.
unsafe impl Send for Buffer {}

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
    /// They must lie within a chunk that outlives `'a`, be owned by the CPU, and not otherwise be
    /// referred to during `'a`.
    #[inline]
    pub(crate) unsafe fn bytes<'a>(self, length: usize) -> &'a mut [u8] {
        // SAFETY: A chunk is initialised, and these bytes are the caller's alone.
        unsafe { slice::from_raw_parts_mut(self.cpu, length) }
    }
}

/// Makes the chunks of one queue, on its adapter's NUMA node.
#[derive(Clone)]
pub(crate) struct ChunkSource {
    device: Loan<Device>,
    size: ChunkSize,
    direction: DataDirection,
}

/// Pages that count their references one by one, and so can outlive it. Whoever tells the adapter
/// of a chunk drops it only when the adapter has let go. That may be in any context.
///
/// # Invariants
///
/// `start` is one block of initialised pages, of the size and with the mapping that `source`
/// describes. `first` is its first page, and it holds a reference to each.
pub(crate) struct Chunk {
    start: Buffer,
    first: NonNull<bindings::page>,
    source: ChunkSource,
}

// SAFETY: Any context may unmap and free it.
unsafe impl Send for Chunk {}

type AllocPages = unsafe extern "C" fn(c_int, c_uint) -> *mut bindings::page;

impl ChunkSource {
    pub(crate) fn new(
        device: &Loan<Device>,
        size: ChunkSize,
        direction: DataDirection,
    ) -> Result<Self> {
        if !size.bytes.is_power_of_two() || !(PAGE_SIZE..1 << 30).contains(&size.bytes) {
            return Err(EINVAL);
        }
        Ok(Self {
            device: device.clone(),
            size,
            direction,
        })
    }

    /// The size of each chunk.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.size.bytes
    }

    /// A zeroed chunk, which belongs to the CPU.
    pub(crate) fn make(&self) -> Result<KBox<Chunk>> {
        might_sleep();
        let chunk = self.allocate(match self.size.tries_hard {
            false => bindings::rust_ib_alloc_pages_noretry,
            true => bindings::rust_ib_alloc_pages_mayfail,
        })?;
        Ok(KBox::new(chunk, GFP_KERNEL)?)
    }

    /// The same, if memory is at hand. Any context.
    #[cold]
    pub(crate) fn make_at_once(&self) -> Option<KBox<Chunk>> {
        let chunk = self.allocate(bindings::rust_ib_alloc_pages_nowait).ok()?;
        KBox::new(chunk, GFP_NOWAIT).ok()
    }

    fn allocate(&self, alloc_pages: AllocPages) -> Result<Chunk> {
        let (device, bytes) = (self.device.as_raw(), self.bytes());
        let order = (bytes / PAGE_SIZE).trailing_zeros();
        // SAFETY: The pages are new, and are freed here unless they become a chunk. Mapping gives
        // them to the adapter, which has not been told of them.
        unsafe {
            let first = alloc_pages(bindings::rust_ib_device_node(device), order);
            let first = NonNull::new(first).ok_or(ENOMEM)?;
            bindings::split_page(first.as_ptr(), order);
            let cpu = bindings::rust_ib_page_address(first.as_ptr());
            let dma = bindings::rust_ib_dma_map_single(device, cpu, bytes, self.direction as u32);
            let start = Buffer {
                cpu: cpu.cast(),
                dma: checked(&self.device, dma)
                    .inspect_err(|_| bindings::free_pages_exact(cpu, bytes))?,
            };
            self.take_from_device(start, bytes);
            // INVARIANT: The block was just zeroed, split and mapped.
            Ok(Chunk {
                start,
                first,
                source: self.clone(),
            })
        }
    }

    /// Passes `length` bytes to the adapter.
    ///
    /// # Safety
    ///
    /// They must lie within a chunk from here, and be owned by the CPU.
    #[inline]
    pub(crate) unsafe fn give_to_device(&self, start: Buffer, length: usize) {
        let device = self.device.as_raw();
        // SAFETY: The range lies in a mapping of this direction.
        unsafe {
            bindings::rust_ib_dma_sync_for_device(device, start.dma, length, self.direction as u32)
        }
    }

    /// Passes `length` bytes to the CPU.
    ///
    /// # Safety
    ///
    /// They must lie within a chunk from here, and the adapter have finished with them.
    #[inline]
    pub(crate) unsafe fn take_from_device(&self, start: Buffer, length: usize) {
        let device = self.device.as_raw();
        // SAFETY: The range lies in a mapping of this direction.
        unsafe {
            bindings::rust_ib_dma_sync_for_cpu(device, start.dma, length, self.direction as u32)
        }
    }
}

impl Chunk {
    #[inline]
    pub(crate) fn start(&self) -> Buffer {
        self.start
    }

    /// The page that has the byte at `offset`, which is valid if the byte is in the chunk.
    #[inline]
    pub(crate) fn page(&self, offset: usize) -> *mut bindings::page {
        self.first.as_ptr().wrapping_add(offset / PAGE_SIZE)
    }

    /// Whether anything else holds one of its pages.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        let mut offsets = (0..self.source.bytes()).step_by(PAGE_SIZE);
        // SAFETY: Each page is the chunk's.
        offsets.any(|offset| unsafe { bindings::rust_ib_page_ref_count(self.page(offset)) } != 1)
    }

    /// Whether the adapter sees a copy of it, in the host's small supply of bounce buffers.
    pub(crate) fn may_be_bounced(&self) -> bool {
        // SAFETY: The address is of a mapping for the device.
        unsafe { bindings::rust_ib_dma_need_sync(self.source.device.as_raw(), self.start.dma) }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let (source, bytes) = (&self.source, self.source.bytes());
        let (device, direction) = (source.device.as_raw(), source.direction as u32);
        // SAFETY: The mapping and the references are ours. A sync would write to pages that others
        // may be reading.
        unsafe {
            bindings::rust_ib_dma_unmap_without_sync(device, self.start.dma, bytes, direction);
            bindings::free_pages_exact(self.start.cpu.cast(), bytes);
        }
    }
}
