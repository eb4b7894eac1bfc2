// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Registering a process's memory, so that peers can reach it.
//!
//! A [`Registrar`] binds pinned pages to a free [`Region`], which gives a [`Binding`]. It later
//! revokes that, which frees the region for other pages.

mod pages;
mod registrar;

pub use pages::{OfferedPages, Refused};
pub use registrar::Registrar;

use crate::{bindings, dma::MappedList, pd::ProtectionDomain};
use core::ops::Range;
use kernel::{error::from_err_ptr, prelude::*, sync::Arc};
use pages::PinnedPages;

/// A memory region for fast registration. Dropping it ends all access through it.
///
/// # Invariants
///
/// `raw` is a region of the domain for `capacity` pages, which only `drop` frees.
pub struct Region {
    raw: *mut bindings::ib_mr,
    capacity: usize,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: Any task may free a region.
unsafe impl Send for Region {}

impl Region {
    /// A free region.
    pub fn new(domain: &Arc<ProtectionDomain>, capacity: usize) -> Result<Self> {
        let (kind, pages) = (bindings::IB_MR_TYPE_MEM_REG, capacity.try_into()?);
        // SAFETY: The domain is valid, and the region will hold it.
        let raw = from_err_ptr(unsafe { bindings::ib_alloc_mr(domain.as_raw(), kind, pages) })?;
        Ok(Self {
            raw,
            capacity,
            domain: domain.clone(),
        })
    }

    /// The most pages that it can have. Any context.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Its device. Any context.
    pub fn device(&self) -> &crate::device::Device {
        self.domain.device()
    }

    /// The key by which peers name it. Any context.
    pub fn key(&self) -> u32 {
        // SAFETY: The region is valid, and only `set_key` changes the field.
        unsafe { (*self.raw).rkey }
    }

    /// Sets the lower 8 bits of the key for its next binding, and returns that key. Any context.
    pub fn set_key(&mut self, bits: u8) -> u32 {
        // SAFETY: The region is valid, and ours alone.
        unsafe { bindings::rust_ib_update_key(self.raw, bits) };
        self.key()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: It is ours by the type invariant, and no work request that names it is pending.
        unsafe { bindings::rust_ib_dereg_mr(self.raw) };
    }
}

/// Memory that peers can reach. Dropping it, which may sleep, frees the region first.
pub struct Binding {
    region: Region,
    mapped: MappedList,
    range: Range<usize>,
    _pinned: PinnedPages,
}

impl Binding {
    /// Its region. Any context.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Has the CPU see what peers wrote, or the adapter what the CPU did. Any context.
    pub fn sync(&self, for_device: bool) {
        self.mapped.sync(self.range.clone(), for_device);
    }
}
