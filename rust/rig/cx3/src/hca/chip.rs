// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The state that an adapter's queues share.

use std::fmt::Display;

use super::capabilities::Capabilities;
use super::counters::Counters;
use super::cq::CompletionQueues;
use super::eq::EventQueues;
use super::mtt::Memory;
use super::multicast::Groups;
use super::receive::SharedReceiveQueues;
use crate::agenda::{Agenda, Time};
use crate::fabric::NodeId;
use crate::pci::msix::Msix;
use crate::strict::Strictness;

pub(super) enum Task {
    Qp(u32),
    Cq(u32),
    FailUsersOfCq(u32),
    ClosePorts,
}

/// All that queue pairs work with. They are kept apart so that one can borrow the rest.
pub(super) struct Chip {
    pub name: String,
    pub node: NodeId,
    pub capabilities: Capabilities,
    pub memory: Memory,
    pub msix: Msix,
    pub eqs: EventQueues,
    pub cqs: CompletionQueues,
    pub srqs: SharedReceiveQueues,
    pub groups: Groups,
    pub counters: Counters,
    pub strictness: Strictness,
    pub agenda: Agenda<Task>,
    pub now: Time,
    /// After a catastrophic error, nothing works until a reset.
    pub halted: bool,
}

impl Chip {
    pub fn clock(&self) -> u64 {
        (self.now.as_nanos() * u128::from(self.capabilities.clock_mhz) / 1000) as u64
    }

    /// Records an access that hardware drops, having no way to report it.
    pub fn ignore(&mut self, what: impl Display) {
        log::warn!("{}: ignoring {what}", self.name);
        self.counters.accesses_ignored += 1;
    }

    pub fn halt(&mut self, reason: impl Display) {
        if !std::mem::replace(&mut self.halted, true) {
            log::error!("{}: catastrophic error: {reason}", self.name);
            self.agenda.add(self.now, Task::ClosePorts);
        }
    }
}
