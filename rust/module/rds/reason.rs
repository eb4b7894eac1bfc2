// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Why connections are reset, and how that is reported.

use super::{counters::Counter, peer::Name, route::Route, Connection};
use core::fmt;
use kernel::{prelude::*, sync::atomic::Relaxed};
use proto::rds::{connect::Refusal, reassembly::Violation};
use rdma::{cm::Ending, qp::WcError};
use rds::State;

#[derive(Clone, Copy)]
pub(super) enum Reason {
    /// The connection manager ended it.
    Ended(Ending),
    /// A step of our own failed.
    Local(Error),
    /// An RDMA operation or an atomic could not be started.
    Operation(Error),
    /// A work request failed.
    Queue(WcError),
    BadFrame(Violation),
    BadReply(Refusal),
    /// The peer no longer knows of it, and has asked for another.
    Stale,
    /// Our attempt gave way to the peer's.
    Overtaken,
    /// An attempt took too long.
    Unfinished,
    /// The peer gave no sign of life for too long.
    Silent,
    AdapterRemoved,
    /// One of its addresses has come, gone or moved.
    Moved,
    GidRemoved,
}

impl From<Error> for Reason {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl From<WcError> for Reason {
    fn from(failure: WcError) -> Self {
        if failure.is_overlong_receive() {
            Self::BadFrame(Violation::FragmentLength)
        } else {
            Self::Queue(failure)
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended(ending) => ending.fmt(f),
            Self::Local(error) => write!(f, "local error {error:?}"),
            Self::Operation(error) if *error == EOPNOTSUPP => {
                f.write_str("the adapter lacks an atomic that was asked for")
            }
            Self::Operation(error) => {
                write!(f, "an RDMA operation or an atomic failed with {error:?}")
            }
            Self::Queue(failure) => failure.fmt(f),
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

impl Reason {
    /// Counts, logs and resets. The core then reconnects, and resends what is unacknowledged.
    ///
    /// Context: a task or a softirq.
    #[cold]
    pub(super) fn reset(self, connection: &Connection) {
        if self.report(connection) {
            connection.reset();
        }
    }

    /// The same for what a link's completions showed, but a refusal leaves the reset to the peer.
    ///
    /// Context: a softirq, outside the route's lock.
    #[cold]
    pub(super) fn end_link(self, connection: &Connection) {
        // If no request of ours has failed, it was one of the peer's.
        let is_refusal = matches!(self, Self::Queue(failure) if failure.is_flush());
        if !is_refusal || connection.state() != State::Up {
            return self.reset(connection);
        }
        self.report(connection);
        connection.peer().has_refused.store(true, Relaxed);
        if let Some(Route::Wire(sender)) = &mut *connection.peer().route.lock() {
            sender.liveness.note_refusal();
        }
    }

    /// Counts and logs. Returns whether the connection has yet to be reset.
    fn report(self, connection: &Connection) -> bool {
        let transport = connection.transport();
        let (counter, is_bad_input) = match self {
            Self::BadFrame(_) => (Some(Counter::BadFrames), true),
            Self::BadReply(_) => (Some(Counter::BadConnectData), true),
            Self::Queue(_) => (Some(Counter::QueueErrors), false),
            Self::Stale => (Some(Counter::ClosedStale), false),
            Self::Unfinished | Self::Silent => (Some(Counter::PeerTimeouts), false),
            Self::Ended(_)
            | Self::Local(_)
            | Self::Operation(_)
            | Self::Overtaken
            | Self::Moved
            | Self::GidRemoved
            | Self::AdapterRemoved => (None, false),
        };
        if let Some(counter) = counter {
            transport.counters.count(counter);
        }
        if let Self::BadFrame(Violation::Checksum) = self {
            rds::count::bad_checksum();
        }

        let state = connection.state();
        let is_open = matches!(state, State::Connecting | State::Up);
        // Whatever follows the first cause is its echo.
        let is_first = is_open && !connection.peer().has_refused.load(Relaxed);
        if is_bad_input {
            transport.warn(format_args!("{}: reset: {self}", Name(connection)));
        } else if is_first && state == State::Up {
            // A failed attempt is not logged, since they repeat for as long as a peer is away.
            transport.notice(format_args!("{}: reset: {self}", Name(connection)));
        }
        if is_first {
            *connection.peer().last_reset.lock() = Some(self);
        }
        is_open
    }
}
