// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Management datagrams, and the formats and bookkeeping of the device that carries them.

pub mod abi;
pub mod counters;
pub mod head;
pub mod ioctl;
pub mod ledger;
pub mod registration;

/// One of a port's two management queue pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qp {
    /// QP0, for subnet management.
    Smi,
    /// QP1, for every other class.
    Gsi,
}
