// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Queue pairs (QPs): the table of them, and the commands and events that reach each.

mod acknowledgement;
mod context;
mod datagram;
mod engine;
mod pair;
mod requester;
mod responder;
mod wqe;

use std::collections::{HashMap, HashSet};

use super::chip::Chip;
use super::eq::{Event, QueueEvent};
use super::error::{CommandResult, Status};
use super::icm::Table;
use crate::fabric::{Fabric, PortId};
use crate::layout::{FromZeros, LOW_24};
use crate::packet::{Body, Packet, GENERAL_SERVICES_QP, MULTICAST_QP};
use context::{QpMailbox, State};
use engine::Engine;
use pair::Qp;

pub use context::Transition;

/// QP0 of each port, and then QP1 of each.
const SPECIAL_QPS_PER_KIND: u32 = 2;
const SPECIAL_QP_ALIGNMENT: u32 = 8;

#[derive(Default)]
pub struct QueuePairs {
    qps: HashMap<u32, Qp>,
    /// Moved to the error state straight from reset, so they have no queues.
    failed_in_reset: HashSet<u32>,
    special_base: u32,
}

impl QueuePairs {
    /// Runs `work` on a queue pair, and then all that the queue pair can do by itself.
    fn with(
        &mut self,
        chip: &mut Chip,
        fabric: &mut Fabric,
        number: u32,
        work: impl FnOnce(&mut Engine),
    ) {
        if let Some(qp) = self.qps.get_mut(&number) {
            let mut engine = Engine { qp, chip, fabric };
            work(&mut engine);
            engine.run();
        }
    }

    fn state(&self, chip: &Chip, number: u32) -> CommandResult<State> {
        chip.memory.icm.entry(Table::Qp, number)?;
        let absent = if self.failed_in_reset.contains(&number) {
            State::Error
        } else {
            State::Reset
        };
        Ok(self.qps.get(&number).map_or(absent, |qp| qp.state))
    }

    pub fn set_special_base(&mut self, base: u32) -> CommandResult {
        Status::BadParameter.when(base % SPECIAL_QP_ALIGNMENT != 0, "the base is not aligned")?;
        self.special_base = base;
        Ok(())
    }

    pub(super) fn modify(
        &mut self,
        chip: &mut Chip,
        fabric: &mut Fabric,
        number: u32,
        transition: Transition,
        mailbox: &QpMailbox,
        reports_drained: bool,
    ) -> CommandResult {
        let state = self.state(chip, number)?;
        if state != transition.states().0 {
            return Err(Status::BadQpState.because(format!("the QP's state is {state:?}")));
        }
        if let Some(qp) = self.qps.get_mut(&number) {
            qp.modify(chip, fabric, transition, mailbox)?;
            qp.reports_drained = reports_drained;
        } else {
            self.qps
                .insert(number, Qp::new(chip, number, mailbox.context)?);
        }
        self.with(chip, fabric, number, |engine| engine.fetch_sends());
        Ok(())
    }

    pub(super) fn force_error(
        &mut self,
        chip: &mut Chip,
        fabric: &mut Fabric,
        number: u32,
    ) -> CommandResult {
        if self.state(chip, number)? == State::Reset {
            self.failed_in_reset.insert(number);
        }
        self.with(chip, fabric, number, |engine| engine.enter_error());
        Ok(())
    }

    pub(super) fn reset(&mut self, chip: &mut Chip, number: u32) -> CommandResult {
        self.state(chip, number)?;
        self.failed_in_reset.remove(&number);
        if let Some(qp) = self.qps.remove(&number) {
            // The driver now sweeps this QP's completions from its CQs, and no more may follow.
            chip.settle_cq(qp.context.send_cq());
            chip.settle_cq(qp.context.receive_cq());
        }
        Ok(())
    }

    pub(super) fn query(&self, chip: &Chip, number: u32) -> CommandResult<QpMailbox> {
        let mut mailbox = QpMailbox::new_zeroed();
        if let Some(qp) = self.qps.get(&number) {
            mailbox.context = qp.context;
            LOW_24.set(&mut mailbox.context.send_psn, qp.requester.next_psn as u32);
            LOW_24.set(
                &mut mailbox.context.rnr_timer_and_receive_psn,
                qp.responder.expected_psn,
            );
        }
        mailbox.context.set_state(self.state(chip, number)?);
        Ok(mailbox)
    }

    pub fn users_of_cq(&self, cq: u32) -> Vec<u32> {
        let users = self
            .qps
            .values()
            .filter(|qp| qp.context.send_cq() == cq || qp.context.receive_cq() == cq);
        users.map(|qp| qp.number).collect()
    }

    pub(super) fn fail_users_of_cq(&mut self, chip: &mut Chip, fabric: &mut Fabric, cq: u32) {
        for number in self.users_of_cq(cq) {
            chip.raise(Event::Queue(QueueEvent::QpFailed, number));
            self.with(chip, fabric, number, |engine| engine.enter_error());
        }
    }

    pub(super) fn ring_doorbell(
        &mut self,
        chip: &mut Chip,
        fabric: &mut Fabric,
        page: u32,
        number: u32,
    ) {
        if self
            .qps
            .get(&number)
            .is_some_and(|qp| LOW_24.get(qp.context.doorbell_page) == page)
        {
            self.with(chip, fabric, number, |engine| engine.fetch_sends());
        } else {
            chip.ignore(format_args!(
                "a doorbell on page {page}, which has no QP {number:#x}"
            ));
        }
    }

    pub(super) fn service(&mut self, chip: &mut Chip, fabric: &mut Fabric, number: u32) {
        self.with(chip, fabric, number, |_| {});
    }

    pub(super) fn deliver(
        &mut self,
        chip: &mut Chip,
        fabric: &mut Fabric,
        port: PortId,
        packet: &Packet,
    ) {
        for number in self.recipients(chip, fabric, port, packet) {
            self.with(chip, fabric, number, |engine| {
                engine.take_packet(port, packet)
            });
        }
    }

    fn recipients(&self, chip: &Chip, fabric: &Fabric, port: PortId, packet: &Packet) -> Vec<u32> {
        match (packet.destination_qp, packet.route.global, packet.body) {
            (MULTICAST_QP, Some(header), Body::Datagram(datagram)) => {
                let from_here = fabric[port].has_lid(packet.route.source);
                let members = chip
                    .groups
                    .members(&chip.memory.icm.config, &header.destination)
                    .into_iter();
                let wanted = members.filter(|member| {
                    !(member.blocks_loopback && from_here && member.qp == datagram.source_qp)
                });
                wanted.map(|member| member.qp).collect()
            }
            (_, Some(header), _) if !fabric[port].has_gid(&header.destination) => Vec::new(),
            (special @ ..=GENERAL_SERVICES_QP, ..) => {
                vec![
                    self.special_base + special * SPECIAL_QPS_PER_KIND + u32::from(port.number - 1),
                ]
            }
            (number, ..) => vec![number],
        }
    }
}
