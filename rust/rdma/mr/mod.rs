// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Memory regions, through which peers reach this host's memory.
//!
//! A [`Registrar`] gives pages to a free [`Mr`], which makes a [`RegisteredMr`]. It later
//! invalidates that, which frees the MR for other pages.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

mod channel;
mod mapping;
mod registrar;

pub use mapping::Syncer;
pub use registrar::{Batch, Registrar};

use crate::pd::ProtectionDomain;
use core::mem::{self, ManuallyDrop};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
    task::might_sleep,
};
use mapping::Mapping;
use os::bindings;

/// What peers may do with an MR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// RDMA READ.
    Read,
    /// RDMA READ and WRITE.
    ReadWrite,
    /// Those and atomics, where the adapter has them and the CPU would see their results.
    All,
}

/// A memory region for fast registration. Dropping it ends all access through it.
///
/// # Invariants
///
/// `raw` is an MR of the domain for `capacity` pages, which only `drop` frees.
pub struct Mr {
    raw: *mut bindings::ib_mr,
    capacity: usize,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: Any task may free an MR.
unsafe impl Send for Mr {}

impl Mr {
    /// A free MR.
    pub fn new(domain: &Arc<ProtectionDomain>, capacity: usize) -> Result<Self> {
        might_sleep();
        let (kind, pages) = (bindings::IB_MR_TYPE_MEM_REG, capacity.try_into()?);
        // SAFETY: The domain is valid, and the MR will hold it.
        let raw = from_err_ptr(unsafe { bindings::ib_alloc_mr(domain.as_raw(), kind, pages) })?;
        // INVARIANT: The MR was just made, in this domain and for so many pages.
        Ok(Self {
            raw,
            capacity,
            domain: domain.clone(),
        })
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::ib_mr {
        self.raw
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
        // SAFETY: The MR is valid, and only `set_key` changes the field.
        unsafe { (*self.raw).rkey }
    }

    /// Sets the lower 8 bits of the key for its next registration, and returns that key. Any
    /// context.
    pub fn set_key(&mut self, bits: u8) -> u32 {
        // SAFETY: The MR is valid, and ours alone.
        unsafe { bindings::rust_ib_update_key(self.raw, bits) };
        self.key()
    }

    /// Frees it. After an error peers may still reach its pages, and it holds its domain for good.
    fn deregister(self) -> Result {
        let this = ManuallyDrop::new(self);
        // SAFETY: It is not dropped, so the MR is freed and the domain moved out only once.
        unsafe {
            let domain = core::ptr::read(&this.domain);
            dereg(this.raw).inspect_err(|_| mem::forget(domain))
        }
    }
}

/// # Safety
///
/// `raw` must be the caller's and not be used again, and no work request may name it.
unsafe fn dereg(raw: *mut bindings::ib_mr) -> Result {
    might_sleep();
    // SAFETY: The caller vouches for it.
    to_result(unsafe { bindings::rust_ib_dereg_mr(raw) })
        .inspect_err(|error| pr_err!("an MR cannot be freed, and keeps its pages: {error:?}\n"))
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: It is ours by the type invariant, and no work request that names it is pending.
        if unsafe { dereg(self.raw) }.is_err() {
            mem::forget(self.domain.clone());
        }
    }
}

/// Pages, and their mapping, which goes first.
struct MappedPages<P> {
    mapping: Mapping,
    pages: P,
}

/// Pages that peers can reach. Dropping it frees the MR first.
///
/// # Invariants
///
/// The pages are mapped, and only `mr` gives access to them. `drop` or [`Self::into_parts`] takes
/// each of the two.
pub struct RegisteredMr<P> {
    mr: ManuallyDrop<Mr>,
    memory: ManuallyDrop<MappedPages<P>>,
    access: Access,
}

impl<P> RegisteredMr<P> {
    /// Its MR. Any context.
    pub fn mr(&self) -> &Mr {
        &self.mr
    }

    /// What peers may do, which may be less than was asked for. Any context.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Its pages. Any context.
    pub fn pages(&self) -> &P {
        &self.memory.pages
    }

    /// Has the CPU see what peers wrote, or the adapter what the CPU did. Any context.
    pub fn sync(&self, for_device: bool) {
        self.memory.mapping.sync(for_device);
    }

    /// A way to sync without `self`, unless there is never anything to do. Any context.
    pub fn syncer(&self) -> Option<Syncer> {
        self.memory.mapping.syncer()
    }

    /// # Safety
    ///
    /// The MR must have been invalidated.
    unsafe fn into_parts(self) -> (Mr, MappedPages<P>) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: It is not dropped, so nothing else takes them.
        unsafe {
            (
                ManuallyDrop::take(&mut this.mr),
                ManuallyDrop::take(&mut this.memory),
            )
        }
    }
}

impl<P> Drop for RegisteredMr<P> {
    fn drop(&mut self) {
        // SAFETY: Neither is used again, and the pages go only if no peer can reach them.
        unsafe {
            if ManuallyDrop::take(&mut self.mr).deregister().is_ok() {
                ManuallyDrop::drop(&mut self.memory);
            }
        }
    }
}
