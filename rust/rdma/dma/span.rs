// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Bytes within one page, mapped for an adapter to read.

use super::checked;
use crate::device::Device;
use core::ptr::NonNull;
use kernel::{
    dma::{DataDirection, DmaAddress},
    prelude::*,
};
use os::{bindings, span::PageSpan};

/// A [`PageSpan`] that belongs to an adapter until it is dropped, which may be in any context.
///
/// # Invariants
///
/// It holds a reference to `page`, and `dma` maps `length` bytes of it towards `device`.
pub(crate) struct MappedSpan {
    page: NonNull<bindings::page>,
    pub(crate) dma: DmaAddress,
    length: usize,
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
        let ((page, offset), length) = (span.start(), span.length());
        // SAFETY: The range is valid by the invariant of `span`.
        let dma = checked(device, unsafe {
            bindings::rust_ib_dma_map_page(
                device.as_raw(),
                page.as_ptr(),
                offset,
                length,
                DataDirection::ToDevice as u32,
            )
        })?;
        // SAFETY: The page has a reference, by the invariant of `span`.
        unsafe { bindings::rust_ib_get_page(page.as_ptr()) };
        // INVARIANT: The page was just mapped and referenced.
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
            bindings::rust_ib_dma_unmap_page(
                device,
                self.dma,
                self.length,
                DataDirection::ToDevice as u32,
            );
            bindings::rust_ib_put_page(self.page.as_ptr());
        }
    }
}
