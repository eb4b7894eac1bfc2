// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! InfiniBand packets. They never leave the process, so only the headers that a guest writes or
//! reads have a byte layout.

use crate::layout::{layout, Field, U16, U32};

pub type Lid = u16;
pub type Gid = [u8; 16];

pub const PERMISSIVE_LID: Lid = 0xffff;
pub const FIRST_MULTICAST_LID: Lid = 0xc000;
pub const MULTICAST_QP: u32 = 0xff_ffff;
pub const SUBNET_QP: u32 = 0;
pub const GENERAL_SERVICES_QP: u32 = 1;
pub const GENERAL_SERVICES_QKEY: u32 = 0x8001_0000;
pub const DEFAULT_PKEY: u16 = 0xffff;

/// The local route and base transport headers, and the invariant CRC.
const FRAMING_BYTES: usize = 8 + 12 + 4;

#[derive(Clone, Debug)]
pub struct Packet {
    pub route: Route,
    pub pkey: u16,
    pub destination_qp: u32,
    pub body: Body,
    pub payload: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Route {
    pub destination: Lid,
    pub source: Lid,
    pub service_level: u8,
    /// Travels on virtual lane 15, which needs no active link and has no flow control.
    pub management: bool,
    pub global: Option<GlobalHeader>,
}

layout! {
    pub struct GlobalHeader: 40 bytes {
        pub version_class_flow: U32,
        pub payload_length: U16,
        pub next_header: u8,
        pub hop_limit: u8,
        pub source: Gid,
        pub destination: Gid,
    }
}

impl GlobalHeader {
    const VERSION: Field = Field::bits(31, 28);
    const CLASS_AND_FLOW: Field = Field::bits(27, 0);
    const NEXT_IS_TRANSPORT: u8 = 0x1b;

    pub fn new(source: Gid, destination: Gid, class_and_flow: u32, hop_limit: u8) -> Self {
        let first_word = Self::VERSION.with(6u8) | Self::CLASS_AND_FLOW.with(class_and_flow);
        Self {
            version_class_flow: first_word.into(),
            payload_length: U16::ZERO,
            next_header: Self::NEXT_IS_TRANSPORT,
            hop_limit,
            source,
            destination,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Body {
    Datagram(Datagram),
    Request(Request),
    Response { psn: u32, response: Response },
}

#[derive(Clone, Copy, Debug)]
pub struct Datagram {
    pub qkey: u32,
    pub source_qp: u32,
    pub immediate: Option<u32>,
    pub solicited: bool,
}

/// One packet of a message on a connected queue pair.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub psn: u32,
    pub operation: Operation,
    pub first: bool,
    pub last: bool,
    pub reliable: bool,
    pub wants_ack: bool,
    pub solicited: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Send(Trailer),
    Write {
        target: Span,
        immediate: Option<u32>,
    },
    Read(Span),
    Atomic(Span, Atomic),
}

/// What the end of a SEND carries besides data.
#[derive(Clone, Copy, Debug)]
pub enum Trailer {
    None,
    Immediate(u32),
    Invalidate(u32),
}

/// Bytes of a region: an entry of a scatter/gather list, or the target of a remote operation.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub key: u32,
    pub address: u64,
    pub length: usize,
}

impl Span {
    /// The part that starts `offset` bytes in, and is at most `limit` bytes long.
    pub fn part(self, offset: usize, limit: usize) -> Self {
        Self {
            key: self.key,
            address: self.address.wrapping_add(offset as u64),
            length: limit.min(self.length - offset),
        }
    }
}

/// An operation on eight bytes. The plain atomics are the masked ones with trivial masks.
#[derive(Clone, Copy, Debug)]
pub enum Atomic {
    CompareSwap {
        compare: u64,
        compare_mask: u64,
        swap: u64,
        swap_mask: u64,
    },
    /// No carry leaves a bit that is set in `boundaries`.
    FetchAdd { add: u64, boundaries: u64 },
}

impl Atomic {
    pub const BYTES: usize = 8;

    pub fn apply(self, old: u64) -> u64 {
        match self {
            Self::CompareSwap {
                compare,
                compare_mask,
                ..
            } if (old ^ compare) & compare_mask != 0 => old,
            Self::CompareSwap {
                swap, swap_mask, ..
            } => old & !swap_mask | swap & swap_mask,
            Self::FetchAdd { add, boundaries } => {
                (old & !boundaries).wrapping_add(add & !boundaries) ^ ((old ^ add) & boundaries)
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Response {
    Ack,
    /// The payload is part of an RDMA READ's result, or the old value of an atomic.
    Data,
    /// No receive was posted. `timer` encodes how long to wait.
    NotReady {
        timer: u8,
    },
    OutOfSequence,
    Refused(Refusal),
}

/// The negative acknowledgements that end a connection.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    InvalidRequest,
    Access,
    Operation,
}

impl Packet {
    pub fn is_multicast(&self) -> bool {
        (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&self.route.destination)
    }

    /// The size in the unit of the port counters, without the extended transport headers.
    pub fn words(&self) -> u64 {
        let global = self.route.global.map_or(0, |header| size_of_val(&header));
        (FRAMING_BYTES + global + self.payload.len()).div_ceil(4) as u64
    }
}

/// The bytes that an encoded MTU (1 to 5) stands for.
pub fn mtu_bytes(code: u8) -> usize {
    128 << code
}

#[cfg(test)]
mod tests {
    use super::Atomic;

    #[test]
    fn a_masked_add_keeps_its_carries_within_each_field() {
        let add = |boundaries| Atomic::FetchAdd {
            add: 0x0101,
            boundaries,
        };
        assert_eq!(add(0).apply(0x01ff), 0x0300);
        assert_eq!(add(0x80).apply(0x01ff), 0x0200);
        assert_eq!(add(0x80).apply(0x017f), 0x0280);
        assert_eq!(add(0).apply(u64::MAX), 0x0100);
    }

    #[test]
    fn a_masked_swap_compares_and_replaces_only_the_chosen_bits() {
        let swap = Atomic::CompareSwap {
            compare: 0xaa34,
            compare_mask: 0xff,
            swap: 0x5678,
            swap_mask: 0xff00,
        };
        assert_eq!(swap.apply(0x1234), 0x5634);
        assert_eq!(swap.apply(0x1235), 0x1235);
    }
}
