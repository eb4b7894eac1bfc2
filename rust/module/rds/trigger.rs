// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Jobs that need the whole transport, and that any part of it can ask for.

use kernel::{
    prelude::*,
    static_lock_class,
    sync::{Arc, LockClassKey},
    time::Delta,
};
use os::{
    lock::SpinLockIrq,
    work::{Deferred, Job},
};
use proto::rds::failover::Millis;

struct Task(KBox<dyn Fn() + Send + Sync>);

impl Job for Task {
    fn run(&self) {
        self.0();
    }
}

/// Asks for a job, in any context. While it has none, that does nothing. A clone has the same job.
#[derive(Clone)]
pub(super) struct Trigger(Arc<SpinLockIrq<Option<Deferred<Task>>>>);

/// Dropping it takes the job from its trigger, and waits for a run that has begun.
pub(super) struct Armed(Trigger);

impl Trigger {
    pub(super) fn new() -> Result<Self> {
        Arc::pin_init(
            SpinLockIrq::new(None, c"Trigger", static_lock_class!()),
            GFP_KERNEL,
        )
        .map(Self)
    }

    /// Gives it its one job.
    pub(super) fn arm(
        &self,
        job: impl Fn() + Send + Sync + 'static,
        name: &'static CStr,
        class: Pin<&'static LockClassKey>,
    ) -> Result<Armed> {
        let job = Deferred::new(Task(KBox::new(job, GFP_KERNEL)?), name, class)?;
        *self.0.lock() = Some(job);
        Ok(Armed(self.clone()))
    }

    pub(super) fn now(&self) {
        if let Some(job) = &*self.0.lock() {
            job.run_now();
        }
    }

    /// Has it run after `delay`, unless it is scheduled already.
    pub(super) fn within(&self, delay: Millis) {
        if let Some(job) = &*self.0.lock() {
            job.run_within(Delta::from_millis(delay as i64));
        }
    }
}

impl Drop for Armed {
    fn drop(&mut self) {
        let job = self.0 .0.lock().take();
        drop(job);
    }
}
