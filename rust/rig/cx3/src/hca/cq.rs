// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Completion queues (CQs): writing completions, overrun, arming and moderation.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::capabilities::LOG_MAX_CQ_ENTRIES;
use super::cqe::Cqe;
use super::eq::Event;
use super::error::{CommandResult, Status};
use super::icm::Table;
use super::mtt::{PageList, Ring};
use super::{Chip, Task};
use crate::agenda::{Ticket, Time};
use crate::layout::{layout, Field, LOW_24, U16, U32, U64};
use crate::pci::dma::{Dma, DmaError};
use crate::strict::Pause;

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

impl Chip {
    pub fn create_cq(&mut self, number: u32, context: CqContext) -> CommandResult {
        self.memory.icm.entry(Table::Cq, number)?;
        Status::BadResourceState.when(self.cqs.exists(number), "the CQ exists")?;
        Status::BadResource.when(!self.eqs.exists(context.eq.into()), "there is no such EQ")?;
        let offered = if self.capabilities.clock_mhz == 0 {
            0
        } else {
            TIMESTAMPS
        };
        Status::BadParameter.when(
            context.flags.get() & !offered != 0,
            "it asks for a feature that is not offered",
        )?;
        let cq = Cq {
            ring: Ring::for_output(&self.memory, context.pages, context.log_entries()?, 0)?,
            context,
            produced: 0,
            since_solicited: u32::MAX,
            armed: None,
            arm_sequence: 1,
            moderated_until: None,
            delayed: VecDeque::new(),
            overrun: false,
            ticket: None,
        };
        self.cqs.0.insert(number, cq);
        Ok(())
    }

    /// Ends the old buffer with a mark. Software moves the unread entries to the new one.
    pub fn resize_cq(&mut self, number: u32, new: &CqContext) -> CommandResult {
        let log_entries = new.log_entries()?;
        let cq = self.cqs.get(number)?;
        let unread = cq.unread(&self.memory.dma)?;
        let fits = unread < cq.ring.entries().min(1 << log_entries);
        Status::BadSize.when(!fits, "the unread completions would not fit")?;
        let ring = Ring::for_output(
            &self.memory,
            new.pages,
            log_entries,
            cq.produced.wrapping_add(1),
        )?;
        cq.write(&self.memory.dma, &Cqe::resize_mark(), false)?;
        cq.ring = ring;
        Ok(())
    }

    /// Takes the two words of an arm doorbell on doorbell page `page`.
    pub fn arm_cq(&mut self, page: u32, command: u32, consumed: u32) {
        let number = LOW_24.get(command);
        let owned =
            |cq: &&mut Cq| DOORBELL_PAGE.get(cq.context.log_entries_and_doorbell_page) == page;
        let (Some(cq), Some(arm)) = (
            self.cqs.0.get_mut(&number).filter(owned),
            Arm::n(ARM_COMMAND.get(command)),
        ) else {
            return self.ignore(format_args!("the CQ doorbell {command:#x} on page {page}"));
        };
        if ARM_SEQUENCE.get(command) == cq.arm_sequence {
            let arm = if let Some((Arm::Any, _)) = cq.armed {
                Arm::Any
            } else {
                arm
            };
            cq.armed = Some((arm, consumed));
            self.service_cq(number, self.now);
        }
    }

    /// Queues a completion. Errors count as solicited.
    pub fn complete(&mut self, number: u32, mut entry: Cqe, solicited: bool) {
        let ticks = self.clock();
        let Some(cq) = self.cqs.0.get_mut(&number) else {
            return;
        };
        if cq.context.flags.get() & TIMESTAMPS != 0 {
            entry.stamp(ticks);
        }
        let due = self.now + self.strictness.pause(Pause::Completion);
        cq.delayed.push_back(Delayed {
            due,
            entry,
            solicited,
        });
        self.service_cq(number, self.now);
    }

    /// Writes the completions that are due by `horizon`, in order, and notifies the driver.
    pub fn service_cq(&mut self, number: u32, horizon: Time) {
        let Some(cq) = self.cqs.0.get_mut(&number) else {
            return;
        };
        let was_overrun = cq.overrun;
        while let Some(next) = cq
            .delayed
            .front()
            .filter(|next| next.due <= horizon && !cq.overrun)
        {
            let Delayed {
                entry, solicited, ..
            } = *next;
            cq.delayed.pop_front();
            match cq.write(&self.memory.dma, &entry, solicited) {
                Ok(written) => cq.overrun = !written,
                Err(error) => return self.halt(format_args!("CQ {number:#x}: {error}")),
            }
            self.counters.completions += u64::from(!cq.overrun);
        }
        if cq.overrun {
            cq.delayed.clear();
        }
        let fires = cq.fires(self.now);
        let (eq, overran) = (cq.context.eq.into(), cq.overrun && !was_overrun);
        let moderated_until = cq.moderated_until.filter(|&until| until > self.now);
        let due = cq
            .delayed
            .front()
            .map(|next| next.due)
            .into_iter()
            .chain(moderated_until)
            .min();
        self.agenda
            .reschedule(&mut cq.ticket, due, Task::Cq(number));
        if fires {
            self.raise_on(eq, Event::Completion { cq: number });
        }
        if overran {
            log::warn!("{}: CQ {number:#x} was overrun", self.name);
            self.counters.cq_overruns += 1;
            self.raise(Event::CqOverrun { cq: number });
            self.agenda.add(self.now, Task::FailUsersOfCq(number));
        }
    }

    /// Writes all delayed completions at once, ahead of something that must follow them.
    pub fn settle_cq(&mut self, number: u32) {
        self.service_cq(number, Time::MAX);
    }
}
