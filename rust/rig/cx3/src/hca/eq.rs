// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Event queues (EQs), which carry every notification to the driver and raise its interrupts.

use std::collections::HashMap;

use super::capabilities::LOG_MAX_CQ_ENTRIES;
use super::error::{CommandResult, Status};
use super::icm::Table;
use super::mtt::{PageList, Ring};
use super::Chip;
use crate::layout::{layout, overlay, Field, FromZeros, LOW_24, U16, U32, U64};
use crate::pci::msix;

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

impl Chip {
    pub fn create_eq(&mut self, number: u32, context: &EqContext) -> CommandResult {
        self.memory.icm.entry(Table::Eq, number)?;
        Status::BadResourceState.when(self.eqs.exists(number), "the EQ exists")?;
        Status::ExceedsLimit.when(
            context.log_entries > LOG_MAX_CQ_ENTRIES,
            "the EQ is too large",
        )?;
        let vector = usize::from(context.vector);
        Status::BadParameter.when(vector >= msix::VECTORS, "there is no such MSI-X vector")?;
        let ring = Ring::for_output(&self.memory, context.pages, context.log_entries, 0)?;
        let armed = STATE.get(context.flags) == ARMED;
        self.eqs.0.insert(
            number,
            Eq {
                ring,
                vector,
                produced: 0,
                consumed: 0,
                armed,
                subscribed: 0,
            },
        );
        Ok(())
    }

    pub fn ring_eq_doorbell(&mut self, number: u32, word: u32) {
        let Some(eq) = self.eqs.0.get_mut(&number) else {
            return self.ignore(format_args!(
                "a doorbell for EQ {number}, which does not exist"
            ));
        };
        eq.consumed = LOW_24.get(word);
        eq.armed |= ARM.is_set(word);
        self.interrupt_if_due(number);
    }

    /// Reports an event to the queue that subscribed to its kind, if one did.
    pub fn raise(&mut self, event: Event) {
        let kind = event.entry().kind;
        if let Some((&number, _)) = self
            .eqs
            .0
            .iter()
            .find(|(_, eq)| (eq.subscribed >> kind) & 1 != 0)
        {
            self.raise_on(number, event);
        }
    }

    pub fn raise_on(&mut self, number: u32, event: Event) {
        let Some(eq) = self.eqs.0.get_mut(&number) else {
            return;
        };
        if eq.unread() >= eq.ring.entries() {
            return self.halt(format_args!("EQ {number} overflowed"));
        }
        if let Err(error) = eq
            .ring
            .publish(&self.memory.dma, eq.produced, overlay(&event.entry()))
        {
            return self.halt(format_args!("EQ {number}: {error}"));
        }
        eq.produced = eq.produced.wrapping_add(1);
        self.interrupt_if_due(number);
    }

    fn interrupt_if_due(&mut self, number: u32) {
        if let Some(eq) = self
            .eqs
            .0
            .get_mut(&number)
            .filter(|eq| eq.armed && eq.unread() != 0)
        {
            eq.armed = false;
            self.counters.interrupts += 1;
            self.msix.raise(eq.vector);
        }
    }
}
