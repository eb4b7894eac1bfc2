// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Atomics that order other memory. All their methods may be called in any context.
//!
//! The kernel's code names an ordering other than `Relaxed` only here, in [`crate::loan`] and in
//! [`crate::instance`], which `rust/rig/orderings` checks with loom.

use kernel::sync::atomic::{Acquire, Atomic, AtomicType, Full, Relaxed, Release};

/// A value whose reader also sees all that its writer did before.
pub struct Published<T: AtomicType>(Atomic<T>);

macro_rules! published {
    ($($type:ty),*) => {$(
        impl Published<$type> {
            /// The value that it has.
            #[inline]
            pub fn get(&self) -> $type {
                self.0.load(Acquire)
            }

            /// Gives it another.
            #[inline]
            pub fn set(&self, value: $type) {
                self.0.store(value, Release);
            }

            /// Both in one step.
            #[inline]
            pub fn swap(&self, value: $type) -> $type {
                self.0.xchg(value, Full)
            }
        }
    )*};
}

// The bounds that would make it generic are private to the `kernel` crate.
published!(bool, u64);

impl<T: AtomicType> Published<T> {
    /// One that starts as `value`.
    pub fn new(value: T) -> Self {
        Self(Atomic::new(value))
    }
}

/// A count of unfinished work. Whoever finds none also sees all that the work did.
///
/// Something else must order a [`Self::begin`] before the look that is to see it.
pub struct Pending(Atomic<usize>);

impl Pending {
    /// None.
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// Adds one.
    #[inline]
    pub fn begin(&self) {
        self.0.add(1, Relaxed);
    }

    /// Takes `count` off.
    #[inline]
    pub fn end(&self, count: usize) {
        self.0.fetch_sub(count, Release);
    }

    /// Whether there is any.
    #[inline]
    pub fn any(&self) -> bool {
        self.0.load(Acquire) != 0
    }
}
