// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Why the protocol resets a connection.

use super::connect::Refusal;
use super::counters::Counter;
use super::reassembly::Violation;
use core::fmt;

/// A cause other than a failed call, a failed work request or a CM event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The peer sent a bad frame.
    BadFrame(Violation),
    /// Its reply had bad private data.
    BadReply(Refusal),
    /// It no longer knows of the connection, and has asked for another.
    Stale,
    /// Our attempt gave way to the peer's.
    Overtaken,
    /// An attempt took too long.
    Unfinished,
    /// The peer gave no sign of life for too long.
    Silent,
    /// The adapter is being removed.
    AdapterRemoved,
    /// One of the addresses has come, gone or moved.
    Moved,
    /// The QP's GID has left the adapter.
    GidRemoved,
}

impl Cause {
    /// The counter of such resets.
    pub fn counter(self) -> Option<Counter> {
        match self {
            Self::BadFrame(_) => Some(Counter::BadFrames),
            Self::BadReply(_) => Some(Counter::BadConnectData),
            Self::Stale => Some(Counter::ClosedStale),
            Self::Unfinished | Self::Silent => Some(Counter::PeerTimeouts),
            Self::Overtaken | Self::AdapterRemoved | Self::Moved | Self::GidRemoved => None,
        }
    }

    /// Whether the peer broke the protocol.
    pub fn is_bad_input(self) -> bool {
        matches!(self, Self::BadFrame(_) | Self::BadReply(_))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadFrame(violation) => write!(f, "bad frame: {violation}"),
            Self::BadReply(refusal) => write!(f, "bad connect data: {refusal}"),
            Self::Stale => f.write_str("the peer asked for a new connection"),
            Self::Overtaken => f.write_str("the peer was connecting too"),
            Self::Unfinished => f.write_str("connecting did not finish"),
            Self::Silent => f.write_str("the peer was silent for peer_timeout"),
            Self::AdapterRemoved => f.write_str("adapter removed"),
            Self::Moved => f.write_str("an address moved"),
            Self::GidRemoved => f.write_str("its GID was removed"),
        }
    }
}
