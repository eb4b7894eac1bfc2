// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What each port is told: its addresses, its parameters and its state.

use crate::{
    parameters::{Parameter, Parameters},
    smp_queue::{Purpose, Request, SmpQueue},
    subnet::{PortId, Subnet},
};
use mad_port::attribute::{capability, port_state, PortInfo};

/// In the modifier: the manager knows of extended speeds, so the port may keep them.
const KNOWS_EXTENDED_SPEEDS: u32 = 1 << 31;

pub struct Ports<'a> {
    pub subnet: &'a Subnet,
    pub parameters: &'a Parameters,
    pub m_key: u64,
    pub smp_queue: &'a mut SmpQueue,
}

impl Ports<'_> {
    fn agree_link(&self, far: &PortInfo, info: &mut PortInfo) {
        let most = self.parameters.byte(Parameter::MaxOpVls);
        info.set_neighbor_mtu(info.mtu_capacity().min(far.mtu_capacity()).max(1));
        info.set_operational_vls(info.vl_capacity().min(far.vl_capacity()).min(most).max(1));
    }

    pub fn wanted(&self, id: PortId, mut info: PortInfo) -> PortInfo {
        let (subnet, port) = (self.subnet, &self.subnet[id]);
        self.parameters.give(subnet, id, &mut info);
        // Also to a port without a LID: a key that was misread and written back locks us out.
        if subnet.end_port(id) == id {
            info.m_key.set(self.m_key);
        }
        if port.lid != 0 {
            info.lid.set(port.lid);
            info.set_lmc(port.lmc);
            info.manager_lid.set(subnet.local_lid());
        }
        // These cannot change under traffic.
        if let Some(far) = port
            .peer
            .and_then(|it| subnet[it].info)
            .filter(|_| info.state() == port_state::INIT)
        {
            self.agree_link(&far, &mut info);
        }
        // A port that faced a host before would check other hosts' packets against that one's keys.
        let is_new_trunk =
            port.guid == 0 && !port.is_in_service && subnet.host_behind(id).is_none();
        if is_new_trunk || port.cannot_enforce {
            info.set_enforcement(0);
        }
        info
    }

    fn set(&mut self, id: PortId, mut info: PortInfo, state: u8) {
        let (Some(route), end) = (
            self.subnet.route_to(id),
            &self.subnet[self.subnet.end_port(id)],
        ) else {
            return;
        };
        // Its hosts' multicast groups are unknown to us, unless they join again.
        let is_new =
            end.guid != 0 && !self.subnet[id].is_configured && self.subnet.end_port(id) == id;
        info.set_client_reregister((is_new && info.has(capability::CLIENT_REREGISTRATION)).into());
        info.set_state(state);
        // In each of these, 0 leaves it as it is.
        info.width_enabled = 0;
        info.set_physical_state(0);
        info.set_link_down_default(0);
        info.set_speed_enabled(0);
        info.set_extended_speed_enabled(0);
        let is_fast = end
            .info
            .is_some_and(|it| it.has(capability::EXTENDED_SPEEDS));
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
        for (id, port, &info) in self
            .subnet
            .ports()
            .filter(|it| it.1.peer.is_some() && !it.1.is_configured && it.1.has_its_pkeys())
        {
            let wanted = self.wanted(id, info);
            let link = |it: PortInfo| (it.neighbor_mtu(), it.operational_vls());
            let is_due = match info.state() {
                port_state::INIT => link(wanted) != link(info),
                _ => wanted != info && port.guid == 0,
            };
            if is_due {
                self.set(id, wanted, port_state::UNCHANGED);
            }
        }
    }

    /// Takes to `state` the ports that are just below it.
    pub fn raise(&mut self, state: u8) {
        let subnet = self.subnet;
        let is_set_up = |id: PortId| {
            subnet[id].has_its_pkeys() && (subnet[id.node].info.is_switch() || subnet[id].lid != 0)
        };
        for (id, port, &info) in subnet.ports().filter(|it| it.2.state() == state - 1) {
            let is_ready = match port.peer {
                Some(peer) => {
                    is_set_up(id)
                        && is_set_up(peer)
                        && subnet[peer].info.is_some_and(|it| it.state() >= state - 1)
                }
                None => {
                    id.number == 0
                        && subnet[id.node]
                            .switch
                            .is_some_and(|it| it.enhanced_port0() != 0)
                }
            };
            if is_ready {
                self.set(id, self.wanted(id, info), state);
            }
        }
    }
}
