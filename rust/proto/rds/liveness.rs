// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Noticing a peer that has gone without a word.
//!
//! An adapter notices only while it has something to send, and not at all if the peer's adapter
//! keeps saying that it is not ready. Meanwhile senders may wait for an acknowledgement or for the
//! end of a congestion that will never come.

use core::mem::replace;

/// How many probes fit into the time after which a silent peer is given up.
const PROBES: u32 = 6;

/// The first probe goes after a second, and needs time for its answer.
const SHORTEST: u32 = 2;

/// The ticks that a peer has to act on a refusal. The first may come at once.
const REFUSAL_TICKS: u32 = 2;

/// What to do about a connection this second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing.
    Wait,
    /// Send an ack-only frame, which a peer without the connection makes fail.
    Probe,
    /// Reset it.
    Silent,
    /// Reset it, since the peer has not after a refusal.
    Refused,
}

/// What a round of completions showed of the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// A frame came from it.
    Frame,
    /// Its adapter took a frame of a message, or carried out an operation.
    Progress,
    /// Its adapter took an ack-only frame, as it would if its host had stopped.
    AckTaken,
}

/// The seconds since a connection's last sign of life.
#[derive(Clone, Debug, Default)]
pub struct Liveness {
    quiet: u32,
    /// That of the last tick.
    timeout: u32,
    since_refusal: Option<u32>,
}

impl Liveness {
    /// Notes a sign. `awaits_ack` is whether the peer has been asked for one and has yet to answer.
    #[inline]
    pub fn note(&mut self, sign: Sign, awaits_ack: bool) {
        if sign != Sign::AckTaken || !awaits_ack {
            self.quiet = 0;
        }
    }

    /// Notes that our adapter has refused a request, and so has ended the connection.
    ///
    /// The peer gets a second to disconnect. If we did, it might act on that before the refusal,
    /// and tell its program that the operation was dropped.
    pub fn note_refusal(&mut self) {
        self.since_refusal.get_or_insert(0);
    }

    /// Whether it has.
    pub fn has_refused(&self) -> bool {
        self.since_refusal.is_some()
    }

    /// Counts a second. A `timeout` of 0 never probes, nor gives up for silence.
    pub fn tick(&mut self, timeout: u32) -> Verdict {
        if let Some(ticks) = &mut self.since_refusal {
            *ticks = ticks.saturating_add(1);
            return match *ticks {
                ..REFUSAL_TICKS => Verdict::Wait,
                _ => Verdict::Refused,
            };
        }
        // Under another timeout the peer may have had no probe to answer.
        if replace(&mut self.timeout, timeout) != timeout {
            self.quiet = 0;
        }
        self.quiet = self.quiet.saturating_add(1);
        // The first tick may come just after a sign.
        let seconds = self.quiet.saturating_sub(1);
        if timeout == 0 || seconds == 0 {
            Verdict::Wait
        } else if seconds >= timeout.max(SHORTEST) {
            Verdict::Silent
        } else if seconds.checked_rem((timeout / PROBES).max(1)) == Some(0) {
            Verdict::Probe
        } else {
            Verdict::Wait
        }
    }
}
