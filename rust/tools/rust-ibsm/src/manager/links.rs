// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Following the links that the manager takes down itself, to change their MTU or VLs.
//!
//! Their switches note that like any other change. Left so, the note would cost the next sweep a
//! reading of all those switches.

use super::Manager;
use crate::{
    smp_queue::{Answer, Purpose, Request},
    subnet::{NodeId, PortId, VlTables},
};
use mad_port::attribute::{port_state, Attribute, PortInfo};
use std::mem;

impl Manager {
    /// Takes the answer to a Set.
    pub(super) fn take_port_info(&mut self, id: PortId, request: &Request, info: PortInfo) {
        let port = &mut self.subnet[id];
        if port.info.map(|it| it.operational_vls()) != Some(info.operational_vls()) {
            port.vl_tables = VlTables::Unwritten;
        }
        (port.info, port.is_configured) = (Some(info), true);
        let went_down = PortInfo::from_data(&request.data).state() == port_state::DOWN;
        let Some(peer) = port.peer.filter(|_| went_down) else {
            return;
        };
        if let Some(far) = &mut self.subnet[peer].info {
            far.set_state(info.state().min(port_state::INIT));
        }
        if info.has_link() {
            self.progress.retrained.insert(peer.node);
        } else {
            // It is still training, so a later sweep must bring it up.
            self.subnet[id.node].is_stale = true;
            self.subnet[peer.node].is_stale = true;
        }
    }

    pub(super) fn clear_own_changes(&mut self) {
        for node in mem::take(&mut self.progress.retrained) {
            if let Some(mut info) = self.subnet[node].switch {
                info.set_port_state_change(1);
                let (purpose, route) = (Purpose::Retrained(node), self.subnet[node].route);
                self.smp_queue.push(Request::set(purpose, route, 0, &info));
            }
        }
    }

    /// The note may have stood for another link too. Those that are about to be armed need no look.
    pub(super) fn check_other_links(&mut self, node: NodeId) {
        let switch = &self.subnet[node];
        for (number, port) in (0..=u8::MAX).zip(&switch.ports).skip(1) {
            let is_init = port.info.is_some_and(|it| it.state() == port_state::INIT);
            if !is_init || port.peer.is_none() {
                let purpose = Purpose::Unchanged(PortId { node, number });
                (self.smp_queue).push(Request::get::<PortInfo>(
                    purpose,
                    switch.route,
                    number.into(),
                ));
            }
        }
    }

    pub(super) fn check_unchanged(&mut self, port: PortId, answer: Answer) {
        let state = answer.ok().map(|it| PortInfo::from_data(&it).state());
        if state != self.subnet[port].info.map(|it| it.state()) {
            self.read_again(port);
        }
    }
}
