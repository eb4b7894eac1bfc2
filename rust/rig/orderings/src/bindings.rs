// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The C functions that the lock-free code calls, with the orderings that the kernel gives them.

#![expect(non_camel_case_types)]

use crate::atomic::{Acquire, Atomic, Full, Relaxed, Release};
use loom::thread;
use std::ffi::c_int;

pub unsafe fn rust_ib_wait_for_zero(count: *mut Atomic<i64>) {
    // SAFETY: Scenarios free nothing.
    while unsafe { &*count }.load_in_c(Acquire) != 0 {
        thread::yield_now();
    }
}

pub unsafe fn rust_ib_decrement_and_wake(count: *mut Atomic<i64>) {
    // Loom takes no calls once it has failed a scenario.
    if !std::thread::panicking() {
        // SAFETY: Scenarios free nothing.
        unsafe { &*count }.update_in_c(|it| it - 1, Full);
    }
}

type Poll = unsafe extern "C" fn(*mut irq_poll, c_int) -> c_int;

/// As in `lib/irq_poll.c`. Each run is on a CPU of its own.
pub struct irq_poll {
    state: Atomic<u32>,
    weight: c_int,
    poll: Poll,
}

const SCHED: u32 = 1;
const DISABLE: u32 = 2;

impl irq_poll {
    fn at(raw: *mut Self) -> &'static Self {
        // SAFETY: The module's code passes one that is initialised, and scenarios free nothing.
        unsafe { &*raw }
    }

    /// `test_and_set_bit`
    fn try_to_take(&self) -> bool {
        self.state.update_in_c(|it| it | SCHED, Full) & SCHED == 0
    }

    /// `clear_bit_unlock`
    fn give_up(&self) {
        self.state.update_in_c(|it| it & !SCHED, Release);
    }
}

pub unsafe fn irq_poll_init(raw: *mut irq_poll, weight: c_int, poll: Option<Poll>) {
    let (state, poll) = (Atomic::new(0), poll.expect("it has a function"));
    // SAFETY: The caller vouches for the place.
    unsafe {
        raw.write(irq_poll {
            state,
            weight,
            poll,
        })
    }
}

pub unsafe fn irq_poll_sched(raw: *mut irq_poll) {
    let this = irq_poll::at(raw);
    if this.state.load_in_c(Relaxed) & DISABLE == 0 && this.try_to_take() {
        thread::spawn(move || {
            // SAFETY: It is scheduled, so this is its one run.
            while unsafe { (this.poll)(raw, this.weight) } == this.weight {
                if this.state.load_in_c(Relaxed) & DISABLE != 0 {
                    return this.give_up();
                }
            }
        });
    }
}

pub unsafe fn irq_poll_complete(raw: *mut irq_poll) {
    irq_poll::at(raw).give_up();
}

pub unsafe fn irq_poll_enable(raw: *mut irq_poll) {
    irq_poll::at(raw).give_up();
}

pub unsafe fn irq_poll_disable(raw: *mut irq_poll) {
    let this = irq_poll::at(raw);
    this.state.update_in_c(|it| it | DISABLE, Relaxed);
    while !this.try_to_take() {
        thread::yield_now();
    }
    this.state.update_in_c(|it| it & !DISABLE, Relaxed);
}
