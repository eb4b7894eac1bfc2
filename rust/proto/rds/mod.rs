// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDS over a reliable connection, as `rds_rdma` speaks it.
//!
//! A connection starts with an exchange of [`connect`] data. After that each SEND is one frame:
//! a [`header::Header`] and up to [`FRAGMENT_SIZE`] bytes of one message.

pub mod ack;
pub mod connect;
pub mod header;
pub mod pacing;
pub mod reassembly;

/// The payload of every frame of a message but its last.
pub const FRAGMENT_SIZE: usize = 4096;

/// The largest frame.
pub const FRAME_SIZE: usize = header::HEADER_SIZE + FRAGMENT_SIZE;

/// The largest message.
pub const MAX_MESSAGE_SIZE: usize = 1 << 20;

/// A congestion map has one bit for each port.
pub const CONGESTION_MAP_SIZE: usize = 8192;
