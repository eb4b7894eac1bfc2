// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Completion queue entries.

use super::error::Syndrome;
use crate::layout::{layout, overlay, Field, FromZeros, U16, U32};

const IS_SEND: u8 = 0x40;
const INLINE_RECEIVE: u8 = 0x20;
const ERROR: u8 = 0x1e;
const RESIZE: u8 = 0x16;

const HAS_GLOBAL_HEADER: Field = Field::bit(31);
const PATH_BITS: Field = Field::bits(30, 24);
const SOURCE_QP: Field = Field::bits(23, 0);
const SERVICE_LEVEL: Field = Field::bits(31, 28);
const SOURCE_LID: Field = Field::bits(15, 0);

#[derive(Clone, Copy)]
pub enum ReceiveKind {
    WriteWithImmediate = 0,
    Send = 1,
    SendWithImmediate = 2,
    SendWithInvalidate = 3,
}

/// What a receive completion says of the message.
pub struct Arrival {
    pub kind: ReceiveKind,
    /// The immediate data, the invalidated key, or else the index of the partition.
    pub detail: u32,
    pub length: usize,
    pub source_qp: u32,
    pub source_lid: u16,
    pub service_level: u8,
    pub path_bits: u8,
    pub has_global_header: bool,
    pub solicited: bool,
}

layout! {
    pub struct Cqe: 32 bytes {
        qp: U32,
        detail: U32,
        path_and_source_qp: U32,
        /// A time stamp's upper 32 bits take the place of these.
        service_level_and_source_lid: U32,
        _checksum_status: U32,
        length: U32,
        index: U16,
        _vendor_syndrome: u8,
        syndrome: u8,
        _reserved: u8,
        timestamp_low: U16,
        flags_and_opcode: u8,
    }
}

impl Cqe {
    fn new(qp: u32, index: u32, flags_and_opcode: u8) -> Self {
        Self {
            qp: qp.into(),
            index: (index as u16).into(),
            flags_and_opcode,
            ..Self::new_zeroed()
        }
    }

    pub fn sent(qp: u32, index: u32, opcode: u8, length: usize) -> Self {
        Self {
            length: (length as u32).into(),
            ..Self::new(qp, index, IS_SEND | opcode)
        }
    }

    /// `inline` says that the message lies in the receive descriptor, not in its buffers.
    pub fn received(qp: u32, index: u32, arrival: &Arrival, inline: bool) -> Self {
        let path =
            HAS_GLOBAL_HEADER.with(arrival.has_global_header) | PATH_BITS.with(arrival.path_bits);
        let source =
            SERVICE_LEVEL.with(arrival.service_level) | SOURCE_LID.with(arrival.source_lid);
        Self {
            detail: arrival.detail.into(),
            path_and_source_qp: (path | SOURCE_QP.with(arrival.source_qp)).into(),
            service_level_and_source_lid: source.into(),
            length: (arrival.length as u32).into(),
            ..Self::new(
                qp,
                index,
                arrival.kind as u8 | if inline { INLINE_RECEIVE } else { 0 },
            )
        }
    }

    pub fn failed(qp: u32, index: u32, is_send: bool, syndrome: Syndrome) -> Self {
        Self {
            syndrome: syndrome as u8,
            ..Self::new(qp, index, ERROR | if is_send { IS_SEND } else { 0 })
        }
    }

    /// The last entry in the old buffer of a resized queue.
    pub fn resize_mark() -> Self {
        Self::new(0, 0, RESIZE)
    }

    pub fn stamp(&mut self, ticks: u64) {
        let low = ticks as u16;
        // Drivers add one to the upper part whenever the lower is zero.
        let high = ((ticks >> u16::BITS) as u32).wrapping_sub(u32::from(low == 0));
        self.service_level_and_source_lid.set(high);
        self.timestamp_low.set(low);
    }

    pub fn bytes(&self) -> [u8; size_of::<Self>()] {
        overlay(self)
    }
}
