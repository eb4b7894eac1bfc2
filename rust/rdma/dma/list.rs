// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Pinned pages, mapped for an adapter.

use crate::device::Device;
use core::ops::Range;
use kernel::{
    dma::{DataDirection, DmaAddress},
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
};
use os::{bindings, loan::Loan};

/// A mapped scatterlist. It may be made, used and dropped in any context.
///
/// # Invariants
///
/// `entries` is an array of `count` entries that outlives `self`. They are mapped for `device`
/// with `direction` and `attributes`, as `segments` runs of bus addresses.
pub(crate) struct MappedList {
    entries: *mut bindings::scatterlist,
    count: c_int,
    segments: usize,
    direction: DataDirection,
    attributes: c_ulong,
    device: Loan<Device>,
}

// SAFETY: Any context may sync and unmap a list.
unsafe impl Send for MappedList {}
// SAFETY: `&self` only reads the array, and the DMA API allows syncs side by side.
unsafe impl Sync for MappedList {}

impl MappedList {
    /// Maps a list. If `synced`, that passes it to the adapter and dropping it passes it back.
    /// Otherwise only [`Self::sync`] does.
    ///
    /// # Safety
    ///
    /// `entries` must be an array of `count` entries whose pages are pinned. The array must be the
    /// result's alone, and outlive it. The adapter must have finished when it is dropped.
    pub(crate) unsafe fn new(
        device: &Loan<Device>,
        entries: *mut bindings::scatterlist,
        count: usize,
        direction: DataDirection,
        synced: bool,
    ) -> Result<Self> {
        let count = c_int::try_from(count)?;
        let attributes = if synced {
            0
        } else {
            bindings::DMA_ATTR_SKIP_CPU_SYNC as c_ulong
        };
        // SAFETY: The caller vouches for the list.
        let segments = unsafe {
            bindings::rust_ib_dma_map_sg(
                device.as_raw(),
                entries,
                count,
                direction as u32,
                attributes,
            )
        };
        match usize::try_from(segments) {
            // INVARIANT: The caller vouches for the array, which was just mapped.
            Ok(segments @ 1..) => Ok(Self {
                entries,
                count,
                segments,
                direction,
                attributes,
                device: device.clone(),
            }),
            _ => Err(ENOMEM),
        }
    }

    /// Gives `mr` exactly the bytes at `range`, which starts in the first of these whole pages and
    /// ends in the last. rdmavt fixes an MR's bounds here, and not when it is registered.
    ///
    /// # Safety
    ///
    /// `mr` must be a free MR of the list's device that nothing else uses.
    pub(crate) unsafe fn map_to(
        &mut self,
        mr: *mut bindings::ib_mr,
        range: Range<usize>,
    ) -> Result {
        let (_, length) = self.segment(self.segments - 1).ok_or(EINVAL)?;
        let tail = (range.end.next_multiple_of(PAGE_SIZE) - range.end) as u32;
        let (segments, mut offset) = (c_int::try_from(self.segments)?, range.start as c_uint);
        // SAFETY: The entry is mapped, and has its length again before anything else sees it.
        let taken = unsafe {
            let last = self.entries.add(self.segments - 1);
            bindings::rust_ib_set_sg_dma_len(last, length.saturating_sub(tail));
            let page_size = PAGE_SIZE as c_uint;
            let taken = bindings::ib_map_mr_sg(mr, self.entries, segments, &mut offset, page_size);
            bindings::rust_ib_set_sg_dma_len(last, length);
            taken
        };
        to_result(taken)?;
        (taken == segments).then_some(()).ok_or(EINVAL)
    }

    /// Keeps the pages for good, for an adapter that may never let go of them.
    pub(crate) fn leak_pages(&self) {
        for at in 0..self.count as usize {
            // SAFETY: The entry is within the array, and its page is pinned.
            unsafe { bindings::rust_ib_get_page(bindings::rust_ib_sg_page(self.entries.add(at))) };
        }
    }

    /// Whether the mapping is only arithmetic, with nothing to sync and nothing to undo.
    fn is_stateless(&self) -> bool {
        // SAFETY: The device is valid, and the list has been mapped, as the answer requires.
        !unsafe { bindings::rust_ib_dma_need_unmap(self.device.as_raw()) }
    }

    /// Whether the CPU sees what the adapter writes without a sync, unlike on bounce buffers.
    pub(crate) fn is_coherent(&self) -> bool {
        if self.is_stateless() {
            return true;
        }
        let mut runs = (0..).map_while(|index| self.segment(index));
        // SAFETY: Each address is of a mapping for the device.
        !runs.any(|(start, _)| unsafe {
            bindings::rust_ib_dma_need_sync(self.device.as_raw(), start)
        })
    }

    /// The runs from `index` on, as an array and its length.
    pub(crate) fn segments_from(&self, index: usize) -> (*mut bindings::scatterlist, usize) {
        let rest = self.segments.saturating_sub(index);
        (self.entries.wrapping_add(index), rest)
    }

    /// The bus address and the length of a run, if there is one at `index`.
    #[inline]
    pub(crate) fn segment(&self, index: usize) -> Option<(DmaAddress, u32)> {
        // SAFETY: The entry is within the array, and is mapped.
        (index < self.segments).then(|| unsafe {
            let entry = self.entries.add(index);
            ((*entry).dma_address, bindings::rust_ib_sg_dma_len(entry))
        })
    }

    /// Passes the bytes at `range` of a list of whole pages to the adapter, or to the CPU.
    ///
    /// The rest of the first and last page is left alone. A bounce buffer would otherwise
    /// overwrite what the process keeps there.
    pub(crate) fn sync(&self, range: Range<usize>, for_device: bool) {
        let sync = if for_device {
            bindings::rust_ib_dma_sync_for_device
        } else {
            bindings::rust_ib_dma_sync_for_cpu
        };
        let runs = (0..).map_while(|index| self.segment(index));
        // An IOMMU joins pages that are not neighbours, and can only sync one at a time.
        let pages =
            runs.flat_map(|(start, length)| (start..start + u64::from(length)).step_by(PAGE_SIZE));
        for (page, offset) in pages.zip((0..).step_by(PAGE_SIZE)) {
            let part = range.start.max(offset)..range.end.min(offset + PAGE_SIZE);
            if !part.is_empty() {
                let start = page + (part.start - offset) as u64;
                // SAFETY: The bytes lie within a mapping of this direction.
                unsafe {
                    sync(
                        self.device.as_raw(),
                        start,
                        part.len(),
                        self.direction as u32,
                    )
                };
            }
        }
    }
}

impl Drop for MappedList {
    fn drop(&mut self) {
        if self.is_stateless() {
            return;
        }
        // SAFETY: This is the mapping of `new`, with which the adapter has finished.
        unsafe {
            bindings::rust_ib_dma_unmap_sg(
                self.device.as_raw(),
                self.entries,
                self.count,
                self.direction as u32,
                self.attributes,
            )
        }
    }
}
