// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Giving back the buffers that a link has grown by, once it is calm or the host needs them.
//!
//! A posted receive buffer goes only when a frame has used it. So an idle link pings its peer,
//! which any RDS transport acknowledges, until they have all been.

use super::{counters::Counter, route::Route, sender::Sender, Connection};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use rdma::qp::ReceiveQueue;
use rds::State;

/// What the watchdog and a link's receiver tell each other.
pub(super) struct Receives {
    grown: Atomic<usize>,
    was_busy: Atomic<bool>,
    is_asked: Atomic<bool>,
    /// Whether frames wait for memory. The answer to a ping would too, and the peer seem silent.
    is_blocked: Atomic<bool>,
}

impl Receives {
    pub(super) const fn new() -> Self {
        Self {
            grown: Atomic::new(0),
            was_busy: Atomic::new(false),
            is_asked: Atomic::new(false),
            is_blocked: Atomic::new(false),
        }
    }

    /// Notes a round that came close to using up the initial buffers.
    #[inline]
    pub(super) fn note_busy(&self) {
        self.was_busy.store(true, Relaxed);
    }

    /// Shrinks `queue` if that was asked for, after a round.
    #[inline]
    pub(super) fn review(&self, queue: &mut ReceiveQueue) {
        if self.is_asked.load(Relaxed) {
            self.is_asked.store(false, Relaxed);
            queue.shrink();
        }
        self.grown.store(queue.grown(), Relaxed);
        self.is_blocked.store(queue.front().is_some(), Relaxed);
    }
}

/// The bytes that the link has beyond those that it started with.
pub(super) fn grown(connection: &Connection, sender: &Sender) -> usize {
    sender.queue.grown() + connection.peer().receives.grown.load(Relaxed)
}

/// Has the peer send a frame, unless one is sure to come.
#[cold]
pub(super) fn draw_frame(connection: &Connection) {
    let is_answered = match &*connection.peer().route.lock() {
        Some(Route::Wire(sender)) => !sender.awaits_ack(),
        _ => false,
    };
    let is_blocked = connection.peer().receives.is_blocked.load(Relaxed);
    if is_answered && !is_blocked && !connection.has_unsent() {
        connection.ping();
    }
}

/// Counts a second. Returns the bytes that the link has grown by.
pub(super) fn tick(connection: &Connection, is_memory_short: bool) -> Result<usize> {
    let (receives, counters) = (
        &connection.peer().receives,
        &connection.transport().counters,
    );
    let mut route = connection.peer().route.lock();
    let (State::Up, Some(Route::Wire(sender))) = (connection.state(), &mut *route) else {
        return Ok(0);
    };
    let was_busy = sender.queue.take_busy() | receives.was_busy.xchg(false, Relaxed);
    sender.idle.tick(was_busy);
    let bytes = grown(connection, sender);
    if bytes == 0 || !(sender.idle.is_long() || is_memory_short) {
        return Ok(bytes);
    }
    counters.add(Counter::Reclaimed, is_memory_short.into());
    sender.queue.shrink();
    if sender.queue.grown() != 0 {
        // Its completion frees the chunks of unsignalled frames, for the next time.
        sender.probe(counters)?;
    }
    drop(route);
    if receives.grown.load(Relaxed) != 0 {
        receives.is_asked.store(true, Relaxed);
        draw_frame(connection);
    }
    Ok(bytes)
}
