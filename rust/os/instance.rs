// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The way back to Rust data from C callbacks that are given no context.

use core::ptr::{self, NonNull};
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full, Release},
};

/// Where the one registered `T` is found. It is meant to be a `static`.
pub struct Instance<T>(Atomic<*mut T>);

// SAFETY: It only ever yields a raw pointer, from which users make shared references.
unsafe impl<T: Sync> Sync for Instance<T> {}

impl<T> Instance<T> {
    /// An empty one.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()))
    }

    /// Fails with `EBUSY` if it is taken.
    pub fn claim(&self, value: *const T) -> Result {
        let value = value.cast_mut();
        let claimed = self.0.cmpxchg(ptr::null_mut(), value, Full);
        claimed.map(drop).map_err(|_| EBUSY)
    }

    /// Empties it.
    pub fn release(&self) {
        self.0.store(ptr::null_mut(), Release);
    }

    /// The value that has claimed it. The caller must know that this is still there.
    pub fn get(&self) -> Option<NonNull<T>> {
        NonNull::new(self.0.load(Acquire))
    }
}
