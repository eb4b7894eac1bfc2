// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The three framings, and the sizes of what they carry.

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
    /// The same, but a frame may start with pages of [`FRAGMENT_SIZE`], which its immediate data
    /// counts. A record that claims some has them as its payload, and nothing after its header.
    Paged,
}

impl Framing {
    /// Whether a frame may hold several records.
    #[inline]
    pub fn packs(self) -> bool {
        self != Self::Single
    }
}

/// A SEND that has arrived.
pub struct Frame<'a, L> {
    /// Its data.
    pub bytes: &'a [u8],
    /// Its immediate data, or 0.
    pub immediate: u32,
    /// What lets a message keep the bytes where they are.
    pub lender: &'a mut L,
}

/// With single framing, the payload of every frame of a message but its last. With paged
/// framing, the size of a page.
pub const FRAGMENT_SIZE: usize = 4096;

/// The largest frame of single framing.
pub const FRAME_SIZE: usize = HEADER_SIZE + FRAGMENT_SIZE;

/// The most that `rds.ko` sends, moves or registers at once.
pub const MAX_MESSAGE_SIZE: usize = 1 << 20;

/// The longest message that is delivered. Oracle's kernels send up to a page more than Linux.
pub const MAX_RECEIVE_SIZE: usize = 2 << 20;

/// A congestion map has one bit for each port.
pub const CONGESTION_MAP_SIZE: usize = 8192;
