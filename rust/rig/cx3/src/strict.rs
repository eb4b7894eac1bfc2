// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Strict mode: seeded delays wherever hardware is free to take its time.
//!
//! Without them the model finishes each request inside the doorbell that posts it, which hides
//! every mistake that depends on work being in flight.

use std::ops::Range;
use std::time::Duration;

/// The points at which strict mode waits.
#[derive(Clone, Copy)]
pub enum Pause {
    /// From a doorbell until the send buffers are read.
    Send,
    /// From the arrival of an RDMA READ until its data are read. Later requests overtake it.
    Read,
    /// From the end of a work request until its completion is written.
    Completion,
    /// For each subnet management packet in a switch.
    Smp,
}

impl Pause {
    fn microseconds(self) -> Range<u64> {
        match self {
            Self::Send | Self::Completion => 1..200,
            Self::Read => 100..600,
            Self::Smp => 50..300,
        }
    }
}

/// A source of delays, all of them zero unless there is a seed.
pub struct Strictness(Option<fastrand::Rng>);

impl Strictness {
    pub fn new(seed: Option<u64>) -> Self {
        Self(seed.map(fastrand::Rng::with_seed))
    }

    /// An independent source, so that one part's draws do not shift another's.
    pub fn fork(&mut self) -> Self {
        Self(self.0.as_mut().map(fastrand::Rng::fork))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn pause(&mut self, pause: Pause) -> Duration {
        let drawn = self.0.as_mut().map(|rng| rng.u64(pause.microseconds()));
        Duration::from_micros(drawn.unwrap_or(0))
    }
}
