// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The cheaper scheduler, for kernels that do not preempt softirqs.
//!
//! C header: [`include/linux/irq_poll.h`](srctree/include/linux/irq_poll.h)

use super::poll::{Poll, Scheduler};
use crate::{bindings, ordered::Pending};
use kernel::{ffi::c_int, processor::cpu_relax, types::Opaque};

/// What a run that uses up its budget counts for, of the softirq's 256.
const WEIGHT: c_int = 64;

/// A `struct irq_poll`.
///
/// # Invariants
///
/// `iop` is initialised. `finishing` counts the runs that have completed it and not yet returned.
#[repr(C)]
pub struct IrqPoll {
    iop: Opaque<bindings::irq_poll>,
    finishing: Pending,
}

impl IrqPoll {
    /// Context: softirq.
    ///
    /// # Safety
    ///
    /// Only `irq_poll` may call it, for the `iop` of one that was made for `P`.
    unsafe extern "C" fn run<P: Poll<Self>>(iop: *mut bindings::irq_poll, weight: c_int) -> c_int {
        let this = iop.cast::<Self>();
        // SAFETY: `iop` is the first field. Disabling waits until it is complete and nothing is
        // finishing. A run that completes it returns less than its weight.
        unsafe {
            let Some(outcome) = P::poll(this) else {
                return weight;
            };
            (*this).finishing.begin();
            bindings::irq_poll_complete(iop);
            P::finish(this, outcome);
            (*this).finishing.end(1);
        }
        1
    }
}

impl Scheduler for IrqPoll {
    unsafe fn init<P: Poll<Self>>(slot: *mut Self) {
        // INVARIANT: Both fields are set here.
        // SAFETY: The caller vouches for the slot, which is initialised before it is disabled.
        unsafe {
            (&raw mut (*slot).finishing).write(Pending::new());
            bindings::irq_poll_init(slot.cast(), WEIGHT, Some(Self::run::<P>));
            bindings::irq_poll_disable(slot.cast());
        }
    }

    #[inline]
    fn schedule(&self) {
        // SAFETY: It is initialised by the type invariant.
        unsafe { bindings::irq_poll_sched(self.iop.get()) }
    }

    unsafe fn enable(&self) {
        // SAFETY: The caller knows it to be disabled.
        unsafe { bindings::irq_poll_enable(self.iop.get()) }
    }

    unsafe fn disable(&self) {
        // SAFETY: It is initialised by the type invariant.
        unsafe { bindings::irq_poll_disable(self.iop.get()) };
        // That does not wait for the last few instructions of a run on another CPU.
        while self.finishing.any() {
            cpu_relax();
        }
    }
}
