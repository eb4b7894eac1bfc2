// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What has happened to a connection: its resets, and the attempts that have failed.

use super::failover::Millis;

/// How many resets are remembered.
pub const KEPT_RESETS: usize = 8;

/// A moment, by both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    /// For durations.
    pub monotonic: Millis,
    /// Since 1970, for comparing with logs.
    pub real: Millis,
}

/// The end of a connection that was up, or of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending<R> {
    /// When it was decided.
    pub time: Time,
    /// Why.
    pub reason: R,
    /// After a reset, how long it took to come up again, once it has.
    pub outage: Option<Millis>,
}

/// What a reason has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// A connection that was up.
    Connection,
    /// An attempt to connect.
    Attempt,
}

/// The past of one connection. `R` is a reason.
#[derive(Clone, Copy, Debug)]
pub struct History<R> {
    up_since: Option<Millis>,
    /// What the next shutdown is for.
    pending: Option<R>,
    /// The newest is first.
    recent: [Option<Ending<R>>; KEPT_RESETS],
    resets: u64,
    last_failure: Option<Ending<R>>,
    failures: u64,
}

impl<R: Copy> Default for History<R> {
    fn default() -> Self {
        Self {
            up_since: None,
            pending: None,
            recent: [None; KEPT_RESETS],
            resets: 0,
            last_failure: None,
            failures: 0,
        }
    }
}

impl<R: Copy> History<R> {
    /// Notes that it has come up.
    pub fn connected(&mut self, now: Millis) {
        if self.pending.is_some() {
            return;
        }
        self.up_since = Some(now);
        if let [Some(last), ..] = &mut self.recent {
            last.outage = Some(now.saturating_sub(last.time.monotonic));
        }
    }

    /// Notes a reason to shut it down. All but the first before a shutdown are that one's echoes,
    /// and end nothing.
    pub fn end(&mut self, time: Time, reason: R) -> Option<Ended> {
        if self.pending.is_some() {
            return None;
        }
        self.pending = Some(reason);
        let ending = Some(Ending {
            time,
            reason,
            outage: None,
        });
        if self.up_since.take().is_none() {
            (self.last_failure, self.failures) = (ending, self.failures.saturating_add(1));
            return Some(Ended::Attempt);
        }
        self.recent.rotate_right(1);
        let [newest, ..] = &mut self.recent;
        (*newest, self.resets) = (ending, self.resets.saturating_add(1));
        Some(Ended::Connection)
    }

    /// The reason for the shutdown that is under way or due.
    pub fn pending(&self) -> Option<R> {
        self.pending
    }

    /// Notes that a shutdown is over.
    pub fn shut_down(&mut self) {
        self.pending = None;
    }

    /// When it came up, if it is up.
    pub fn up_since(&self) -> Option<Millis> {
        self.up_since
    }

    /// How often it has been reset while it was up.
    pub fn resets(&self) -> u64 {
        self.resets
    }

    /// The last [`KEPT_RESETS`] of those, the newest first.
    pub fn recent_resets(&self) -> impl Iterator<Item = &Ending<R>> {
        self.recent.iter().flatten()
    }

    /// How many attempts have failed.
    pub fn failures(&self) -> u64 {
        self.failures
    }

    /// The last of those.
    pub fn last_failure(&self) -> Option<&Ending<R>> {
        self.last_failure.as_ref()
    }
}
