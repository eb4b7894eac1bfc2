// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Telling the connection manager that data has arrived.

use core::ptr;
use kernel::{
    prelude::*,
    static_lock_class,
    sync::atomic::{Atomic, Relaxed},
};
use os::{
    bindings,
    work::{Deferred, Job},
};

/// ib_cm nests a lock that it takes with interrupts on inside the id's, so only a task may notify.
struct Notice(Atomic<*mut bindings::rdma_cm_id>);

// SAFETY: It is only a pointer, and the CM locks the id.
unsafe impl Send for Notice {}
// SAFETY: As for `Send`.
unsafe impl Sync for Notice {}

impl Job for Notice {
    fn run(&self) {
        // SAFETY: The id is valid, by the notifier's invariant. It fails harmlessly if established.
        unsafe { bindings::rdma_notify(self.0.load(Relaxed), bindings::IB_EVENT_COMM_EST) };
    }
}

/// What can be done to an id from outside its handler.
///
/// # Invariants
///
/// It is lent only between [`Self::attach`] and [`Self::detach`], when its id is valid.
pub struct Notifier(Deferred<Notice>);

impl Notifier {
    pub(super) fn new() -> Result<Self> {
        let notice = Notice(Atomic::new(ptr::null_mut()));
        Deferred::new(notice, c"Notice", static_lock_class!()).map(Self)
    }

    /// Makes it ready to be lent.
    ///
    /// # Safety
    ///
    /// `id` must stay valid until [`Self::detach`] returns.
    pub(super) unsafe fn attach(&self, id: *mut bindings::rdma_cm_id) {
        let Notice(place) = &*self.0;
        // INVARIANT: The caller keeps the id valid, and lends `self` only from now on.
        place.store(id, Relaxed);
    }

    /// Ends its use of the id.
    pub(super) fn detach(&self) {
        self.0.stop();
    }

    pub(super) fn id(&self) -> *mut bindings::rdma_cm_id {
        let Notice(place) = &*self.0;
        place.load(Relaxed)
    }

    /// Reports that data has arrived, which stands for a confirmation that was lost. Any context.
    pub fn data_arrived(&self) {
        self.0.run_now();
    }
}
