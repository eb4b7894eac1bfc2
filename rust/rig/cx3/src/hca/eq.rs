// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Event queues (EQs), which carry every notification to the driver and raise its interrupts.

mod operations;

use std::collections::HashMap;

use super::error::{CommandResult, Status};
use super::mtt::{PageList, Ring};
use crate::layout::{layout, Field, FromZeros, LOW_24, U16, U32, U64};

const STATE: Field = Field::bits(11, 8);
const ARMED: u32 = 9;
const ARM: Field = Field::bit(31);
const PORT_NUMBER: Field = Field::bits(31, 28);
const PORT_DOWN: u8 = 1;
const PORT_ACTIVE: u8 = 4;
const CQ_OVERRUN: u32 = 1;

layout! {
    pub struct EqContext: 32 bytes {
        flags: U32,
        _reserved: [u8; 8],
        log_entries: u8,
        _moderation: [u8; 10],
        vector: u8,
        pages: PageList,
    }
}

layout! {
    struct Entry: 32 bytes {
        _reserved: u8,
        kind: u8,
        _reserved2: u8,
        subtype: u8,
        /// The number of a queue, or the token of a command.
        subject: U32,
        _reserved3: U32,
        /// The status of a command, the syndrome of a CQ error, or a port.
        detail: U32,
        output: U64,
        _owner: [U16; 4],
    }
}

/// The events that name one queue and say no more.
#[derive(Clone, Copy)]
pub enum QueueEvent {
    Established = 0x02,
    SendQueueDrained = 0x03,
    QpFailed = 0x05,
    InvalidRequest = 0x10,
    AccessViolation = 0x11,
    LastReceiveReached = 0x13,
    SrqLimit = 0x14,
}

#[derive(Clone, Copy)]
pub enum Event {
    Completion { cq: u32 },
    CqOverrun { cq: u32 },
    Queue(QueueEvent, u32),
    Port { number: u8, active: bool },
    Command { token: u16, status: u8, output: u64 },
}

impl Event {
    fn entry(self) -> Entry {
        let (kind, subject, detail) = match self {
            Self::Completion { cq } => (0x00, cq, 0),
            Self::CqOverrun { cq } => (0x04, cq, CQ_OVERRUN),
            Self::Port { number, .. } => (0x09, 0, PORT_NUMBER.with(number)),
            Self::Command { token, status, .. } => (0x0a, token.into(), status.into()),
            Self::Queue(kind, number) => (kind as u8, number, 0),
        };
        let mut entry = Entry {
            kind,
            subject: subject.into(),
            detail: detail.into(),
            ..Entry::new_zeroed()
        };
        match self {
            Self::Port { active, .. } => {
                entry.subtype = if active { PORT_ACTIVE } else { PORT_DOWN }
            }
            Self::Command { output, .. } => entry.output.set(output),
            _ => {}
        }
        entry
    }
}

struct Eq {
    ring: Ring,
    vector: usize,
    produced: u32,
    consumed: u32,
    armed: bool,
    /// One bit for each kind of event, other than completions, that comes here.
    subscribed: u64,
}

impl Eq {
    fn unread(&self) -> u32 {
        LOW_24.get(self.produced.wrapping_sub(self.consumed))
    }
}

#[derive(Default)]
pub struct EventQueues(HashMap<u32, Eq>);

impl EventQueues {
    pub fn exists(&self, number: u32) -> bool {
        self.0.contains_key(&number)
    }

    pub fn destroy(&mut self, number: u32) -> CommandResult {
        Status::BadResourceState.when(self.0.remove(&number).is_none(), "there is no such EQ")
    }

    pub fn subscribe(&mut self, number: u32, kinds: u64, wanted: bool) -> CommandResult {
        Status::BadResourceState.when(!self.exists(number), "there is no such EQ")?;
        for (&other, eq) in &mut self.0 {
            eq.subscribed =
                eq.subscribed & !kinds | if wanted && other == number { kinds } else { 0 };
        }
        Ok(())
    }
}
