// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! When a send queue gets MRs to send pages through, and when it gives them back.
//!
//! Making one sleeps, so a worker does that, and a queue without any copies meanwhile. A connection
//! that is idle, or carries only short messages, has none.

use super::idle::Idle;

/// What a worker is to do about a queue's MRs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Add one, and call [`Supply::note_added`] if that succeeds.
    Add,
    /// Destroy those that are free.
    Remove,
}

/// One queue's dealings with the worker.
#[derive(Clone, Debug, Default)]
pub struct Supply {
    order: Option<Order>,
    /// Whether an MR has been asked for since the last tick, and has not come. One that the adapter
    /// refuses is thus asked for once a second, and not for each message.
    is_awaited: bool,
    idle: Idle,
}

impl Supply {
    /// Notes that the queue has found too few free MRs. Returns whether to call the worker.
    #[inline]
    pub fn note_shortage(&mut self) -> bool {
        let is_new = !core::mem::replace(&mut self.is_awaited, true);
        if is_new {
            self.order = Some(Order::Add);
        }
        is_new
    }

    /// Notes that the queue has one more.
    pub fn note_added(&mut self) {
        self.is_awaited = false;
    }

    /// Counts a second of a queue with so many `mrs`. Returns whether they are to go, for which the
    /// worker must be called.
    pub fn tick(&mut self, mrs: usize, was_used: bool, is_memory_short: bool) -> bool {
        self.is_awaited = false;
        self.idle.tick(was_used);
        let must_go = mrs != 0 && (self.idle.is_long() || is_memory_short);
        if must_go {
            self.order = Some(Order::Remove);
        }
        must_go
    }

    /// Takes the worker's job, if there is one.
    pub fn order(&mut self) -> Option<Order> {
        self.order.take()
    }
}
