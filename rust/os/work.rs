// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Deferred work that can be stopped, which the `kernel` crate's cannot.
//!
//! C header: [`include/linux/workqueue.h`](srctree/include/linux/workqueue.h)

use crate::{bindings, jiffies};
use core::ops::Deref;
use kernel::{
    container_of, prelude::*, sync::LockClassKey, task::might_sleep, time::Delta, types::Opaque,
};

/// What a [`Deferred`] runs.
pub trait Job: Send + Sync + 'static {
    /// Context: a workqueue, which may sleep, on one CPU at a time.
    fn run(&self);

    /// Asked after each run. With an answer, another follows so much later.
    fn period(&self) -> Option<Delta> {
        None
    }
}

struct Item<J> {
    work: Opaque<bindings::delayed_work>,
    job: J,
}

/// A job that runs when asked to. Dropping it cancels a run, or waits for one that has begun.
///
/// # Invariants
///
/// The work is initialised with `Self::run`.
pub struct Deferred<J: Job>(Pin<KBox<Item<J>>>);

// SAFETY: A work item belongs to no task, and `J` is `Send`.
unsafe impl<J: Job> Send for Deferred<J> {}
// SAFETY: The workqueue locks the item, and `J` is `Sync`.
unsafe impl<J: Job> Sync for Deferred<J> {}

impl<J: Job> Deferred<J> {
    /// A job that is not yet scheduled.
    ///
    /// Each kind needs a `class` of its own, or lockdep takes a wait for one as a wait for all.
    pub fn new(job: J, name: &'static CStr, class: Pin<&'static LockClassKey>) -> Result<Self> {
        might_sleep();
        let work = Opaque::uninit();
        let item = KBox::pin(Item { work, job }, GFP_KERNEL)?;
        let work = item.work.get();
        // SAFETY: The item is pinned, and nothing uses it yet. The name and the class are static.
        unsafe {
            bindings::rust_ib_init_delayed_work(work, Some(Self::run));
            bindings::rust_ib_set_work_class(work, name.as_char_ptr(), class.as_ptr().cast());
        }
        // INVARIANT: The work was just initialised.
        Ok(Self(item))
    }

    /// Has it run at once, also if it was to run later. Any context.
    pub fn run_now(&self) {
        // SAFETY: The work is initialised by the type invariant.
        unsafe { bindings::rust_ib_mod_delayed_work(self.0.work.get(), 0) }
    }

    /// Has it run after `delay`, unless it is scheduled already. Any context.
    pub fn run_within(&self, delay: Delta) {
        // SAFETY: The work is initialised by the type invariant.
        unsafe { bindings::rust_ib_queue_delayed_work(self.0.work.get(), jiffies(delay)) }
    }

    /// Calls off a run that has not begun. Any context.
    pub fn cancel(&self) {
        // SAFETY: The work is initialised by the type invariant.
        unsafe { bindings::rust_ib_cancel_delayed_work(self.0.work.get()) }
    }

    /// Waits for a run that has begun, and allows no other.
    pub fn stop(&self) {
        might_sleep();
        // SAFETY: The work is initialised by the type invariant.
        unsafe {
            // The workqueue tells lockdep only of a wait that happens, which is rare.
            bindings::rust_ib_might_flush(self.0.work.get());
            bindings::disable_delayed_work_sync(self.0.work.get());
        }
    }

    /// Context: that of [`Job::run`].
    ///
    /// # Safety
    ///
    /// Only the workqueue may call it, for the `work` of an item.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: A delayed work starts with its work, and `stop` waits for this call.
        let item = unsafe {
            let work = Opaque::cast_from(work.cast::<bindings::delayed_work>());
            &*container_of!(work, Item<J>, work)
        };
        item.job.run();
        if let Some(period) = item.job.period().map(jiffies) {
            // SAFETY: The work is initialised. Once it is being stopped, this does nothing.
            unsafe { bindings::rust_ib_queue_delayed_work(item.work.get(), period) }
        }
    }
}

impl<J: Job> Deref for Deferred<J> {
    type Target = J;

    fn deref(&self) -> &J {
        &self.0.job
    }
}

impl<J: Job> Drop for Deferred<J> {
    fn drop(&mut self) {
        self.stop();
    }
}
