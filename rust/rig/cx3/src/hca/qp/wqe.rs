// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Send descriptors (WQEs): a control segment, what the opcode needs, and then the data.

use super::context::{Address, Service};
use crate::hca::capabilities::LOG_MAX_MESSAGE;
use crate::hca::error::{Syndrome, WorkError};
use crate::hca::mpt::FastRegistration;
use crate::hca::scatter::{ScatterList, UNIT_BYTES};
use crate::layout::{layout, overlay, take, Field, Layout, U32, U64};
use crate::packet::{Atomic, Operation, Span, Trailer};

pub const OWNER: Field = Field::bit(31);
const OPCODE: Field = Field::bits(4, 0);
const FENCE: Field = Field::bit(6);
const UNITS: Field = Field::bits(5, 0);
const SIGNALED: Field = Field::bits(3, 2);
const SOLICITED: Field = Field::bit(1);
const CHECKSUM_OFFLOAD: Field = Field::bits(5, 4);
const RAW_MANAGEMENT_LANE: Field = Field::bit(17);
const RAW_KEEPS_SOURCE: Field = Field::bit(16);

#[derive(Clone, Copy, Debug, enumn::N)]
#[repr(u8)]
enum Opcode {
    SendWithInvalidate = 0x01,
    Write = 0x08,
    WriteWithImmediate = 0x09,
    Send = 0x0a,
    SendWithImmediate = 0x0b,
    Read = 0x10,
    CompareSwap = 0x11,
    FetchAdd = 0x12,
    MaskedCompareSwap = 0x14,
    MaskedFetchAdd = 0x15,
    FastRegister = 0x19,
    LocalInvalidate = 0x1b,
}

layout! {
    pub struct Control: 16 bytes {
        owner_and_opcode: U32,
        fence_and_units: U32,
        flags: U32,
        /// Immediate data, or the key to invalidate.
        immediate: U32,
    }
}

impl Control {
    pub fn opcode(&self) -> u8 {
        OPCODE.byte(self.owner_and_opcode)
    }

    pub fn is_fenced(&self) -> bool {
        FENCE.is_set(self.fence_and_units)
    }

    pub fn is_signaled(&self) -> bool {
        SIGNALED.is_set(self.flags)
    }

    pub fn is_solicited(&self) -> bool {
        SOLICITED.is_set(self.flags)
    }
}

layout! {
    struct RemoteAddress: 16 bytes {
        address: U64,
        key: U32,
        _reserved: U32,
    }
}

layout! {
    /// The values of an atomic. A masked compare-and-swap has their masks in a second one.
    struct Operands: 16 bytes {
        swap_or_add: U64,
        compare_or_boundaries: U64,
    }
}

layout! {
    struct Invalidation: 32 bytes {
        _reserved: U64,
        key: U32,
        _reserved2: [U32; 5],
    }
}

