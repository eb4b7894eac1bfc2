// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Muting traps that keep coming, and remembering the ports that keep reporting errors.

use crate::{
    attributes::Notice,
    subnet::{Guid, Lid},
};
use std::{
    collections::HashMap,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

pub const LINK_STATE: u16 = 128;
/// Link integrity, buffer overrun, and the flow control watchdog.
pub const LINK_ERRORS: RangeInclusive<u16> = 129..=131;
/// The capabilities or the description, and the system's GUID.
pub const NODE_CHANGES: RangeInclusive<u16> = 144..=145;

/// The repeat from which a trap is muted.
const MUTED_FROM: u32 = 10;
const MOST_KINDS: usize = 1 << 16;

#[derive(Debug, PartialEq)]
pub enum TrapAction {
    Handle,
    /// The first that is muted.
    Storm,
    Suppress,
}

#[derive(Default)]
pub struct Traps {
    /// By issuer, number and port: how many, and when the last came.
    recent: HashMap<(Lid, u16, u8), (u32, Instant)>,
    /// By node and port, until when.
    pub unhealthy: HashMap<(Guid, u8), Instant>,
    pub received: u64,
    pub suppressed: u64,
}

impl Traps {
    pub fn classify(&mut self, notice: &Notice, now: Instant, quiet: Duration) -> TrapAction {
        self.received += 1;
        if self.recent.len() == MOST_KINDS {
            self.recent.clear();
        }
        let number = notice.number.get();
        let port = if LINK_ERRORS.contains(&number) {
            notice.port
        } else {
            0
        };
        let (count, last) = self
            .recent
            .entry((notice.issuer.get(), number, port))
            .or_insert((0, now));
        *count = if now - *last < quiet {
            count.saturating_add(1)
        } else {
            1
        };
        *last = now;
        self.suppressed += u64::from(*count >= MUTED_FROM);
        match *count {
            ..MUTED_FROM => TrapAction::Handle,
            MUTED_FROM => TrapAction::Storm,
            _ => TrapAction::Suppress,
        }
    }

    /// Returns whether a port has become healthy again.
    pub fn heal(&mut self, now: Instant) -> bool {
        let before = self.unhealthy.len();
        self.unhealthy.retain(|_, until| *until > now);
        self.unhealthy.len() != before
    }
}

#[cfg(test)]
mod tests {
    use super::{TrapAction::*, *};
    use zerocopy::FromZeros;

    #[test]
    fn a_storm_is_muted_until_it_pauses() {
        let (mut traps, start) = (Traps::default(), Instant::now());
        let mut classify = |port, second| {
            let mut notice = Notice::new_zeroed();
            (notice.number, notice.port) = (129.into(), port);
            traps.classify(
                &notice,
                start + Duration::from_secs(second),
                Duration::from_secs(5),
            )
        };
        assert!((0..9).all(|it| classify(1, 4 * it) == Handle));
        assert_eq!(
            [
                classify(1, 36),
                classify(1, 40),
                classify(2, 40),
                classify(1, 45)
            ],
            [Storm, Suppress, Handle, Handle]
        );
    }
}
