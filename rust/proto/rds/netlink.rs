// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The numbers of the generic netlink family, as `include/uapi/rust_ib_netlink.h` has them.

#![expect(missing_docs, reason = "the manual explains each under its name")]

use core::ffi::CStr;

pub const FAMILY: &CStr = c"rust_ib";
pub const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    ConnGet = 1,
    ConnReset = 2,
    ConnProbe = 3,
}

/// The attributes of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conn {
    Id = 1,
    Local = 2,
    Remote = 3,
    Ifindex = 4,
    Tos = 5,
    State = 6,
    Age = 7,
    Path = 8,
    Spare = 9,
    Slot = 10,
    Version = 11,
    Features = 12,
    TxMessages = 13,
    TxBytes = 14,
    RxMessages = 15,
    RxBytes = 16,
    RdmaWriteBytes = 17,
    RdmaReadBytes = 18,
    Resends = 19,
    Resets = 20,
    RecentReset = 21,
    Failures = 22,
    LastFailure = 23,
    ResetPending = 24,
    Parked = 25,
    Force = 26,
}

/// The attributes in [`Conn::Path`] and [`Conn::Spare`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Device = 1,
    Port = 2,
    LocalGid = 3,
    RemoteGid = 4,
    Pkey = 5,
    Sl = 6,
    Qpn = 7,
    Away = 8,
    AnswerAge = 9,
}

/// The attributes in [`Conn::RecentReset`] and [`Conn::LastFailure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Time = 1,
    Cause = 2,
    Outage = 3,
}

/// The values of [`Conn::State`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Down = 0,
    Connecting = 1,
    Up = 2,
    Closing = 3,
}

/// The bits of [`Conn::Features`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Packed = 1,
    Paged = 2,
    Credits = 4,
    Failover = 8,
    Mlx4Exp = 16,
}
