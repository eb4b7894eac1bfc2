// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Polling in softirq context, on one CPU at a time.

mod bh_work;
mod irq_poll;
mod poll;

pub use bh_work::BhWork;
pub use irq_poll::IrqPoll;
pub use poll::{Poll, Scheduler};

/// The scheduler for this kernel.
#[cfg(not(CONFIG_PREEMPT_RT))]
pub type Softirq = IrqPoll;

/// The scheduler for this kernel. A softirq that has been preempted can be entered again on the
/// same CPU, and `irq_poll` would then run the head of its list twice at once.
#[cfg(CONFIG_PREEMPT_RT)]
pub type Softirq = BhWork;
