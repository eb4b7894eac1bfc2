// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Work that is due at a later time.

use std::collections::BTreeMap;
use std::time::Duration;

/// The time since the model started. Only the server reads a clock, so tests choose their own.
pub type Time = Duration;

/// Names an entry of an [`Agenda`]. Entries that are due together keep their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    due: Time,
    serial: u64,
}

pub struct Agenda<T> {
    entries: BTreeMap<Ticket, T>,
    issued: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            issued: 0,
        }
    }
}

impl<T> Agenda<T> {
    pub fn add(&mut self, due: Time, task: T) -> Ticket {
        self.issued += 1;
        let ticket = Ticket {
            due,
            serial: self.issued,
        };
        self.entries.insert(ticket, task);
        ticket
    }

    /// Replaces the entry that `ticket` names by one for `due`, if there is such a time.
    pub fn reschedule(&mut self, ticket: &mut Option<Ticket>, due: Option<Time>, task: T) {
        if let Some(old) = ticket.take() {
            self.entries.remove(&old);
        }
        *ticket = due.map(|due| self.add(due, task));
    }

    pub fn next_due(&self) -> Option<Time> {
        self.entries.keys().next().map(|ticket| ticket.due)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.entries.pop_first().map(|(_, task)| task)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }
}
