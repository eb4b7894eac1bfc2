// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Serving other nodes: their traps, and other managers.

use super::Manager;
use crate::{
    attributes::{Notice, SmInfo},
    log_limit::Topic,
    sa,
    subnet::PortId,
    traps::{TrapAction, LINK_ERRORS, LINK_STATE, NODE_CHANGES},
    violations,
};
use log::Level;
use mad_port::{
    attribute::{Attribute, Data},
    smp::{method, status, Class, Smp},
    UmadHeader,
};
use zerocopy::IntoBytes;

/// Of each window of a long answer.
const TRANSFER_RETRIES: u32 = 3;

impl Manager {
    pub(super) fn reply(&mut self, umad_header: UmadHeader, mad: &[u8]) {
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

    pub(super) fn read_again(&mut self, port: PortId) {
        self.subnet[port.node].is_stale = true;
        // A walk that is under way may have taken it on trust already.
        if let Some(node) = self.discovery.found.find(self.subnet[port.node].guid()) {
            self.discovery.found[node].is_stale = true;
        }
        self.due.heavy_sweep = true;
    }

    fn note_trap(&mut self, notice: &Notice, trap: &Data, action: &TrapAction) {
        let (number, lid) = (notice.number.get(), notice.issuer.get());
        let name = || violations::name_of(&self.subnet, lid);
        match action {
            TrapAction::Handle => log::debug!("trap {number} from {}", name()),
            TrapAction::Storm => {
                let line = format!("trap {number} from {} keeps coming, and is muted", name());
                return self.log(Topic::Faults, Level::Warn, &line);
            }
            TrapAction::Suppress => return,
        }
        let violation = violations::of_trap(&self.subnet, number, lid, trap);
        if let Some(line) = violation.filter(|_| notice.generic() != 0) {
            self.note_violation(&line);
        }
        if let Some(issuer) = self.subnet.owner_of(lid).filter(|_| self.is_master()) {
            self.publish_trap(issuer, trap);
        }
    }

    fn take_trap(&mut self, trap: &Data) {
        let notice = Notice::from_data(trap);
        let action = self
            .traps
            .classify(&notice, self.now, self.settings.trap_suppression);
        self.changes.status |= action != TrapAction::Suppress;
        self.note_trap(&notice, trap, &action);
        let number = notice.number.get();
        match self.subnet.owner_of(notice.issuer.get()) {
            _ if notice.generic() == 0 || !self.is_master() => {}
            Some(port) if LINK_ERRORS.contains(&number) && action != TrapAction::Handle => {
                let (node, until) = (
                    &self.subnet[port.node],
                    self.now + self.settings.unhealthy_time,
                );
                if (self
                    .traps
                    .unhealthy
                    .insert((node.guid(), notice.port), until))
                .is_none()
                {
                    let line = format!(
                        "port {} of {node} is unhealthy, and routes avoid it",
                        notice.port
                    );
                    self.log(Topic::Faults, Level::Warn, &line);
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
                let name = violations::name_of(&self.subnet, umad_header.lid.get());
                self.note_violation(&format!("ignored an order with another SM_Key from {name}"));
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
                self.take_trap(&smp.data);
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
