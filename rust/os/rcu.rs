// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Waiting for grace periods.
//!
//! C header: [`include/linux/rcupdate.h`](srctree/include/linux/rcupdate.h)

use crate::bindings;
use core::sync::atomic::{compiler_fence, Ordering};

/// Sleeps until every reader that has begun has ended, and every CPU has had a full barrier.
pub fn synchronize() {
    // SAFETY: It has no requirements.
    unsafe { bindings::rust_ib_synchronize_rcu() }
}

/// Sleeps until every other task has slept of its own accord, or has been in user space.
pub fn synchronize_tasks() {
    // SAFETY: It has no requirements.
    unsafe { bindings::rust_ib_synchronize_rcu_tasks() }
}

/// A full barrier in the eyes of a task that calls [`synchronize`], at no cost. Any context.
#[inline]
pub fn barrier_for_grace_period() {
    compiler_fence(Ordering::SeqCst);
}
