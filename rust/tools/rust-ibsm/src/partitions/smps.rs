// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Reading and writing P_Key tables, block by block.

use crate::{
    attributes::PKeyBlock,
    pkey_table::{PKeyTable, KEYS_PER_BLOCK},
    smp_queue::{Purpose, Request, SmpQueue},
    subnet::{PortId, Subnet},
};
use mad_port::attribute::{Attribute, Data};

pub fn capacity(subnet: &Subnet, port: PortId) -> usize {
    let node = &subnet[port.node];
    match node.switch.filter(|_| port.number != 0) {
        Some(switch) => switch.enforcement_capacity.get().into(),
        None => node.info.partition_capacity.get().max(1).into(),
    }
}

pub fn modifier(subnet: &Subnet, port: PortId, block: usize) -> u32 {
    let is_switch = subnet[port.node].info.is_switch();
    ((u32::from(port.number) * u32::from(is_switch)) << 16) | block as u32
}

/// Asks for the tables of those `ports` that are not known.
pub fn read(subnet: &mut Subnet, smp_queue: &mut SmpQueue, ports: Vec<PortId>) {
    for port in ports {
        let Some(route) = subnet
            .route_to(port)
            .filter(|_| subnet[port].pkeys.is_none())
        else {
            continue;
        };
        // A block that fails takes it back.
        subnet[port].pkeys = Some(PKeyTable::default());
        for block in 0..capacity(subnet, port).div_ceil(KEYS_PER_BLOCK) {
            let modifier = modifier(subnet, port, block);
            smp_queue.push(Request::get::<PKeyBlock>(
                Purpose::PKeys(port),
                route,
                modifier,
            ));
        }
    }
}

/// Takes the answer to a Get or a Set.
pub fn take(subnet: &mut Subnet, port: PortId, request: &Request, data: &Data) {
    let (block, capacity) = (usize::from(request.modifier as u16), capacity(subnet, port));
    if let Some(table) = &mut subnet[port].pkeys {
        table.set_block(block, &PKeyBlock::from_data(data), capacity);
    }
}

/// Writes the blocks that differ.
pub fn write(subnet: &Subnet, smp_queue: &mut SmpQueue) {
    for (id, port, _) in subnet.ports() {
        let (Some(present), Some(wanted), Some(route)) =
            (&port.pkeys, &port.wanted_pkeys, subnet.route_to(id))
        else {
            continue;
        };
        for block in 0..present
            .extent()
            .max(wanted.extent())
            .div_ceil(KEYS_PER_BLOCK)
        {
            let keys = wanted.block(block);
            if keys != present.block(block) {
                smp_queue.push(Request::set(
                    Purpose::PKeys(id),
                    route,
                    modifier(subnet, id, block),
                    &keys,
                ));
            }
        }
    }
}
