// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rds.ko`, as its InfiniBand transport sees it. In this crate, "the core" means that module.
//!
//! A [`Transport`] is put in a [`Registration`]. The core then makes a [`Connection`] for each pair
//! of addresses, asks for it to be connected and shut down, and gives it [`Outgoing`] messages. The
//! transport hands back an [`Incoming`] for each message that it receives.
//!
//! Unless a function says otherwise it may sleep, and so may a type's `Drop`.
//!
//! C headers: [`net/rds/rds.h`](srctree/net/rds/rds.h),
//! [`include/uapi/linux/rds.h`](srctree/include/uapi/linux/rds.h)

#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod callbacks;
mod connection;
mod incoming;
mod info;
mod keys;
mod list;
mod memory;
mod operation;
mod outgoing;
mod pages;
mod registration;
#[path = "../series/rds/mod.rs"]
mod series;
mod trace;
mod transport;
mod unloading;

pub use connection::State;
pub use incoming::Incoming;
pub use keys::{FreedKey, LiveKey, LiveKeys};
pub use operation::{Action, Offered, Operation, RdmaInfo, RdmaStatus};
pub use outgoing::Outgoing;
pub use pages::{OfferedPages, PinnedPages};
pub use registration::Registration;
pub use transport::{Connection, Invalidation, Origin, PathInfo, Payload, Registered, Transport};

use os::bindings;

/// The size of the header that starts each message.
pub const HEADER_SIZE: usize = size_of::<bindings::rds_header>();

/// The size of a congestion map.
pub const CONGESTION_MAP_SIZE: usize = bindings::RDS_CONG_MAP_BYTES as usize;

/// The source port of [`Connection::ping`], which no socket can have.
pub const PROBE_PORT: u16 = bindings::RDS_FLAG_PROBE_PORT as u16;

/// The core's own counters that are the transport's to add to. Any context.
pub mod count {
    use os::bindings;

    /// A message asked for an acknowledgement.
    #[inline]
    pub fn ack_required() {
        // SAFETY: It adds to a per-CPU counter.
        unsafe { bindings::rust_ib_rds_count_ack_required() }
    }

    /// A header's checksum was wrong.
    pub fn bad_checksum() {
        // SAFETY: It adds to a per-CPU counter.
        unsafe { bindings::rust_ib_rds_count_bad_checksum() }
    }
}
