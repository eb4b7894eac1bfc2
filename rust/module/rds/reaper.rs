// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Destroying CM ids that wait for the SA, so that no connection has to.

use kernel::{new_mutex, prelude::*, static_lock_class, sync::Mutex};
use os::work::{Deferred, Job};
use rdma::cm::Id;

struct Ids(Pin<KBox<Mutex<KVec<Id>>>>);

impl Job for Ids {
    fn run(&self) {
        let ids = core::mem::take(&mut *self.0.lock());
        drop(ids);
    }
}

pub(super) struct Reaper(Deferred<Ids>);

impl Reaper {
    pub(super) fn new() -> Result<Self> {
        let ids = Ids(KBox::pin_init(new_mutex!(KVec::new()), GFP_KERNEL)?);
        Deferred::new(ids, c"Reaper", static_lock_class!()).map(Self)
    }

    /// Drops the id's handler now, and the id itself now or later.
    pub(super) fn destroy(&self, id: Id) {
        if id.disown() {
            let mut ids = self.0 .0.lock();
            if ids.reserve(1, GFP_KERNEL).is_ok() && ids.push_within_capacity(id).is_ok() {
                self.0.run_now();
            }
        }
    }
}
