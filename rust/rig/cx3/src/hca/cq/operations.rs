// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the adapter does with its CQs, which takes its memory, its EQs and its timers.

use std::collections::VecDeque;

use super::{Arm, Cq, CqContext, Delayed, ARM_COMMAND, ARM_SEQUENCE, DOORBELL_PAGE, TIMESTAMPS};
use crate::agenda::Time;
use crate::hca::chip::{Chip, Task};
use crate::hca::cqe::Cqe;
use crate::hca::eq::Event;
use crate::hca::error::{CommandResult, Status};
use crate::hca::icm::Table;
use crate::hca::mtt::Ring;
use crate::layout::LOW_24;
use crate::strict::Pause;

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
