// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Running the SA: its queries, the tables that it reads for them, and what they change.

use super::Manager;
use crate::{
    aliases::Aliases,
    attributes::GuidInfo,
    log_limit::Topic,
    sa::{Reply, Sa},
    smp_queue::{Answer, Failure, Request},
    subnet::PortId,
    sweep::State,
    violations::name_of,
};
use log::Level;
use mad_port::{attribute::Attribute, UmadHeader};
use std::mem;

/// Whoever is turned away asks again.
const MOST_DEFERRED: usize = 1 << 16;
const MOST_WAITING: usize = 256;
/// No request that the SA serves is longer.
const LONGEST_QUERY: usize = 1024;

impl Manager {
    pub(super) fn take_query(&mut self, umad_header: UmadHeader, mad: &[u8]) {
        let mad = &mad[..mad.len().min(LONGEST_QUERY)];
        if !self.is_routed {
            if self.is_master() && self.deferred.len() < MOST_DEFERRED {
                self.deferred.push_back((umad_header, mad.into()));
            }
            return;
        }
        let lid = umad_header.lid.get();
        let requester = self.subnet.owner_of(lid);
        let mut sa = Sa {
            own: self.own_info(),
            now: self.now,
            address: umad_header,
            requester,
            is_requester_an_sm: requester.is_some_and(|it| self.has_manager(it)),
            subnet: &self.subnet,
            tables: &self.tables,
            groups: &mut self.groups,
            store: &mut self.store,
            parameters: &self.parameters,
            levels: &self.assignments.adopted.levels,
            qos: &self.settings.qos,
            qos_policy: self.qos_policy.as_ref(),
            key: self.settings.sa_key.unwrap_or(self.settings.sm_key),
            remote_sms: &self.remote_sms,
        };
        match sa.answer(mad) {
            Reply::Answer(answer, refused) => {
                self.history.queries += 1;
                self.reply(umad_header, &answer);
                if let Some((what, why)) = refused {
                    self.history.refusals += 1;
                    let line = format!("refused {what} for {}: {why}", name_of(&self.subnet, lid));
                    self.log(Topic::Refusals, Level::Warn, &line);
                }
            }
            Reply::Later(tables) if self.waiting.len() < MOST_WAITING => {
                self.store.port_tables.want(tables);
                self.waiting.push((umad_header, mad.into()));
            }
            Reply::Later(_) => {}
            Reply::WrongKey => self.note_violation(&format!(
                "ignored a query with a wrong SA key from {}",
                name_of(&self.subnet, lid)
            )),
            Reply::TooShort => self.note_bad_mad(&umad_header, "a query without a header"),
        }
    }

    pub(super) fn serve_deferred(&mut self) {
        while self.is_routed {
            let Some((umad_header, mad)) = self.deferred.pop_front() else {
                return;
            };
            self.take_query(umad_header, &mad);
        }
    }

    /// Only when there is nothing else to do. Returns whether it has done anything.
    pub(super) fn serve_waiting(&mut self) -> bool {
        if self.waiting.is_empty() {
            self.store.port_tables.expire(self.now);
        }
        let is_free = self.state == State::Idle && self.is_routed && self.smp_queue.is_idle();
        if self.waiting.is_empty() || !is_free {
            return false;
        }
        if !self
            .store
            .port_tables
            .read(&self.subnet, &mut self.smp_queue)
        {
            self.deferred.extend(mem::take(&mut self.waiting));
        }
        true
    }

    /// Whether joins, leaves or aliases have yet to reach the switches and ports.
    pub(super) fn has_requests(&self) -> bool {
        !self.groups.changed.is_empty() || self.store.aliases.has_changed
    }

    /// All of the multicast tables if `is_sweep`, and otherwise what has changed.
    pub(super) fn write_requests(&mut self, is_sweep: bool) {
        let (subnet, groups, masks) = (&self.subnet, &mut self.groups, &mut self.masks);
        let (tables, smp_queue) = (&mut self.tables, &mut self.smp_queue);
        let changed = mem::take(&mut groups.changed);
        if is_sweep {
            masks.update(groups.lids(), groups, subnet);
            tables.write_all_multicast(smp_queue, subnet, masks, groups.extent);
        } else {
            let blocks = masks.update(changed, groups, subnet);
            tables.write_changed_multicast(smp_queue, subnet, masks, blocks);
        }
        if is_sweep || self.store.aliases.has_changed {
            self.store.aliases.write(subnet, smp_queue);
        }
    }

    /// At a takeover.
    pub(super) fn read_aliases(&mut self) {
        if !self.has_been_master {
            self.store.aliases = Aliases::default();
        }
        let in_service = self.subnet.end_ports().filter(|it| it.1.is_in_service);
        for (port, ..) in in_service.filter(|it| it.0.number != 0) {
            Aliases::read(&self.subnet, &mut self.smp_queue, port, 0);
        }
    }

    pub(super) fn take_aliases(&mut self, port: PortId, request: &Request, answer: Answer) {
        let (aliases, block) = (&mut self.store.aliases, request.modifier as u8);
        match (answer, request.is_set) {
            (Ok(data), false) => {
                if aliases.adopt(&self.subnet, port, block, &GuidInfo::from_data(&data)) {
                    Aliases::read(&self.subnet, &mut self.smp_queue, port, block + 1);
                }
            }
            (Ok(_), true) | (Err(_), false) => {}
            (Err(Failure::Silence), true) => {
                aliases.doubt(self.subnet[port].guid, block);
                self.note_failed_set(port.node, request, answer);
            }
            // Trying again would not help, and one host must not keep the subnet from being up.
            (Err(failure), true) => {
                let line = format!(
                    "{} gave {failure} for its alias GUIDs",
                    self.subnet.name(port)
                );
                self.log(Topic::Faults, Level::Warn, &line);
            }
        }
    }
}
