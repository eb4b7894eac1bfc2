// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Why the protocol resets a connection.

use super::connect::Refusal;
use super::counters::Counter;
use super::reassembly::Violation;
use core::fmt;

/// For how many ticks a reset that an administrator has asked for waits for operations to end.
pub const REQUEST_SECONDS: u8 = 6;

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
    /// Its port is no longer active.
    PortDown,
    /// Its port has another LID.
    LidChanged,
    /// Its P_Key has left its place in the port's table.
    PkeyChanged,
    /// The adapter has reported that the QP, its CQ or the adapter itself has failed.
    Fatal,
    /// The adapter has used up its retries.
    RetriesExceeded,
    /// The path is silent, and the peer has answered on another.
    PathSilent,
    /// The peer has lost the connection, and has said so in a plea.
    PeerLeft,
    /// An attempt gave way to one with better prospects.
    Rerouted,
    /// The ports that have the addresses work again.
    Returning,
    /// The reply to a claim did not prove to be the peer's.
    Unproven,
    /// Our adapter has refused a request of the peer's, which ends the QP.
    Refusal,
    /// An administrator has asked for it.
    Requested,
    /// `rds.ko` has shut it down by itself.
    Core,
}

impl Cause {
    /// The counter of such resets.
    pub fn counter(self) -> Option<Counter> {
        match self {
            Self::BadFrame(_) => Some(Counter::BadFrames),
            Self::BadReply(_) => Some(Counter::BadConnectData),
            Self::Stale => Some(Counter::ClosedStale),
            Self::Unfinished | Self::Silent => Some(Counter::PeerTimeouts),
            Self::Fatal | Self::RetriesExceeded | Self::Refusal => Some(Counter::QueueErrors),
            Self::Returning => Some(Counter::Failbacks),
            Self::Unproven => Some(Counter::Unproven),
            Self::Overtaken
            | Self::AdapterRemoved
            | Self::Moved
            | Self::GidRemoved
            | Self::PortDown
            | Self::LidChanged
            | Self::PkeyChanged
            | Self::PathSilent
            | Self::PeerLeft
            | Self::Rerouted
            | Self::Requested
            | Self::Core => None,
        }
    }

    /// Whether another pair of ports may fare better.
    pub fn is_of_path(self) -> bool {
        matches!(
            self,
            Self::AdapterRemoved
                | Self::Fatal
                | Self::GidRemoved
                | Self::PortDown
                | Self::PkeyChanged
                | Self::RetriesExceeded
                | Self::PathSilent
        )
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
            Self::PortDown => f.write_str("its port went down"),
            Self::LidChanged => f.write_str("its port's LID changed"),
            Self::PkeyChanged => f.write_str("its P_Key was removed or moved"),
            Self::Fatal => f.write_str("the adapter reported a fatal error"),
            Self::RetriesExceeded => f.write_str("transport retry counter exceeded"),
            Self::PathSilent => f.write_str("its path went silent"),
            Self::PeerLeft => f.write_str("the peer lost the path"),
            Self::Rerouted => f.write_str("another path was found"),
            Self::Returning => f.write_str("its first path is steady again"),
            Self::Unproven => f.write_str("a reply on another path had no valid proof"),
            Self::Refusal => f.write_str("the adapter refused a request of the peer's"),
            Self::Requested => f.write_str("an administrator asked for it"),
            Self::Core => f.write_str("rds.ko shut it down"),
        }
    }
}
