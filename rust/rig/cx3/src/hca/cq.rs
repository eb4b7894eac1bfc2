// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Completion queues (CQs): writing completions, overrun, arming and moderation.

mod operations;

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::capabilities::LOG_MAX_CQ_ENTRIES;
use super::cqe::Cqe;
use super::error::{CommandResult, Status};
use super::mtt::{PageList, Ring};
use crate::agenda::{Ticket, Time};
use crate::layout::{layout, Field, LOW_24, U16, U32, U64};
use crate::pci::dma::{Dma, DmaError};

const TIMESTAMPS: u32 = 1 << 19;
const LOG_ENTRIES: Field = Field::bits(28, 24);
const DOORBELL_PAGE: Field = LOW_24;

const ARM_SEQUENCE: Field = Field::bits(29, 28);
const ARM_COMMAND: Field = Field::bits(26, 24);

layout! {
    pub struct CqContext: 64 bytes {
        flags: U32,
        _reserved: [u8; 8],
        log_entries_and_doorbell_page: U32,
        moderation_microseconds: U16,
        moderation_count: U16,
        _reserved2: [u8; 3],
        eq: u8,
        pages: PageList,
        _indices: [U32; 6],
        consumer_record: U64,
    }
}

impl CqContext {
    fn log_entries(&self) -> CommandResult<u8> {
        let log_entries = LOG_ENTRIES.byte(self.log_entries_and_doorbell_page);
        Status::ExceedsLimit.when(log_entries > LOG_MAX_CQ_ENTRIES, "the CQ is too large")?;
        Ok(log_entries)
    }
}

#[derive(Clone, Copy, enumn::N)]
#[repr(u32)]
enum Arm {
    Solicited = 1,
    Any = 2,
}

struct Delayed {
    due: Time,
    entry: Cqe,
    solicited: bool,
}

struct Cq {
    context: CqContext,
    ring: Ring,
    produced: u32,
    /// How many entries have been written since the last solicited one.
    since_solicited: u32,
    /// What the driver waits for, and how much it had read when it said so.
    armed: Option<(Arm, u32)>,
    /// The driver counts events too. An arm with an older count crossed one, and is void.
    arm_sequence: u32,
    moderated_until: Option<Time>,
    delayed: VecDeque<Delayed>,
    overrun: bool,
    ticket: Option<Ticket>,
}

impl Cq {
    fn unread(&self, dma: &Dma) -> Result<u32, DmaError> {
        let consumed = dma.acquire(self.context.consumer_record.get())?;
        Ok(LOW_24.get(self.produced.wrapping_sub(consumed)))
    }

    /// Returns false if there is no room.
    fn write(&mut self, dma: &Dma, entry: &Cqe, solicited: bool) -> Result<bool, DmaError> {
        if self.unread(dma)? >= self.ring.entries() {
            return Ok(false);
        }
        self.ring.publish(dma, self.produced, entry.bytes())?;
        self.produced = self.produced.wrapping_add(1);
        self.since_solicited = if solicited {
            0
        } else {
            self.since_solicited.saturating_add(1)
        };
        Ok(true)
    }

    /// Disarms the queue if its event is due.
    fn fires(&mut self, now: Time) -> bool {
        let Some((arm, consumed)) = self.armed else {
            return false;
        };
        let unread = LOW_24.get(self.produced.wrapping_sub(consumed));
        match arm {
            Arm::Any if unread > 0 => {}
            Arm::Solicited if unread > self.since_solicited => {}
            _ => return false,
        }
        let period = Duration::from_micros(self.context.moderation_microseconds.get().into());
        let deadline = *self.moderated_until.get_or_insert(now + period);
        if unread < self.context.moderation_count.get().into() && now < deadline {
            return false;
        }
        self.armed = None;
        self.moderated_until = None;
        self.arm_sequence = ARM_SEQUENCE.get(ARM_SEQUENCE.with(self.arm_sequence + 1));
        true
    }
}

#[derive(Default)]
pub struct CompletionQueues(HashMap<u32, Cq>);

impl CompletionQueues {
    pub fn exists(&self, number: u32) -> bool {
        self.0.contains_key(&number)
    }

    fn get(&mut self, number: u32) -> CommandResult<&mut Cq> {
        self.0
            .get_mut(&number)
            .ok_or_else(|| Status::BadResourceState.because("there is no such CQ"))
    }

    pub fn destroy(&mut self, number: u32) -> CommandResult {
        self.get(number)?;
        self.0.remove(&number);
        Ok(())
    }

    pub fn moderate(&mut self, number: u32, new: &CqContext) -> CommandResult {
        let context = &mut self.get(number)?.context;
        context.moderation_count = new.moderation_count;
        context.moderation_microseconds = new.moderation_microseconds;
        Ok(())
    }
}
