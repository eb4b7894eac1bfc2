// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What is done with the answers to our own requests.

use super::Manager;
use crate::{
    attributes::SmInfo,
    discovery::Walk,
    election::RemoteSm,
    partitions::smps,
    ports::fdr10,
    smp_queue::{Answer, Purpose, Request},
    subnet::{NodeId, PortId},
    violations,
};
use mad_port::attribute::{Attribute, PortInfo, SwitchInfo};

impl Manager {
    pub(super) fn note_failed_set(&mut self, node: NodeId, request: &Request, answer: Answer) {
        self.progress.failed_sets += 1;
        let is_first = !std::mem::replace(&mut self.subnet[node].is_stale, true);
        if let Some(failure) = answer.err().filter(|_| is_first) {
            self.progress
                .problems
                .push(format!("{}: {failure} to {request}", self.subnet[node]));
        }
        self.plan_retry();
    }

    fn check_port(&mut self, port: PortId, info: &PortInfo) {
        let marks = |it: PortInfo| (it.state(), it.lid, it.manager_lid);
        let rises = self.subnet[port]
            .info
            .as_mut()
            .map(|it| violations::of_counters(it, info));
        for rise in rises.into_iter().flatten() {
            self.note_violation(&format!("{} {rise}", self.subnet.name(port)));
        }
        let known = self.subnet[port].info;
        if known.map(marks) == Some(marks(*info)) {
            return;
        }
        match [0, self.subnet.local_lid()].contains(&info.manager_lid.get()) {
            true => self.read_again(port),
            false => self.distrust("a port has another manager's LID"),
        }
    }

    pub(super) fn take_answer(&mut self, request: &Request, answer: Answer) {
        match (request.purpose, answer) {
            (Purpose::Discovery(question), _) => {
                Walk {
                    it: &mut self.discovery,
                    last: &self.subnet,
                    smp_queue: &mut self.smp_queue,
                }
                .take(question, request, answer);
            }
            (Purpose::LightSwitch, Ok(data)) => {
                self.due.heavy_sweep |= SwitchInfo::from_data(&data).port_state_change() != 0
            }
            (Purpose::LightPort(port), Ok(data)) => {
                self.check_port(port, &PortInfo::from_data(&data))
            }
            (Purpose::LightPort(port), Err(_)) if Some(port) != self.subnet.local => {}
            (Purpose::LightSwitch | Purpose::LightPort(_), Err(_)) => {
                self.due.retry = Some(self.now)
            }
            (Purpose::LightProbe, _) => self.due.heavy_sweep |= answer.is_ok(),

            (Purpose::RemoteSm(_), Ok(data)) => self.take_remote_sm(RemoteSm {
                info: SmInfo::from_data(&data),
                route: request.route,
            }),
            (Purpose::Poll, _) => self.take_poll(answer),
            (Purpose::Handover, Ok(_)) => self.step_down(),
            (Purpose::Handover, Err(failure)) => self
                .progress
                .problems
                .push(format!("the handover got {failure}")),
            (Purpose::RemoteSm(guid), Err(_)) => drop(self.requesting_sms.remove(&guid)),
            (Purpose::Aliases(port), _) => self.take_aliases(port, request, answer),
            (Purpose::PortTable(port), _) => {
                let tables = &mut self.store.port_tables;
                tables.take(&self.subnet, port, request, answer, self.now)
            }
            (Purpose::Acknowledgement, _) => {}

            (Purpose::Port(port), Ok(data)) => {
                self.take_port_info(port, request, PortInfo::from_data(&data))
            }
            (Purpose::Retrained(node), _) => self.check_other_links(node),
            (Purpose::Unchanged(port), _) => self.check_unchanged(port, answer),
            (Purpose::VlTables(port), _) => self.take_vl_table(port, request, answer),
            (Purpose::Fdr10(port), _) => {
                fdr10::take(&mut self.subnet[port], answer);
                if let Some(failure) = answer.err().filter(|_| request.is_set) {
                    let name = self.subnet.name(port);
                    (self.progress.problems)
                        .push(format!("{name}: {failure} to the change of FDR10"));
                }
            }
            (Purpose::PKeys(port), Ok(data)) => smps::take(&mut self.subnet, port, request, &data),
            (Purpose::PKeys(port), Err(_)) => {
                self.subnet[port].pkeys = None;
                self.note_failed_set(port.node, request, answer);
            }
            (Purpose::Switch(node), Ok(data)) => {
                self.subnet[node].switch = Some(SwitchInfo::from_data(&data))
            }
            (Purpose::Table(node), Ok(data)) if !request.is_set => {
                self.tables
                    .take_block(self.subnet[node].guid(), request.modifier, &data)
            }
            (Purpose::Table(_), Ok(_)) => {}
            (Purpose::Table(node), Err(_)) => {
                self.tables.doubt(self.subnet[node].guid(), request);
                self.note_failed_set(node, request, answer);
            }
            (Purpose::Port(PortId { node, .. }) | Purpose::Switch(node), Err(_)) => {
                self.note_failed_set(node, request, answer);
            }
        }
    }
}