layout! {
    pub struct Destination: 48 bytes {
        pub port: u8,
        _domain: [u8; 4],
        pub address: Address,
        pub qp: U32,
        pub qkey: U32,
        _ethernet: [u8; 8],
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    Connected(Operation),
    Datagram {
        destination: Destination,
        immediate: Option<u32>,
    },
    Raw {
        management: bool,
        keeps_source: bool,
    },
    Register(FastRegistration),
    Invalidate(u32),
    /// The request fails once all before it have completed.
    Fail(WorkError),
}

pub struct Wqe {
    pub control: Control,
    pub action: Action,
    pub data: ScatterList,
}

fn malformed(reason: impl ToString) -> WorkError {
    Syndrome::LocalOperation.because(reason)
}

fn segment<T: Layout>(rest: &mut &[u8]) -> Result<T, WorkError> {
    take(rest).ok_or_else(|| malformed("the descriptor is too short for its opcode"))
}

fn target(rest: &mut &[u8]) -> Result<Span, WorkError> {
    let RemoteAddress { address, key, .. } = segment(rest)?;
    Ok(Span {
        key: key.get(),
        address: address.get(),
        length: 0,
    })
}

fn atomic(opcode: Opcode, rest: &mut &[u8]) -> Result<Atomic, WorkError> {
    let pair = |operands: Operands| {
        (
            operands.swap_or_add.get(),
            operands.compare_or_boundaries.get(),
        )
    };
    let (first, second) = pair(segment(rest)?);
    let (swap_mask, compare_mask) = match opcode {
        Opcode::FetchAdd => {
            return Ok(Atomic::FetchAdd {
                add: first,
                boundaries: 0,
            })
        }
        Opcode::MaskedFetchAdd => {
            return Ok(Atomic::FetchAdd {
                add: first,
                boundaries: second,
            })
        }
        Opcode::MaskedCompareSwap => pair(segment(rest)?),
        _ => (u64::MAX, u64::MAX),
    };
    Ok(Atomic::CompareSwap {
        compare: second,
        compare_mask,
        swap: first,
        swap_mask,
    })
}

fn action(service: Service, control: &Control, rest: &mut &[u8]) -> Result<Action, WorkError> {
    use {Opcode::*, Service::*};
    let opcode = Opcode::n(control.opcode())
        .ok_or_else(|| malformed(format!("unknown opcode {:#x}", control.opcode())))?;
    let word = control.immediate.get();
    let immediate = matches!(opcode, SendWithImmediate | WriteWithImmediate).then_some(word);
    Ok(match (service, opcode) {
        (Raw, Send | SendWithImmediate) => Action::Raw {
            management: RAW_MANAGEMENT_LANE.is_set(control.flags),
            keeps_source: RAW_KEEPS_SOURCE.is_set(control.flags),
        },
        _ if CHECKSUM_OFFLOAD.is_set(control.flags) => {
            return Err(malformed("checksum offload is not offered"))
        }
        (Datagram, Send | SendWithImmediate) => Action::Datagram {
            destination: segment(rest)?,
            immediate,
        },
        (Reliable | Unreliable, Send | SendWithImmediate) => Action::Connected(Operation::Send(
            immediate.map_or(Trailer::None, Trailer::Immediate),
        )),
        (Reliable | Unreliable, Write | WriteWithImmediate) => {
            Action::Connected(Operation::Write {
                target: target(rest)?,
                immediate,
            })
        }
        (Reliable | Unreliable, FastRegister) => Action::Register(segment(rest)?),
        (Reliable | Unreliable, LocalInvalidate) => {
            Action::Invalidate(segment::<Invalidation>(rest)?.key.get())
        }
        (Reliable, SendWithInvalidate) => {
            Action::Connected(Operation::Send(Trailer::Invalidate(word)))
        }
        (Reliable, Read) => Action::Connected(Operation::Read(target(rest)?)),
        (Reliable, CompareSwap | FetchAdd | MaskedCompareSwap | MaskedFetchAdd) => {
            Action::Connected(Operation::Atomic(target(rest)?, atomic(opcode, rest)?))
        }
        _ => {
            return Err(malformed(format!(
                "{opcode:?} is not for a {service:?} queue pair"
            )))
        }
    })
}

fn parse_body(
    service: Service,
    control: &Control,
    slot: &[u8],
) -> Result<(Action, ScatterList), WorkError> {
    let descriptor = slot.get(..UNITS.get(control.fence_and_units) as usize * UNIT_BYTES);
    let descriptor =
        descriptor.ok_or_else(|| malformed("the descriptor is larger than its slot"))?;
    let mut rest = descriptor;
    segment::<Control>(&mut rest)?;
    let mut action = action(service, control, &mut rest)?;
    let data = ScatterList::of_send(descriptor, descriptor.len() - rest.len())?;
    let length = data.length();
    if length > 1 << LOG_MAX_MESSAGE {
        return Err(Syndrome::LocalLength
            .because("the message is too long (an entry of length 0 is 2 GiB)"));
    }
    match &mut action {
        Action::Connected(Operation::Atomic(..)) if length != Atomic::BYTES => {
            return Err(Syndrome::LocalLength.because("an atomic needs a buffer of eight bytes"));
        }
        Action::Connected(
            Operation::Write { target, .. }
            | Operation::Read(target)
            | Operation::Atomic(target, _),
        ) => {
            target.length = length;
        }
        _ => {}
    }
    Ok((action, data))
}

impl Wqe {
    pub fn parse(service: Service, slot: &[u8]) -> Self {
        let control = overlay(slot);
        let (action, data) = parse_body(service, &control, slot)
            .unwrap_or_else(|error| (Action::Fail(error), ScatterList::default()));
        Self {
            control,
            action,
            data,
        }
    }

    /// A READ or an atomic: only its own response completes it.
    pub fn awaits_data(&self) -> bool {
        matches!(
            self.action,
            Action::Connected(Operation::Read(_) | Operation::Atomic(..))
        )
    }
}
