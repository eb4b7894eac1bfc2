// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Serving other nodes: traps, other managers, and queries for the SA.

use super::Manager;
use crate::{
    attributes::{Notice, SmInfo},
    sa::{self, Sa},
    subnet::PortId,
    traps::{TrapAction, LINK_ERRORS, LINK_STATE, NODE_CHANGES},
};
use mad_port::{
    attribute::Attribute,
    smp::{method, status, Class, Smp},
    UmadHeader,
};
use zerocopy::IntoBytes;

/// Whoever is turned away asks again.
const MOST_DEFERRED: usize = 1 << 16;
/// Of each window of a long answer.
const TRANSFER_RETRIES: u32 = 3;

impl Manager {
    fn reply(&mut self, umad_header: UmadHeader, mad: &[u8]) {
        let qkey = sa::QKEY.into();
        self.out.push(
            UmadHeader {
                status: 0,
                timeout_ms: 0,
                retries: TRANSFER_RETRIES,
                qkey,
                ..umad_header
            },
            mad,
        );
    }

    pub(super) fn take_query(&mut self, umad_header: UmadHeader, mad: &[u8]) {
        if !self.is_routed {
            if self.is_master() && self.deferred.len() < MOST_DEFERRED {
                self.deferred
                    .push_back((umad_header, mad[..mad.len().min(size_of::<Smp>())].into()));
            }
            return;
        }
        self.history.queries += 1;
        let requester = self.subnet.owner_of(umad_header.lid.get());
        let mut sa = Sa {
            own: self.own_info(),
            requester,
            is_requester_an_sm: requester.is_some_and(|it| self.has_manager(it)),
            subnet: &self.subnet,
            tables: &self.tables,
            groups: &mut self.groups,
            parameters: &self.parameters,
            levels: &self.assignments.adopted.levels,
            key: self.settings.sa_key.unwrap_or(self.settings.sm_key),
            remote_sms: &self.remote_sms,
        };
        match sa.answer(mad) {
            Some(answer) => self.reply(umad_header, &answer),
            None => self.note_bad_mad(&umad_header, "a query without a header"),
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

    pub(super) fn read_again(&mut self, port: PortId) {
        self.subnet[port.node].is_stale = true;
        // A walk that is under way may have taken it on trust already.
        if let Some(node) = self.discovery.found.find(self.subnet[port.node].guid()) {
            self.discovery.found[node].is_stale = true;
        }
        self.due.heavy_sweep = true;
    }

    fn take_trap(&mut self, notice: &Notice) {
        let action = self
            .traps
            .classify(notice, self.now, self.settings.trap_suppression);
        let (number, lid) = (notice.number.get(), notice.issuer.get());
        let issuer = self.subnet.owner_of(lid);
        let name = || issuer.map_or(format!("LID {lid}"), |it| self.subnet[it.node].to_string());
        self.changes.status |= action != TrapAction::Suppress;
        match action {
            TrapAction::Handle => log::debug!("trap {number} from {}", name()),
            TrapAction::Storm => {
                log::warn!("trap {number} from {} keeps coming, and is muted", name())
            }
            TrapAction::Suppress => {}
        }
        match issuer {
            _ if notice.generic() == 0 || !self.is_master() => {}
            Some(port) if LINK_ERRORS.contains(&number) && action != TrapAction::Handle => {
                let key = (self.subnet[port.node].guid(), notice.port);
                if self
                    .traps
                    .unhealthy
                    .insert(key, self.now + self.settings.unhealthy_time)
                    .is_none()
                {
                    log::warn!(
                        "port {} of {} is unhealthy, and routes avoid it",
                        notice.port,
                        name()
                    );
                    self.due.heavy_sweep = true;
                }
            }
            // The next light sweep finds a link whose trap was muted.
            _ if action != TrapAction::Handle => {}
            Some(port) if NODE_CHANGES.contains(&number) => self.read_again(port),
            _ => self.due.heavy_sweep |= number == LINK_STATE || NODE_CHANGES.contains(&number),
        }
    }

    fn serve_info(&mut self, umad_header: &UmadHeader, smp: &Smp) -> (u16, SmInfo) {
        let sender: SmInfo = smp.value();
        let has_key = sender.key.get() == self.settings.sm_key;
        let outcome = match smp.header.method {
            method::GET => 0,
            _ if has_key => self.take_sm_info_set(&sender, smp.header.modifier.get()),
            _ => {
                self.note_bad_mad(umad_header, "an order with another SM_Key");
                status::INVALID_VALUE
            }
        };
        // A manager whose arrival was not announced by a trap gives itself away by asking.
        let guid = sender.guid.get();
        let port = self
            .subnet
            .by_port_guid
            .get(&guid)
            .copied()
            .filter(|_| self.is_master());
        if let Some(port) = port.filter(|&it| !self.has_manager(it)) {
            self.requesting_sms.insert(guid);
            self.read_again(port);
        }
        let mut own = self.own_info();
        // OpenSM asks without its own key, and ignores a manager that does not show this one.
        let is_trusted = [0, smp.m_key.get()].contains(&self.settings.m_key);
        own.key
            .set(if is_trusted { self.settings.sm_key } else { 0 });
        (outcome, own)
    }

    pub(super) fn take_request(&mut self, mut umad_header: UmadHeader, mut smp: Smp) {
        match (smp.header.method, smp.header.attribute.get()) {
            (method::TRAP, Notice::ID) if smp.header.class == Class::LID_ROUTED => {
                self.take_trap(&smp.value());
                // Muted or not, its node would go on sending it until it is repressed.
                smp.header.method = method::TRAP_REPRESS;
                smp.m_key.set(self.settings.m_key);
                if umad_header.lid.get() == 0 {
                    umad_header.lid.set(self.subnet.local_lid());
                }
                if umad_header.lid.get() != 0 {
                    self.reply(umad_header, smp.as_bytes());
                }
            }
            (method::GET | method::SET, SmInfo::ID) => {
                let (status, own) = self.serve_info(&umad_header, &smp);
                self.reply(umad_header, smp.response(status, own.to_data()).as_bytes());
            }
            (method::GET | method::SET, _) => {
                self.reply(
                    umad_header,
                    smp.response(status::UNSUPPORTED_ATTRIBUTE, smp.data)
                        .as_bytes(),
                );
            }
            _ => self.note_bad_mad(&umad_header, "an SMP with an unknown method"),
        }
    }
}
