// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Counted references whose owner waits for them.
//!
//! A device or a connection goes away when C says so, not when Rust has finished with it.
//! Lending it makes that moment wait. Unlike the last `Arc`, a loan can be returned in any context.
//!
//! C header: [`include/linux/wait_bit.h`](srctree/include/linux/wait_bit.h)

use crate::bindings;
use core::{ops::Deref, ptr::NonNull};
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed},
    task::might_sleep,
};

/// The number of loans that are out. Forgetting loans cannot make 64 bits wrap.
#[repr(transparent)]
pub struct Loans(Atomic<i64>);

impl Loans {
    /// None.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// Lends `value`.
    ///
    /// # Safety
    ///
    /// `self` and `value` must stay valid and in place until a later [`Self::wait`] returns.
    #[inline]
    pub unsafe fn lend<T>(&self, value: &T) -> Loan<T> {
        self.0.add(1, Relaxed);
        // INVARIANT: The loan was just counted, and the caller waits for it.
        Loan {
            value: value.into(),
            loans: self.into(),
        }
    }

    /// Sleeps until every loan is back.
    pub fn wait(&self) {
        might_sleep();
        if self.0.load(Acquire) != 0 {
            // SAFETY: `Atomic<i64>` has the layout of `atomic64_t`.
            unsafe { bindings::rust_ib_wait_for_zero(self.0.as_ptr().cast()) }
        }
    }
}

/// A reference that its owner waits for. It may be cloned and dropped in any context.
///
/// # Invariants
///
/// `loans` counts this loan, and both pointers are valid while it does.
pub struct Loan<T> {
    value: NonNull<T>,
    loans: NonNull<Loans>,
}

// SAFETY: A loan is a shared reference with an atomic count.
unsafe impl<T: Sync> Send for Loan<T> {}
// SAFETY: As for `Send`.
unsafe impl<T: Sync> Sync for Loan<T> {}

impl<T> Deref for Loan<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: Valid by the type invariant.
        unsafe { self.value.as_ref() }
    }
}

impl<T> Clone for Loan<T> {
    fn clone(&self) -> Self {
        // SAFETY: The owner has yet to see the count at 0, so it will wait for the new loan too.
        unsafe { self.loans.as_ref().lend(&**self) }
    }
}

impl<T> Drop for Loan<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The count is valid up to the decrement, and the wake-up after it only hashes
        // the address.
        unsafe { bindings::rust_ib_decrement_and_wake(self.loans.as_ptr().cast()) }
    }
}

/// The owner of a value that is lent out. Dropping it waits for the loans.
///
/// # Invariants
///
/// The pointer came from a box, which only `drop` frees.
pub struct Lender<T>(NonNull<(Loans, T)>);

// SAFETY: It owns a `T`, and shares it through loans.
unsafe impl<T: Send + Sync> Send for Lender<T> {}
// SAFETY: It gives out only shared references.
unsafe impl<T: Sync> Sync for Lender<T> {}

impl<T> Lender<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T) -> Result<Self> {
        might_sleep();
        let boxed = KBox::new((Loans::new(), value), GFP_KERNEL)?;
        // INVARIANT: The pointer is from a new box.
        Ok(Self(KBox::leak(boxed).into()))
    }

    /// Lends the value. Any context.
    pub fn lend(&self) -> Loan<T> {
        let (loans, value) = self.parts();
        // SAFETY: The box stays in place until `drop` has waited.
        unsafe { loans.lend(value) }
    }

    /// Sleeps until every loan is back.
    pub fn recall(&self) {
        self.parts().0.wait();
    }

    fn parts(&self) -> &(Loans, T) {
        // SAFETY: Valid by the type invariant.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Deref for Lender<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.parts().1
    }
}

impl<T> Drop for Lender<T> {
    fn drop(&mut self) {
        self.recall();
        // SAFETY: The pointer came from a box, and no reference into it remains.
        drop(unsafe { KBox::from_raw(self.0.as_ptr()) });
    }
}
