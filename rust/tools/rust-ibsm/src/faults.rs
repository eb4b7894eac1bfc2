// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What keeps a manager from taking a subnet, and what keeps a subnet from being up.

use crate::{
    attributes::NO_PATH,
    settings::Settings,
    subnet::{Port, PortId, Subnet},
    tables::Tables,
};
use mad_port::attribute::{port_state, PortInfo};
use std::collections::BTreeSet;

/// At this protection level a port shows its M_Key as 0 to whoever lacks it.
const HIDES_KEY: u8 = 1;

/// Names the first of `ports`, if there is any.
fn report(subnet: &Subnet, mut ports: impl Iterator<Item = PortId>, what: &str) -> Option<String> {
    let first = subnet.name(ports.next()?);
    Some(match ports.count() {
        0 => format!("{first} {what}"),
        others => format!("{first}, like {others} more, {what}"),
    })
}

/// What it could neither adopt nor serve as master.
pub fn obstacles(subnet: &Subnet, settings: &Settings) -> Vec<String> {
    let hides_no_key = settings.m_key == 0 && settings.m_key_protection_level == Some(HIDES_KEY);
    let is_locked = |info: &PortInfo| match info.m_key.get() {
        0 => info.m_key_protection() == HIDES_KEY && !hides_no_key,
        key => key != settings.m_key,
    };
    // A host that is down loses nothing, and must not leave the others without a master.
    let matters =
        |id: PortId, port: &Port| port.is_in_service || id.number == 0 || Some(id) == subnet.local;
    let locked = subnet
        .end_ports()
        .filter(|it| matters(it.0, it.1) && is_locked(it.2));
    let alone = subnet
        .local
        .filter(|&it| it.number != 0 && subnet[it].peer.is_none());
    [
        report(
            subnet,
            alone.into_iter(),
            "gets no answer from its neighbour, which may have an M_Key; give it with --m-key",
        ),
        report(
            subnet,
            locked.map(|it| it.0),
            "has an M_Key that this manager lacks; give it with --m-key",
        ),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Why a host cannot be reached after a sweep, if any cannot.
pub fn unroutable(subnet: &Subnet, tables: &Tables) -> Option<String> {
    let hosts = || {
        subnet
            .ports()
            .filter(|it| !subnet[it.0.node].info.is_switch())
    };
    // Nothing is known of what is behind these, so it may be a host.
    let unexplored = subnet
        .ports()
        .filter(|(id, port, info)| id.number != 0 && info.has_link() && port.peer.is_none());
    let unread = subnet.switches().flat_map(|(node, it)| {
        let numbers = (0..=it.info.ports).filter(|&at| it.ports[usize::from(at)].info.is_none());
        numbers.map(move |number| PortId { node, number })
    });
    let down =
        hosts().filter(|(_, port, info)| port.lid == 0 || info.state() != port_state::ACTIVE);

    let leaves: BTreeSet<_> = hosts().filter_map(|it| Some(it.1.peer?.node)).collect();
    let (mut room, mut leaf_tables) = (usize::MAX, Vec::new());
    for (id, node) in subnet.switches() {
        let table = tables.unicast(node.guid());
        room = room.min(table.len());
        leaf_tables.extend(leaves.contains(&id).then_some(table));
    }
    let lacks_route = |port: &Port| {
        let mut lids = usize::from(port.lid)..usize::from(port.lid) + (1 << port.lmc);
        lids.any(|lid| lid >= room || leaf_tables.iter().any(|it| it[lid] == NO_PATH))
    };
    let unrouted = hosts().filter(|it| lacks_route(it.1));

    report(
        subnet,
        unexplored.map(|it| it.0),
        "leads to a node that is left out",
    )
    .or_else(|| report(subnet, unread, "could not be read"))
    .or_else(|| report(subnet, down.map(|it| it.0), "is not active"))
    .or_else(|| report(subnet, unrouted.map(|it| it.0), "has no route to it"))
}
