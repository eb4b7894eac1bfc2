// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a master sets, task by task.

use super::Manager;
use crate::{
    multicast::{Masks, Origin},
    parameters::Parameter,
    partitions::{groups::Wanted, smps},
    ports::Ports,
    subnet::PortId,
    sweep::Task,
};
use mad_port::attribute::port_state;
use std::mem;

impl Manager {
    fn assign(&mut self) {
        let is_takeover = mem::take(&mut self.is_takeover);
        let before = self.assignments.lids.clone();
        let (wanted, problems) = self.assignments.assign(
            &mut self.subnet,
            &self.settings,
            self.policy.as_ref(),
            &self.parameters,
        );
        self.progress.problems.extend(problems);
        if is_takeover && self.subnet.end_ports().any(|it| it.1.is_in_service) {
            let assumed = mem::take(&mut self.assumed)
                .into_iter()
                .filter(|_| self.policy.is_none());
            assumed
                .chain(wanted.assumed.clone())
                .for_each(|it| log::warn!("it assumes that {it}"));
        }
        self.store.aliases.prune(&self.subnet);
        self.declare_groups(wanted, is_takeover);
        self.assignments.adopted.parameters = self.parameters.values.clone();
        self.changes.lids |= is_takeover || self.assignments.lids != before;
        self.changes.adopted = true;
    }

    fn declare_groups(&mut self, mut wanted: Wanted, is_takeover: bool) {
        self.groups.prune(&self.subnet);
        match is_takeover {
            true => self.groups.remove_empty(),
            false => wanted.groups.retain(|it| it.1 == Origin::Declared),
        }
        for guid in self.groups.declare(&wanted.groups, &self.subnet) {
            if let Some(&port) = self.subnet.by_port_guid.get(&guid) {
                self.subnet[port].is_configured = false;
            }
        }
        self.groups.prune(&self.subnet);
        for (group, _) in wanted.groups.iter().filter(|it| it.1 == Origin::Declared) {
            if !self.groups.by_gid.contains_key(&group.mgid.octets()) {
                self.progress
                    .problems
                    .push(format!("no multicast LID is left for {}", group.mgid));
            }
        }
        let adopted = &mut self.assignments.adopted;
        (adopted.groups, adopted.levels) = (self.groups.lasting(), wanted.levels);
    }

    fn route(&mut self) {
        let (subnet, unhealthy) = (&self.subnet, &self.traps.unhealthy);
        let is_unhealthy =
            |it: PortId| unhealthy.contains_key(&(subnet[it.node].guid(), it.number));
        let mut routes = self
            .router
            .route(subnet, is_unhealthy, |it| self.tables.unicast(it));
        for (node, table) in routes.tables {
            let own = self.parameters.at(
                Parameter::PacketLifeTime,
                subnet,
                PortId { node, number: 0 },
            );
            let life = own.map_or(self.parameters.byte(Parameter::PacketLifeTime), |it| {
                it as u8
            });
            routes.problems.extend(self.tables.write_unicast(
                &mut self.smp_queue,
                node,
                &subnet[node],
                table,
                life,
            ));
        }
        self.progress.problems.append(&mut routes.problems);
        (self.masks, self.is_routed) = (Masks::new(routes.trees), true);
    }

    fn ports(&mut self) -> Ports<'_> {
        Ports {
            subnet: &self.subnet,
            parameters: &self.parameters,
            settings: &self.settings,
            smp_queue: &mut self.smp_queue,
        }
    }

    pub(super) fn start(&mut self, task: Task) {
        match task {
            Task::SetPkeyTables => {
                self.assign();
                smps::write(&self.subnet, &mut self.smp_queue);
            }
            Task::SetSmUcastLid => self.ports().set_addresses(true),
            Task::SetSubnetUcastLids => self.ports().set_addresses(false),
            Task::SetUcastTables => self.route(),
            Task::SetMcastTables => self.write_requests(true),
            Task::ProcessRequest => self.write_requests(false),
            Task::SetLinkPorts => {
                self.ports().set_parameters();
                self.clear_own_changes();
            }
            Task::SetQosTables => drop(self.write_vl_tables()),
            Task::SetArmed => self.ports().raise(port_state::ARMED),
            Task::SetActive => self.ports().raise(port_state::ACTIVE),
        }
    }
}
