// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! When a connection goes back to the ports that have its addresses.

use super::partner::{Pair, Partner};
use super::search::Millis;

/// For how long that path must have answered every probe. Each relapse doubles it.
pub const STEADY: Millis = 10_000;
const MOST_DOUBLINGS: u8 = 5;

/// A path that fails again within this time of a return has relapsed.
const PROBATION: Millis = 600_000;

const PROBE_INTERVAL: Millis = 1000;

/// What to do about the home path.
pub(super) enum Step {
    Wait,
    Probe,
    Return,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Failback {
    steady_since: Option<Millis>,
    next_probe: Millis,
    /// The serial number of the last probe, until it is answered.
    unanswered: Option<u32>,
    /// [`Partner::changes`] at the last look. Any news of a port starts the wait again.
    changes: u32,
    returned_at: Option<Millis>,
    relapses: u8,
}

impl Failback {
    /// Looks at a connection that is on another path. `serial` is what a probe would have.
    pub(super) fn poll(&mut self, now: Millis, partner: &Partner, serial: u32) -> Step {
        if self.changes != partner.changes() || !partner.is_active(Pair::HOME) {
            (self.changes, self.steady_since, self.unanswered) = (partner.changes(), None, None);
            return Step::Wait;
        }
        if now < self.next_probe {
            return Step::Wait;
        }
        if self.unanswered.take().is_some() {
            self.steady_since = None;
        }
        self.next_probe = now.saturating_add(PROBE_INTERVAL);
        let is_long = |since: &mut Millis| now.saturating_sub(*since) >= STEADY << self.relapses;
        if self.steady_since.take_if(is_long).is_some() {
            return Step::Return;
        }
        self.unanswered = Some(serial);
        Step::Probe
    }

    pub(super) fn note_answer(&mut self, now: Millis, serial: u32) {
        if self.unanswered.take_if(|it| *it == serial).is_some() {
            self.steady_since.get_or_insert(now);
        }
    }

    /// Notes that the connection is down, and whether that is in order to return.
    pub(super) fn note_down(&mut self, now: Millis, returns: bool) {
        (self.steady_since, self.unanswered) = (None, None);
        if returns {
            self.returned_at = Some(now);
        }
    }

    /// Notes that the home path has failed.
    pub(super) fn note_fault(&mut self, now: Millis) {
        if let Some(returned_at) = self.returned_at.take() {
            self.relapses = match now.saturating_sub(returned_at) {
                ..PROBATION => self.relapses.saturating_add(1).min(MOST_DOUBLINGS),
                _ => 0,
            };
        }
    }
}
