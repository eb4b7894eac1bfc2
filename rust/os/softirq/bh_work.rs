// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The scheduler for kernels that preempt softirqs. Its workqueue has a lock for that.
//!
//! C header: [`include/linux/workqueue.h`](srctree/include/linux/workqueue.h)

use super::poll::{Poll, Scheduler};
use crate::bindings;
use kernel::types::Opaque;

/// An item of `system_bh_wq`.
///
/// # Invariants
///
/// The work is initialised.
#[repr(transparent)]
pub struct BhWork(Opaque<bindings::work_struct>);

impl BhWork {
    /// Context: softirq.
    ///
    /// # Safety
    ///
    /// Only the workqueue may call it, for one that was made for `P`.
    unsafe extern "C" fn run<P: Poll<Self>>(work: *mut bindings::work_struct) {
        let this = work.cast::<Self>();
        // SAFETY: The type is transparent, and disabling waits for this call. A workqueue never
        // runs an item twice at once.
        unsafe {
            match P::poll(this) {
                Some(outcome) => P::finish(this, outcome),
                None => (*this).schedule(),
            }
        }
    }
}

impl Scheduler for BhWork {
    unsafe fn init<P: Poll<Self>>(slot: *mut Self) {
        // INVARIANT: The work is initialised here.
        // SAFETY: The caller vouches for the slot.
        unsafe {
            bindings::rust_ib_init_work(slot.cast(), Some(Self::run::<P>));
            bindings::disable_work(slot.cast());
        }
    }

    #[inline]
    fn schedule(&self) {
        // SAFETY: The work is initialised by the type invariant.
        unsafe { bindings::rust_ib_queue_bh_work(self.0.get()) }
    }

    unsafe fn enable(&self) {
        // SAFETY: The caller knows it to be disabled.
        unsafe { bindings::enable_work(self.0.get()) };
    }

    unsafe fn disable(&self) {
        // SAFETY: The work is initialised by the type invariant.
        unsafe { bindings::disable_work_sync(self.0.get()) };
    }
}
