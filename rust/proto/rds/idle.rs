// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! When a connection gives back what it does not need.

/// For how many seconds a need is remembered.
pub const IDLE_SECONDS: u32 = 5;

/// The seconds since something was last needed.
#[derive(Clone, Debug, Default)]
pub struct Idle(u32);

impl Idle {
    /// Counts a second.
    pub fn tick(&mut self, was_needed: bool) {
        self.0 = if was_needed {
            0
        } else {
            self.0.saturating_add(1)
        };
    }

    /// Whether it can go.
    pub fn is_long(&self) -> bool {
        self.0 >= IDLE_SECONDS
    }
}

/// Whether a connection that is down keeps trying.
///
/// `rds.ko` asks for a try after each failure, for ever, and when a socket sends on a
/// connection that is down. The second comes before the message is queued.
#[derive(Clone, Debug, Default)]
pub struct Parking {
    idle: Idle,
    is_parked: bool,
}

impl Parking {
    /// Whether it has stopped trying.
    pub fn is_parked(&self) -> bool {
        self.is_parked
    }

    /// Answers `rds.ko`'s call for a try. `is_needed` is whether any sender waits for it.
    pub fn tries(&mut self, is_needed: impl FnOnce() -> bool) -> bool {
        // While it is parked, only a socket can have asked.
        if self.is_parked {
            *self = Self::default();
        }
        self.is_parked = self.idle.is_long() && !is_needed();
        !self.is_parked
    }

    /// Counts a second in which it was not up. Returns whether to ask `rds.ko` for a try, since
    /// a message came just too late for the last.
    pub fn tick(&mut self, has_unsent: bool) -> bool {
        self.idle.tick(has_unsent);
        self.is_parked && has_unsent
    }
}
