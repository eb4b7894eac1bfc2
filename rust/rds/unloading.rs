// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! How unloading learns that no connection is lent, without a lock or a barrier in the data path.

use kernel::sync::atomic::{Atomic, Relaxed};
use os::{ordered::Published, rcu};

pub(crate) struct Unloading {
    has_begun: Atomic<bool>,
    /// Set by a loan that is made after that.
    lent_late: Published<bool>,
    is_quiescent: Published<bool>,
}

impl Unloading {
    pub(crate) fn new() -> Self {
        Self {
            has_begun: Atomic::new(false),
            lent_late: Published::new(false),
            is_quiescent: Published::new(false),
        }
    }

    /// Returns when every reader under RCU sees [`Self::has_begun`].
    pub(crate) fn begin(&self) {
        self.has_begun.store(true, Relaxed);
        rcu::synchronize();
    }

    /// Any context.
    #[inline]
    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    /// To be called after each loan of a connection has been counted. Any context.
    #[inline]
    pub(crate) fn note_loan(&self) {
        rcu::barrier_for_grace_period();
        if self.has_begun() {
            self.lent_late.set(true);
        }
    }

    /// Sleeps until no connection is lent, at one and the same moment. Whoever holds one can reach
    /// and lend all the others, so `wait_for_each` is repeated until nobody has.
    pub(crate) fn wait_for_loans(&self, wait_for_each: impl Fn()) {
        wait_for_each();
        while self.lent_late.swap(false) {
            wait_for_each();
        }
        self.is_quiescent.set(true);
    }

    /// Whether that wait is over, so that nothing in Rust refers to a connection.
    pub(crate) fn is_quiescent(&self) -> bool {
        self.is_quiescent.get()
    }
}
