// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What each port is told: its addresses, its parameters, its partition and its state.

use crate::{
    attributes::{Partitions, DEFAULT_PARTITION, FULL_MEMBER},
    lids::lmc_of,
    settings::Settings,
    subnet::{PortId, Subnet},
    wire::{Purpose, Request, Wire},
};
use mad_port::attribute::{capability, port_state, PortInfo};

/// In the modifier: the manager knows of extended speeds, so the port may keep them.
const KNOWS_EXTENDED_SPEEDS: u32 = 1 << 31;

pub struct Ports<'a> {
    pub subnet: &'a Subnet,
    pub settings: &'a Settings,
    pub wire: &'a mut Wire,
}

impl Ports<'_> {
    fn give_key(&self, info: &mut PortInfo) {
        let settings = self.settings;
        info.m_key.set(settings.m_key);
        info.m_key_lease.set(settings.m_key_lease_period);
        info.set_m_key_protection(settings.m_key_protection_level);
    }

    fn give_addresses(&self, id: PortId, info: &mut PortInfo) {
        let settings = self.settings;
        info.gid_prefix.set(settings.subnet_prefix);
        info.lid.set(self.subnet[id].lid);
        info.set_lmc(lmc_of(id, settings.lmc));
        info.manager_lid.set(self.subnet.local_lid());
        info.set_manager_sl(settings.sm_sl);
        info.set_subnet_timeout(settings.subnet_timeout);
    }

    fn give_parameters(&self, id: PortId, peer: PortId, info: &mut PortInfo) {
        let settings = self.settings;
        info.set_physical_error_threshold(settings.error_threshold);
        info.set_overrun_threshold(settings.error_threshold);
        if self.subnet[id.node].info.is_switch() {
            let (life, stalls) = match self.subnet[peer.node].info.is_switch() {
                true => (settings.head_of_queue_lifetime, settings.vl_stall_count),
                false => (
                    settings.leaf_head_of_queue_lifetime,
                    settings.leaf_vl_stall_count,
                ),
            };
            info.set_head_of_queue_life(life);
            info.set_vl_stall_count(stalls);
        }
        // These cannot change under traffic.
        if let Some(far) = self.subnet[peer]
            .info
            .filter(|_| info.state() == port_state::INIT)
        {
            info.set_neighbor_mtu(info.mtu_capacity().min(far.mtu_capacity()).max(1));
            info.set_operational_vls(
                info.vl_capacity()
                    .min(far.vl_capacity())
                    .clamp(1, settings.max_op_vls),
            );
        }
    }

    fn wanted(&self, id: PortId, mut info: PortInfo) -> PortInfo {
        // Also to a port without a LID: a key that was misread and written back locks us out.
        if self.subnet.end_port(id) == id {
            self.give_key(&mut info);
        }
        if self.subnet[id].lid != 0 {
            self.give_addresses(id, &mut info);
        }
        if let Some(peer) = self.subnet[id].peer {
            self.give_parameters(id, peer, &mut info);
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
        self.wire
            .push(Request::set(Purpose::Port(id), route, modifier, &info));
    }

    /// Of the local port, or of all the others.
    pub fn set_addresses(&mut self, local: bool) {
        for (id, port, &info) in self.subnet.end_ports() {
            if port.lid == 0 || (Some(id) == self.subnet.local) != local {
                continue;
            }
            let wanted = self.wanted(id, info);
            if !port.is_configured
                || (info.lid, info.manager_lid) != (wanted.lid, wanted.manager_lid)
            {
                self.set(id, wanted, port_state::UNCHANGED);
            }
            if let Some(route) = self.subnet.route_to(id).filter(|_| !port.is_in_partition) {
                self.wire.push(Request::get::<Partitions>(
                    Purpose::Partitions(id),
                    route,
                    0,
                ));
            }
        }
    }

    /// A port that is about to be armed gets the harmless ones with that, which saves an SMP each.
    pub fn set_parameters(&mut self) {
        for (id, port, &info) in self
            .subnet
            .ports()
            .filter(|it| it.1.peer.is_some() && !it.1.is_configured)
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
        let has_lid = |id: PortId| subnet[id.node].info.is_switch() || subnet[id].lid != 0;
        for (id, port, &info) in subnet.ports().filter(|it| it.2.state() == state - 1) {
            let is_ready = match port.peer {
                Some(peer) => {
                    has_lid(id)
                        && has_lid(peer)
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

/// The first block of a table with the default partition in it, unless it is there already.
pub fn with_default_partition(mut table: Partitions, capacity: u16) -> Option<Partitions> {
    let usable = usize::from(capacity).clamp(1, table.keys.len());
    let keys = &mut table.keys[..usable];
    if keys.iter().any(|it| it.get() == DEFAULT_PARTITION) {
        return None;
    }
    let place_of = |base| keys.iter().position(|it| it.get() & !FULL_MEMBER == base);
    let place = place_of(DEFAULT_PARTITION & !FULL_MEMBER)
        .or(place_of(0))
        .unwrap_or(usable - 1);
    keys[place].set(DEFAULT_PARTITION);
    Some(table)
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::FromZeros;

    #[test]
    fn other_partitions_keep_their_places() {
        let changed = |keys: [u16; 3]| {
            let mut table = Partitions::new_zeroed();
            table.keys[..3].copy_from_slice(&keys.map(Into::into));
            with_default_partition(table, 64).map(|it| [0, 1, 2].map(|at| it.keys[at].get()))
        };
        assert_eq!(changed([0x8001, 0xffff, 0]), None);
        assert_eq!(changed([0, 0x8001, 0x7fff]), Some([0, 0x8001, 0xffff]));
        assert_eq!(changed([0x8001, 0x8000, 0]), Some([0x8001, 0xffff, 0]));
    }
}
