// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The two framings, and the sizes of what they carry.

use super::header::HEADER_SIZE;

/// How records are put into frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    /// `rds_rdma`'s. A frame is one record, of [`FRAGMENT_SIZE`] unless it ends its message.
    #[default]
    Single,
    /// Records follow one another without a gap. Each has the rest of its message, or else all the
    /// rest of the frame.
    Packed,
}

/// With single framing, the payload of every frame of a message but its last.
pub const FRAGMENT_SIZE: usize = 4096;

/// The largest frame of single framing.
pub const FRAME_SIZE: usize = HEADER_SIZE + FRAGMENT_SIZE;

/// The most that `rds.ko` sends, moves or registers at once.
pub const MAX_MESSAGE_SIZE: usize = 1 << 20;

/// The longest message that is delivered. Oracle's kernels send up to a page more than Linux.
pub const MAX_RECEIVE_SIZE: usize = 2 << 20;

/// A congestion map has one bit for each port.
pub const CONGESTION_MAP_SIZE: usize = 8192;
