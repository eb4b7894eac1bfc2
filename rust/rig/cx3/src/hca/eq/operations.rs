// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the adapter does with its EQs, which takes its memory and its interrupts.

use super::{Eq, EqContext, Event, ARM, ARMED, STATE};
use crate::hca::capabilities::LOG_MAX_CQ_ENTRIES;
use crate::hca::chip::Chip;
use crate::hca::error::{CommandResult, Status};
use crate::hca::icm::Table;
use crate::hca::mtt::Ring;
use crate::layout::{overlay, LOW_24};
use crate::pci::msix;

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
