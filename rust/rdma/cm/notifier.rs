// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Telling the connection manager that data has arrived.

use crate::bindings;
use core::ptr;
use kernel::{
    container_of,
    sync::atomic::{Atomic, Relaxed},
    types::Opaque,
};

/// What can be done to an id from outside its handler.
///
/// # Invariants
///
/// It is lent only between [`Self::attach`] and [`Self::detach`]. `work` is then initialised, and
/// `id` is valid.
pub struct Notifier {
    id: Atomic<*mut bindings::rdma_cm_id>,
    work: Opaque<bindings::work_struct>,
}

// SAFETY: Neither an id nor a work item belongs to a task.
unsafe impl Send for Notifier {}
// SAFETY: The CM locks the id, and the workqueue the item.
unsafe impl Sync for Notifier {}

impl Notifier {
    pub(super) fn new() -> Self {
        Self {
            id: Atomic::new(ptr::null_mut()),
            work: Opaque::uninit(),
        }
    }

    /// Makes it ready to be lent.
    ///
    /// # Safety
    ///
    /// Once only. `id` must stay valid, and `self` in place, until [`Self::detach`] returns.
    pub(super) unsafe fn attach(&self, id: *mut bindings::rdma_cm_id) {
        self.id.store(id, Relaxed);
        // SAFETY: Nothing uses the item yet, and it stays in place.
        unsafe { bindings::rust_ib_init_work(self.work.get(), Some(Self::notify)) }
    }

    /// Ends its use of the id.
    pub(super) fn detach(&self) {
        if !self.id().is_null() {
            // SAFETY: With an id, the item is initialised.
            unsafe { bindings::disable_work_sync(self.work.get()) };
        }
    }

    pub(super) fn id(&self) -> *mut bindings::rdma_cm_id {
        self.id.load(Relaxed)
    }

    /// Reports that data has arrived, which stands for a confirmation that was lost. Any context.
    pub fn data_arrived(&self) {
        // ib_cm nests a lock that it takes with interrupts on inside the id's, so only a task may
        // take the id's.
        // SAFETY: The item is initialised by the type invariant.
        unsafe { bindings::rust_ib_queue_work(self.work.get()) }
    }

    /// Context: a workqueue, which may sleep.
    ///
    /// # Safety
    ///
    /// Only the workqueue may call it, for the `work` of a notifier.
    unsafe extern "C" fn notify(work: *mut bindings::work_struct) {
        // SAFETY: `detach` waits for this call. It fails harmlessly on an established id.
        unsafe {
            let this = &*container_of!(Opaque::cast_from(work), Self, work);
            bindings::rdma_notify(this.id(), bindings::IB_EVENT_COMM_EST);
        }
    }
}
