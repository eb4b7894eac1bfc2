// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What is polled, and what does the polling.

/// What a scheduler `S` runs. Both functions get the scheduler, to find their data from.
pub trait Poll<S> {
    /// What a run that has no more to do passes on.
    type Outcome;

    /// Does a bounded amount of work. With `None` it runs again, once others have had a turn.
    ///
    /// Context: softirq. No other call overlaps it, and it sees all that the last one did.
    ///
    /// # Safety
    ///
    /// Only a scheduler that was made for `Self` may call it.
    unsafe fn poll(scheduler: *const S) -> Option<Self::Outcome>;

    /// Ends a run. A [`Scheduler::schedule`] may be ignored until now, and no longer.
    ///
    /// Context: softirq. The next run may overlap it.
    ///
    /// # Safety
    ///
    /// As for [`Self::poll`].
    unsafe fn finish(scheduler: *const S, outcome: Self::Outcome);
}

/// Runs a [`Poll`] when asked to.
pub trait Scheduler: Sized {
    /// Makes one that is disabled.
    ///
    /// # Safety
    ///
    /// `slot` must be valid for writes, and stay in place until it is freed, which must be while it
    /// is disabled. It must lie where `P` expects.
    unsafe fn init<P: Poll<Self>>(slot: *mut Self);

    /// Asks for a run, if it is enabled. Any context.
    fn schedule(&self);

    /// Allows runs, which see all that the caller did before.
    ///
    /// # Safety
    ///
    /// It must be disabled, and no other call to enable or disable it may overlap this.
    unsafe fn enable(&self);

    /// Sleeps until no run is left, and allows no other. The caller sees all that they did.
    ///
    /// # Safety
    ///
    /// It must be enabled, and no other call to enable or disable it may overlap this.
    unsafe fn disable(&self);
}
