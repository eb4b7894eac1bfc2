// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Spinlocks for data that tasks share with softirqs, and with interrupt handlers.
//!
//! With `PREEMPT_RT` both may sleep, and hold off nothing: those contexts are threads there.
//!
//! C header: [`include/linux/spinlock.h`](srctree/include/linux/spinlock.h)

use crate::bindings;
use kernel::{
    prelude::*,
    sync::lock::{spinlock::SpinLockBackend, Backend, Lock},
};

/// A spinlock that holds off softirqs, but not interrupts. Not for use with interrupts off.
pub type SpinLockBh<T> = Lock<T, SpinLockBhBackend>;

/// The backend of [`SpinLockBh`].
pub struct SpinLockBhBackend;

// SAFETY: A `spinlock_t` gives mutual exclusion, and the default `relock` calls `lock`.
unsafe impl Backend for SpinLockBhBackend {
    type State = <SpinLockBackend as Backend>::State;
    type GuardState = ();

    unsafe fn init(
        lock: *mut Self::State,
        name: *const c_char,
        key: *mut kernel::bindings::lock_class_key,
    ) {
        // SAFETY: The contract is the same.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut Self::State) {
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::rust_ib_spin_lock_bh(lock.cast()) }
    }

    #[inline]
    unsafe fn try_lock(lock: *mut Self::State) -> Option<()> {
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::rust_ib_spin_trylock_bh(lock.cast()) }.then_some(())
    }

    #[inline]
    unsafe fn unlock(lock: *mut Self::State, (): &()) {
        // SAFETY: The caller holds the lock.
        unsafe { bindings::rust_ib_spin_unlock_bh(lock.cast()) }
    }

    unsafe fn assert_is_held(lock: *mut Self::State) {
        // SAFETY: The contract is the same.
        unsafe { SpinLockBackend::assert_is_held(lock) }
    }
}

/// A spinlock that holds off interrupts, for any context. Guards must be dropped in the opposite
/// order of their making, or interrupts come back too early.
pub type SpinLockIrq<T> = Lock<T, SpinLockIrqBackend>;

/// The backend of [`SpinLockIrq`].
pub struct SpinLockIrqBackend;

// SAFETY: A `spinlock_t` gives mutual exclusion, and the default `relock` calls `lock`.
unsafe impl Backend for SpinLockIrqBackend {
    type State = <SpinLockBackend as Backend>::State;
    type GuardState = c_ulong;

    unsafe fn init(
        lock: *mut Self::State,
        name: *const c_char,
        key: *mut kernel::bindings::lock_class_key,
    ) {
        // SAFETY: The contract is the same.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut Self::State) -> c_ulong {
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::rust_ib_spin_lock_irqsave(lock.cast(), 0) }
    }

    #[inline]
    unsafe fn try_lock(lock: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::rust_ib_spin_trylock_irqsave(lock.cast(), &mut flags) }.then_some(flags)
    }

    #[inline]
    unsafe fn unlock(lock: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller holds the lock, and these flags came with it.
        unsafe { bindings::rust_ib_spin_unlock_irqrestore(lock.cast(), *flags) }
    }

    unsafe fn assert_is_held(lock: *mut Self::State) {
        // SAFETY: The contract is the same.
        unsafe { SpinLockBackend::assert_is_held(lock) }
    }
}
