// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Why connections are reset.

use super::counters::Counter;
use core::fmt;
use kernel::prelude::*;
use os::{
    series::{EADDRNOTAVAIL, EOPNOTSUPP},
    text::Text,
};
use proto::rds::{reassembly::Violation, reset::Cause};
use rdma::{cm::Ending, qp::WcError};

#[derive(Clone, Copy)]
pub(super) enum Reason {
    Protocol(Cause),
    /// The CM ended it.
    Ended(Ending),
    /// A call of our own failed.
    Local(Error),
    /// An RDMA operation or an atomic could not be started.
    Operation(Error),
    /// A work request failed.
    Completion(WcError),
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Self {
        Self::Protocol(cause)
    }
}

impl From<Error> for Reason {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl From<WcError> for Reason {
    fn from(error: WcError) -> Self {
        match error {
            _ if error.is_overlong_receive() => Cause::BadFrame(Violation::FragmentLength).into(),
            _ if error.is_timeout() => Cause::RetriesExceeded.into(),
            _ => Self::Completion(error),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Protocol(cause) => cause.fmt(f),
            Self::Ended(ending) => ending.fmt(f),
            Self::Local(error) if *error == ENOMEM => f.write_str("there was no memory for it"),
            Self::Local(error) if *error == EADDRNOTAVAIL => {
                f.write_str("one of its addresses is not in place")
            }
            Self::Local(error) => write!(f, "local error {error:?}"),
            Self::Operation(error) if *error == EOPNOTSUPP => {
                f.write_str("the adapter lacks an atomic that was asked for")
            }
            Self::Operation(error) => {
                write!(f, "an RDMA operation or an atomic failed with {error:?}")
            }
            Self::Completion(error) => write!(f, "a work request failed: {error}"),
        }
    }
}

impl Reason {
    /// In words, for C.
    pub(super) fn text(self) -> Text<128> {
        Text::new(self)
    }

    pub(super) fn counter(self) -> Option<Counter> {
        match self {
            Self::Protocol(cause) => cause.counter(),
            Self::Completion(_) => Some(Counter::QueueErrors),
            Self::Ended(_) | Self::Local(_) | Self::Operation(_) => None,
        }
    }

    pub(super) fn cause(self) -> Option<Cause> {
        match self {
            Self::Protocol(cause) => Some(cause),
            _ => None,
        }
    }
}
