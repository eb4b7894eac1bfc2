// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The header that starts every record.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromZeros, IntoBytes};

/// The size of a [`Header`].
pub const HEADER_SIZE: usize = size_of::<Header>();
const _: () = assert!(HEADER_SIZE == 48);

/// The message is the sender's congestion map.
pub const FLAG_CONGESTION_MAP: u8 = 0x01;
/// The sender wants an acknowledgement without waiting for return traffic.
pub const FLAG_ACK_REQUIRED: u8 = 0x02;
/// An earlier connection may have delivered the message already.
pub const FLAG_RETRANSMITTED: u8 = 0x04;

/// The extensions give the length of the message's RDMA operation.
pub const FLAG_RDMA_BYTES: u8 = 0x20;

/// The record is ack-only, and its sequence number and extensions are a [`super::note::Note`].
pub const FLAG_NOTE: u8 = 0x80;

const EXTENSION_RDMA: u8 = 2;
const EXTENSION_RDMA_DESTINATION: u8 = 3;
const EXTENSION_RDMA_BYTES: u8 = 4;

/// A frame's header, as it is on the wire.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    zerocopy_derive::FromBytes,
    zerocopy_derive::IntoBytes,
    zerocopy_derive::Immutable,
    zerocopy_derive::KnownLayout,
    zerocopy_derive::Unaligned,
)]
#[repr(C)]
pub struct Header {
    /// The message's number, counted from 1. Numbers may be skipped.
    pub sequence: U64,
    /// The last message that the frame's sender has received.
    pub ack: U64,
    /// The length of the whole message.
    pub length: U32,
    /// The sending socket's port.
    pub source_port: U16,
    /// The receiving socket's port. 0 is a ping.
    pub destination_port: U16,
    /// The `FLAG_` bits.
    pub flags: u8,
    /// Receive buffers granted, when flow control is on.
    pub credit: u8,
    /// With paged framing, how many of the frame's pages are the record's payload.
    pub pages: u8,
    padding: [u8; 3],
    checksum: [u8; 2],
    /// Pairs of a type byte and a body, ended by type 0.
    pub extensions: [u8; 16],
}

impl Header {
    /// A header that, alone in a frame, carries nothing but its acknowledgement.
    #[inline]
    pub fn ack_only() -> Self {
        Self::new_zeroed()
    }

    /// The first record of a connection with packed framing. `generation` is not 0, and changes
    /// whenever the sender's sequence numbers start again.
    pub fn greeting(generation: u64) -> Self {
        Self {
            sequence: generation.into(),
            ..Self::new_zeroed()
        }
    }

    /// Reinterprets bytes as a header.
    #[inline]
    pub fn from_bytes(bytes: [u8; HEADER_SIZE]) -> Self {
        zerocopy::transmute!(bytes)
    }

    /// The header's bytes, as they are.
    #[inline]
    pub fn to_bytes(self) -> [u8; HEADER_SIZE] {
        zerocopy::transmute!(self)
    }

    /// The header's bytes with a fresh checksum, ready to send.
    #[inline]
    pub fn sealed(mut self) -> [u8; HEADER_SIZE] {
        self.checksum = [0; 2];
        self.checksum = (!self.ones_complement_sum()).to_ne_bytes();
        self.to_bytes()
    }

    /// Whether the checksum is right, or is 0, which means that the sender made none.
    #[inline]
    pub fn checksum_holds(&self) -> bool {
        self.checksum == [0; 2] || self.ones_complement_sum() == u16::MAX
    }

    /// Whether any of `flags` is set.
    #[inline]
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// Makes an RDMA cookie, a key with an offset above it, the header's only extension.
    pub fn set_rdma_destination(&mut self, cookie: u64) {
        let [o0, o1, o2, o3, k0, k1, k2, k3] = cookie.to_be_bytes();
        let kind = EXTENSION_RDMA_DESTINATION;
        self.extensions = [kind, k0, k1, k2, k3, o0, o1, o2, o3, 0, 0, 0, 0, 0, 0, 0];
    }

    /// Makes the extensions tell of an RDMA operation on `key`, which ends a use-once registration.
    pub fn set_rdma_operation(&mut self, key: u32, bytes: u32, is_write: bool) {
        let ([k0, k1, k2, k3], [b0, b1, b2, b3]) = (key.to_be_bytes(), bytes.to_be_bytes());
        let (first, second) = (EXTENSION_RDMA, EXTENSION_RDMA_BYTES);
        let way = if is_write { 1 } else { 2 };
        self.extensions = [
            first, k0, k1, k2, k3, second, b0, b1, b2, b3, way, 0, 0, 0, 0, 0,
        ];
        self.flags |= FLAG_RDMA_BYTES;
    }

    /// Whether the extensions start as [`Self::set_rdma_operation`] and `rds_rdma` make them.
    #[inline]
    pub fn tells_of_rdma(&self) -> bool {
        matches!(self.extensions, [EXTENSION_RDMA, ..])
    }

    /// Whether its sender has done an RDMA operation, or offers memory for one.
    #[inline]
    pub fn involves_rdma(&self) -> bool {
        matches!(
            self.extensions,
            [EXTENSION_RDMA | EXTENSION_RDMA_DESTINATION, ..]
        )
    }

    /// The Internet checksum's sum, which comes out the same in either byte order.
    #[inline]
    fn ones_complement_sum(&self) -> u16 {
        let mut words = [0u32; HEADER_SIZE / 4];
        words.as_mut_bytes().copy_from_slice(self.as_bytes());
        let sum: u64 = words.into_iter().map(u64::from).sum();
        let fold = |sum: u64| (sum & 0xffff).wrapping_add(sum >> 16);
        fold(fold(fold(sum))) as u16
    }
}
