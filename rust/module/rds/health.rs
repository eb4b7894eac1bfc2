// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What an administrator is told of a connection.
//!
//! It is a copy under a spinlock, since whoever holds a connection's mutex may be waiting for a
//! failed adapter, and that is just when someone asks.

use super::reason::Reason;
use proto::rds::{connect::Version, history::History};
use rdma::device::Identity;

/// A QP that is up.
#[derive(Clone, Copy)]
pub(super) struct Wire {
    pub(super) device: Identity,
    pub(super) port: u32,
    pub(super) gids: [[u8; 16]; 2],
    pub(super) pkey: u16,
    pub(super) sl: u8,
    pub(super) qp_num: u32,
    pub(super) version: Version,
    pub(super) has_credits: bool,
    pub(super) is_extended: bool,
}

/// What carries its messages.
#[derive(Clone, Copy)]
pub(super) enum Via {
    Wire(Wire),
    /// Within this host.
    Slot(usize),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Health {
    pub(super) history: History<Reason>,
    /// Present from when it comes up until its shutdown.
    pub(super) via: Option<Via>,
}
