// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What is done with the answers to our own requests.

use super::Manager;
use crate::{
    attributes::{Partitions, SmInfo},
    discovery::Walk,
    election::{self, Rival, Verdict},
    ports::with_default_partition,
    subnet::{NodeId, PortId},
    sweep::State,
    wire::{Answer, Purpose, Request},
};
use mad_port::{
    attribute::{Attribute, PortInfo, SwitchInfo},
    smp::Data,
};

impl Manager {
    fn note_failed_set(&mut self, node: NodeId, request: &Request, answer: Answer) {
        self.progress.failed_sets += 1;
        let is_first = !std::mem::replace(&mut self.subnet[node].is_stale, true);
        if let Some(failure) = answer.err().filter(|_| is_first) {
            self.progress
                .problems
                .push(format!("{}: {failure} to {request}", self.subnet[node]));
        }
        self.plan_retry();
    }

    fn take_partitions(&mut self, port: PortId, request: &Request, data: &Data) {
        let capacity = self.subnet[port.node].info.partition_capacity.get();
        match with_default_partition(Partitions::from_data(data), capacity)
            .filter(|_| !request.is_set)
        {
            Some(table) => self
                .wire
                .push(Request::set(request.purpose, request.route, 0, &table)),
            None => self.subnet[port].is_in_partition = true,
        }
    }

    fn take_rival(&mut self, rival: Rival) {
        if rival.info.key.get() != self.settings.sm_key {
            let problem = format!(
                "the manager {:#018x} has another SM_Key",
                rival.info.guid.get()
            );
            if !self.progress.problems.contains(&problem) {
                self.progress.problems.push(problem);
            }
            // A newcomer leaves it its subnet, but nobody hands it one: that shows it our key.
            if self.is_master() || !rival.is(election::State::Master) {
                return;
            }
        }
        let verdict = election::verdict(&self.own_info(), &[rival]);
        self.due.heavy_sweep |= self.state == State::SweepLight && verdict != Verdict::Rule;
        self.rivals.push(rival);
    }

    fn take_poll(&mut self, answer: Answer) {
        let own = self.own_info();
        let Some(watched) = &mut self.watched else {
            return;
        };
        let found = answer.ok().map(|data| Rival {
            info: SmInfo::from_data(&data),
            ..watched.rival
        });
        match found.filter(|it| it.info.guid == watched.rival.info.guid) {
            Some(rival) if rival.goes_before(&own) => (watched.rival, watched.misses) = (rival, 0),
            // It has stepped down, so there is another master to find.
            Some(_) => watched.misses = u32::MAX,
            None => {
                watched.misses += 1;
                log::warn!(
                    "the master has not answered {} of {} polls",
                    watched.misses,
                    self.settings.polling_retries
                );
            }
        }
        if watched.misses >= self.settings.polling_retries {
            self.elect(election::Signal::PollingTimeout);
        }
        self.news.status = true;
    }

    fn is_local_port_as_left(&self, info: &PortInfo) -> bool {
        let known = self.subnet.local.and_then(|it| self.subnet[it].info);
        known.is_some_and(|it| {
            (it.state(), it.lid, it.manager_lid) == (info.state(), info.lid, info.manager_lid)
        })
    }

    pub(super) fn take_answer(&mut self, request: &Request, answer: Answer) {
        match (request.purpose, answer) {
            (Purpose::Discovery(question), _) => {
                Walk {
                    it: &mut self.discovery,
                    last: &self.subnet,
                    wire: &mut self.wire,
                }
                .take(question, request, answer);
            }
            (Purpose::LightSwitch, Ok(data)) => {
                self.due.heavy_sweep |= SwitchInfo::from_data(&data).port_state_change() != 0
            }
            (Purpose::LightLocal, Ok(data)) => {
                self.due.heavy_sweep |= !self.is_local_port_as_left(&PortInfo::from_data(&data))
            }
            (Purpose::LightSwitch | Purpose::LightLocal, Err(_)) => self.due.retry = Some(self.now),
            (Purpose::LightProbe, _) => self.due.heavy_sweep |= answer.is_ok(),

            (Purpose::Rival, Ok(data)) => self.take_rival(Rival {
                info: SmInfo::from_data(&data),
                route: request.route,
            }),
            (Purpose::Poll, _) => self.take_poll(answer),
            (Purpose::Handover, Ok(_)) => drop(self.elect(election::Signal::HandoverSent)),
            (Purpose::Handover, Err(failure)) => self
                .progress
                .problems
                .push(format!("the handover got {failure}")),
            (Purpose::Rival | Purpose::Acknowledgement, _) => {}

            (Purpose::Port(port), Ok(data)) => {
                self.subnet[port].info = Some(PortInfo::from_data(&data));
                self.subnet[port].is_configured = true;
            }
            (Purpose::Partitions(port), Ok(data)) => self.take_partitions(port, request, &data),
            (Purpose::Switch(node), Ok(data)) => {
                self.subnet[node].switch = Some(SwitchInfo::from_data(&data))
            }
            (Purpose::Table(_), Ok(_)) => {}
            (Purpose::Table(node), Err(_)) => {
                self.tables.doubt(self.subnet[node].guid(), request);
                self.note_failed_set(node, request, answer);
            }
            (
                Purpose::Port(PortId { node, .. })
                | Purpose::Partitions(PortId { node, .. })
                | Purpose::Switch(node),
                Err(_),
            ) => {
                self.note_failed_set(node, request, answer);
            }
        }
    }
}
