// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the initiator and the target of a round agree on.
//!
//! The initiator asks for a round, and says which operations of the last one succeeded. The target
//! checks those, and registers its memory afresh. Then come a write, a fetch-and-add and a read,
//! each with a message and a notification.

use rds_traffic::{memory::PAGE, pattern::Pattern};
use std::ops::Range;

/// The first word of a message. The second is the round. An operation's is also its bit in a set.
pub mod step {
    pub const WRITE: u64 = 1;
    pub const ADD: u64 = 2;
    pub const READ: u64 = 4;
    /// The third word is the set of successes.
    pub const ASK: u64 = 8;
    /// The same, without another round.
    pub const END: u64 = 16;
}

const LONGEST: usize = 3 * PAGE;

/// The layout of the memory at both ends.
pub const WORD: Range<usize> = 0..size_of::<u64>();
pub const MEMORY: usize = PAGE + 2 * LONGEST;

/// Where a round's write or read is.
pub fn place(step: u64, round: u64) -> Range<usize> {
    let mut rng = fastrand::Rng::with_seed(round);
    let start = rng.usize(..PAGE);
    // Soft-RoCE can take a resent read of several packets for complete when it is not.
    let (area, longest) = match step {
        step::WRITE => (PAGE, LONGEST - start),
        _ => (PAGE + LONGEST, PAGE),
    };
    area + start..area + start + rng.usize(1..=longest)
}

pub struct Contents(Pattern);

impl Contents {
    pub fn new() -> Self {
        Self(Pattern::new(1, LONGEST))
    }

    pub fn put(&self, memory: &mut [u8], step: u64, round: u64) {
        let place = &mut memory[place(step, round)];
        place.copy_from_slice(self.0.message((2 * round + step) as usize, place.len()));
    }

    pub fn check(&self, memory: &[u8], step: u64, round: u64) -> anyhow::Result<()> {
        let place = &memory[place(step, round)];
        self.0
            .check((2 * round + step) as usize, place.len(), place)
    }
}
