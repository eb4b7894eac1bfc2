// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Protection domains.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use crate::device::Device;
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    task::might_sleep,
};
use os::{bindings, loan::Loan};

/// A protection domain, which keeps its device from being removed.
///
/// # Invariants
///
/// `raw` is a domain of `device` that only `drop` frees.
pub struct ProtectionDomain {
    raw: *mut bindings::ib_pd,
    send_mrs: Atomic<isize>,
    device: Loan<Device>,
}

// SAFETY: Any task may free a domain.
unsafe impl Send for ProtectionDomain {}
// SAFETY: The verbs may use one domain from many tasks.
unsafe impl Sync for ProtectionDomain {}

impl ProtectionDomain {
    /// A domain that gives peers access to no memory.
    pub fn new(device: Loan<Device>) -> Result<Self> {
        might_sleep();
        // SAFETY: The device is valid while it is lent.
        let raw = from_err_ptr(unsafe { bindings::rust_ib_alloc_pd(device.as_raw()) })?;
        // INVARIANT: The domain was just made on this device.
        Ok(Self {
            raw,
            send_mrs: Atomic::new(0),
            device,
        })
    }

    /// The domain's device. Any context.
    #[inline]
    pub fn device(&self) -> &Loan<Device> {
        &self.device
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::ib_pd {
        self.raw
    }

    /// How many MRs its send queues have.
    pub(crate) fn send_mrs(&self) -> usize {
        self.send_mrs.load(Relaxed) as usize
    }

    pub(crate) fn count_send_mrs(&self, change: isize) {
        self.send_mrs.add(change, Relaxed);
    }

    /// The key for any DMA address, in local work requests.
    pub(crate) fn local_key(&self) -> u32 {
        // SAFETY: The field is set when the domain is made.
        unsafe { (*self.raw).local_dma_lkey }
    }
}

impl Drop for ProtectionDomain {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is ours by the type invariant, and each of its QPs held a reference to `self`.
        unsafe { bindings::rust_ib_dealloc_pd(self.raw) }
    }
}
