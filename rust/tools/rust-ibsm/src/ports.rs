// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What each port is told: its addresses, its parameters and its state.

pub mod fdr10;
pub mod speeds;
pub mod wanted;

use crate::{
    parameters::Parameters,
    qos,
    settings::Settings,
    smp_queue::{Purpose, Request, SmpQueue},
    subnet::{PortId, Subnet, VlTables},
};
use mad_port::attribute::{capability, port_state, PortInfo};
use std::array;

/// In the modifier of a Set: the manager knows of extended speeds, so the port may keep them.
const KNOWS_EXTENDED_SPEEDS: u32 = 1 << 31;

fn link(info: PortInfo) -> (u8, u8) {
    (info.neighbor_mtu(), info.operational_vls())
}

pub struct Ports<'a> {
    pub subnet: &'a Subnet,
    pub parameters: &'a Parameters,
    pub settings: &'a Settings,
    pub smp_queue: &'a mut SmpQueue,
}

impl Ports<'_> {
    fn wanted(&self, id: PortId, info: PortInfo) -> PortInfo {
        wanted::port_info(self.subnet, self.parameters, self.settings, id, info)
    }

    fn set(&mut self, id: PortId, mut info: PortInfo, state: u8) {
        let (subnet, port) = (self.subnet, &self.subnet[id]);
        let (Some(route), Some(present)) = (subnet.route_to(id), port.info) else {
            return;
        };
        // Its hosts' multicast groups are unknown to us, unless they join again.
        let is_new = port.guid != 0 && !port.is_configured;
        info.set_client_reregister((is_new && info.has(capability::CLIENT_REREGISTRATION)).into());
        // As in OpenSM, a host's link starts its flow control afresh with the new MTU and VLs.
        let retrains = is_new && id.number != 0 && link(info) != link(present);
        info.set_state(match state {
            port_state::UNCHANGED if retrains => port_state::DOWN,
            _ => state,
        });
        // In each of these, 0 leaves it as it is.
        info.set_physical_state(0);
        info.set_link_down_default(0);
        let (before, after) = (speeds::enabled(&present), speeds::enabled(&info));
        let changed = array::from_fn(|at| {
            if after[at] == before[at] {
                0
            } else {
                after[at]
            }
        });
        speeds::set_enabled(&mut info, changed);
        let is_fast = subnet.has_capability(id, capability::EXTENDED_SPEEDS);
        let modifier = u32::from(id.number) | if is_fast { KNOWS_EXTENDED_SPEEDS } else { 0 };
        self.smp_queue
            .push(Request::set(Purpose::Port(id), route, modifier, &info));
    }

    /// Of the local port, or of all the others.
    pub fn set_addresses(&mut self, local: bool) {
        for (id, port, &info) in self.subnet.end_ports() {
            // A LID would tell the next master that the port's keys are a manager's choice.
            let is_ready = port.lid != 0 && (port.is_in_service || port.has_its_pkeys());
            if !is_ready || (Some(id) == self.subnet.local) != local {
                continue;
            }
            let wanted = self.wanted(id, info);
            let addresses = |it: PortInfo| (it.lid, it.lmc(), it.manager_lid);
            if !port.is_configured || addresses(info) != addresses(wanted) {
                self.set(id, wanted, port_state::UNCHANGED);
            }
        }
    }

    /// A port that is about to be armed gets the harmless ones with that, which saves an SMP each.
    pub fn set_parameters(&mut self) {
        let (subnet, options) = (self.subnet, &self.settings.links);
        for (id, port, &info) in subnet.ports().filter(|it| it.1.peer.is_some()) {
            if let Some(request) = fdr10::request(subnet, id, options) {
                self.smp_queue.push(request);
            }
            let is_init = info.state() == port_state::INIT;
            if !port.has_its_pkeys() || (port.is_configured && !is_init) {
                continue;
            }
            let wanted = self.wanted(id, info);
            let is_due = if is_init {
                let forced = speeds::wanted(subnet, id, &info, options, false);
                forced != speeds::enabled(&info)
                    || (!port.is_configured && link(wanted) != link(info))
            } else {
                wanted != info && port.guid == 0
            };
            if is_due {
                self.set(id, wanted, port_state::UNCHANGED);
            }
        }
    }

    /// Takes to `state` the ports that are just below it.
    pub fn raise(&mut self, state: u8) {
        let (subnet, options) = (self.subnet, &self.settings.qos);
        let has_vl_tables = |id: PortId| {
            subnet[id].vl_tables != VlTables::Unwritten || !qos::smps::applies(subnet, options, id)
        };
        let is_set_up = |id: PortId| {
            subnet[id].has_its_pkeys()
                && has_vl_tables(id)
                && (subnet[id.node].info.is_switch() || subnet[id].lid != 0)
        };
        for (id, port, &info) in subnet.ports().filter(|it| it.2.state() == state - 1) {
            let is_ready = match port.peer {
                Some(peer) => {
                    is_set_up(id)
                        && is_set_up(peer)
                        && subnet[peer].info.is_some_and(|it| it.state() >= state - 1)
                }
                None => subnet.is_enhanced_port0(id) && has_vl_tables(id),
            };
            if is_ready {
                self.set(id, self.wanted(id, info), state);
            }
        }
    }
}
