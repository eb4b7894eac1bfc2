// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a sender keeps for failover and for pauses.

use crate::rds::failover::Millis;

#[derive(Default)]
pub(super) struct Talk {
    /// Whether both ends have offered failover.
    pub(super) is_agreed: bool,
    /// Whether `next_note` or `owed` is set.
    pub(super) is_due: bool,
    /// Whether anything has come from the peer, or from its adapter, since the last look.
    pub(super) has_life: bool,
    /// The message of the last operation that was started.
    pub(super) last_operation: u64,
    pub(super) next_note: Option<u8>,
    pub(super) owed: Option<Owed>,
    /// While it is not 0, no operation is started.
    pub(super) pause_ticks: u8,
    pub(super) has_asked: bool,
    /// Whether our request for a pause gives way to the peer's, if the two cross.
    pub(super) yields: bool,
    /// Whether the peer's last answer told of operations under way.
    pub(super) is_peer_busy: bool,
    /// While it is not 0, a reset is requested.
    pub(super) request_ticks: u8,
    pub(super) waiting_since: Option<Millis>,
}

#[derive(Clone, Copy)]
pub(super) enum Owed {
    /// Our request for a pause, with the peer's last word on whether it is quiet.
    Request(bool),
    Answer,
}

impl Talk {
    pub(super) fn new(is_agreed: bool) -> Self {
        Self {
            is_agreed,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn is_paused(&self) -> bool {
        self.pause_ticks != 0
    }

    /// Counts a second. Returns whether a pause has ended.
    pub(super) fn tick(&mut self) -> bool {
        let ends = self.pause_ticks == 1;
        self.pause_ticks = self.pause_ticks.saturating_sub(1);
        if ends {
            (self.has_asked, self.owed) = (false, None);
        }
        ends
    }

    pub(super) fn owe(&mut self, owed: Owed) {
        (self.owed, self.is_due) = (Some(owed), true);
    }
}
