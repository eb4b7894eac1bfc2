// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Which tables each port gets, and the SMPs that write them.

use super::tables::{PortKind, Tables};
use crate::{
    attributes::SlToVlTable,
    settings::qos::QosOptions,
    smp_queue::{Purpose, Request},
    subnet::{PortId, Subnet},
};
use mad_port::attribute::{capability, node_type, PortInfo};

/// In the modifier of an SL-to-VL table: for every input port.
const ALL_INPUTS: u32 = 1 << 17;
// The first block of each arbitration table, in the modifier's upper half.
const LOW_PRIORITY: u32 = 1;
const HIGH_PRIORITY: u32 = 3;
const ONE_VL: u8 = 1;

/// `None` if the port sends no data packets through tables of ours.
fn tables_of<'a>(subnet: &Subnet, options: &'a QosOptions, id: PortId) -> Option<&'a Tables> {
    let kind = match subnet[id.node].info.node_type {
        _ if !options.is_on => return None,
        _ if subnet.is_enhanced_port0(id) => PortKind::Management,
        _ if subnet[id].peer.is_none() => return None,
        node_type::SWITCH => PortKind::External,
        node_type::ROUTER => PortKind::Router,
        _ => PortKind::Adapter,
    };
    Some(options.tables.of(kind))
}

/// Whether QoS is on, and the port has a link to use it on.
pub fn applies(subnet: &Subnet, options: &QosOptions, id: PortId) -> bool {
    tables_of(subnet, options, id).is_some()
}

/// As in OpenSM, port 0's own table is only for the packets that the switch sends to itself.
fn for_input<'a>(own: &'a Tables, options: &'a QosOptions, input: u8) -> &'a Tables {
    match input {
        0 => own,
        1.. => options.tables.of(PortKind::External),
    }
}

/// `PortInfo`'s VLHighLimit.
pub fn high_limit(
    subnet: &Subnet,
    options: &QosOptions,
    id: PortId,
    info: &PortInfo,
) -> Option<u8> {
    let limit = tables_of(subnet, options, id)?.high_limit;
    Some(if info.vl_capacity() == ONE_VL {
        0
    } else {
        limit
    })
}

/// A bit for each SL that is dropped at port `id` when it comes in by port `input`, which is 0
/// at the packet's source.
pub fn dropped_sls(subnet: &Subnet, options: &QosOptions, input: u8, id: PortId) -> u16 {
    let own = tables_of(subnet, options, id);
    own.filter(|_| subnet.has_capability(id, capability::SL_MAPPING))
        .map_or(0, |it| for_input(it, options, input).sl_to_vl.dropped())
}

/// A Set, and how many bytes of its data the port keeps.
pub type Write = (Request, usize);

/// All that port `id` needs. With `is_sample`, a switch's SL-to-VL table is for one input only.
pub fn writes(subnet: &Subnet, options: &QosOptions, id: PortId, is_sample: bool) -> Vec<Write> {
    let (Some(tables), Some(info)) = (tables_of(subnet, options, id), subnet[id].info) else {
        return Vec::new();
    };
    let Some(route) = subnet.route_to(id) else {
        return Vec::new();
    };
    let (node, purpose, vls) = (
        &subnet[id.node],
        Purpose::VlTables(id),
        info.operational_vls(),
    );
    // An adapter's port answers only for itself.
    let output = node.switch.map_or(0, |_| u32::from(id.number));
    let mut writes = Vec::new();

    let [high_capacity, low_capacity] = info.arbitration_capacity;
    let both = [
        (LOW_PRIORITY, &tables.low, low_capacity),
        (HIGH_PRIORITY, &tables.high, high_capacity),
    ];
    for (first, table, capacity) in both.into_iter().filter(|_| info.vl_capacity() != ONE_VL) {
        for (number, (block, entries)) in (first..).zip(table.for_link(vls, capacity)) {
            let modifier = (number << 16) | output;
            writes.push((Request::set(purpose, route, modifier, &block), 2 * entries));
        }
    }

    let mut map = |inputs: u32, tables: &Tables| {
        let table = tables.sl_to_vl.for_link(vls);
        let request = Request::set(purpose, route, inputs | output, &table);
        writes.push((request, size_of::<SlToVlTable>()));
    };
    let may_optimize = options.use_optimized_slvl && id.number != 0;
    match node.switch {
        _ if !subnet.has_capability(id, capability::SL_MAPPING) => {}
        None => map(0, tables),
        Some(_) if is_sample => {
            let input = if id.number == 1 { node.info.ports } else { 1 };
            map(u32::from(input) << 8, for_input(tables, options, input));
        }
        Some(it) if may_optimize && it.optimized_sl_to_vl() != 0 => map(ALL_INPUTS, tables),
        Some(_) => (0..=node.info.ports)
            .for_each(|input| map(u32::from(input) << 8, for_input(tables, options, input))),
    }
    writes
}
