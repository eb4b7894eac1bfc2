// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What would change if this manager became master, in sentences.

use crate::{
    adopted::Adopted,
    attributes::{SlToVlTable, VlArbitrationBlock, NO_PATH},
    group_spec::GroupSpec,
    parameters::{Parameter, Parameters},
    partitions::groups::Wanted,
    ports::{fdr10, wanted},
    routing::Routes,
    settings::Settings,
    subnet::{NodeId, PortId, Subnet},
    tables::Tables,
};
use mad_port::attribute::{Attribute, PortInfo};
use serde::Serialize;
use serde_json::json;
use std::collections::{BTreeMap, HashSet};

#[derive(Default, Serialize)]
pub struct Plan {
    pub lids: Vec<String>,
    pub keys: Vec<String>,
    pub groups: Vec<String>,
    pub tables: Vec<String>,
    pub ports: Vec<String>,
    pub qos: Vec<String>,
    /// What it could learn neither from a file nor from the master.
    pub assumed: Vec<String>,
    pub problems: Vec<String>,
    pub obstacles: Vec<String>,
}

pub fn lids(subnet: &Subnet) -> Vec<String> {
    let range = |lid: u16, lmc: u8| match (lid, lmc) {
        (0, _) => "no LID".into(),
        (_, 0) => format!("LID {lid}"),
        _ => format!("LID {lid} with LMC {lmc}"),
    };
    let changes = subnet.end_ports().map(|(id, port, info)| {
        (
            id,
            range(info.lid.get(), info.lmc()),
            range(port.lid, port.lmc),
        )
    });
    changes
        .filter(|it| it.1 != it.2)
        .map(|(id, from, to)| format!("{}: {from} becomes {to}", subnet.name(id)))
        .collect()
}

pub fn keys(subnet: &Subnet) -> Vec<String> {
    let tables = subnet
        .ports()
        .filter_map(|(id, port, _)| Some((id, port.pkeys.as_ref()?, port.wanted_pkeys.as_ref()?)));
    tables
        .filter(|it| it.1 != it.2)
        .map(|(id, from, to)| format!("{}: {from} becomes {to}", subnet.name(id)))
        .collect()
}

pub fn groups(present: &Adopted, wanted: &Wanted) -> Vec<String> {
    let mut before: BTreeMap<_, _> = present.groups.iter().map(|it| (it.mgid, it)).collect();
    let mut changes = Vec::new();
    for (to, _) in &wanted.groups {
        let is_same = |from: &GroupSpec| {
            *to == GroupSpec {
                packet_life: to.packet_life,
                ..*from
            }
        };
        match before.remove(&to.mgid) {
            Some(from) if is_same(from) => {}
            Some(from) => changes.push(format!("{}: {from} becomes {to}", to.mgid)),
            None => changes.push(format!("{} is created, with {to}", to.mgid)),
        }
    }
    changes.extend(before.keys().map(|it| format!("{it} is removed")));
    for (pkey, to) in &wanted.levels {
        let from = present.levels.get(pkey).filter(|&it| it != to);
        changes.extend(
            from.map(|it| format!("the paths of partition {pkey:#06x}: SL {it} becomes {to}")),
        );
    }
    changes
}

pub fn tables(subnet: &Subnet, present: &Tables, routes: &Routes) -> Vec<String> {
    let change = |(id, table): &(NodeId, Vec<u8>)| {
        let switch = &subnet[*id];
        let exits = || (0..).zip(table).filter(|it| *it.1 != NO_PATH);
        let changed = exits()
            .filter(|&(lid, &exit)| present.exit(switch.guid(), lid) != Some(exit))
            .count();
        (changed != 0).then(|| format!("{switch}: {changed} of {} routes change", exits().count()))
    };
    routes.tables.iter().filter_map(change).collect()
}

/// `differing` has the port and the attribute of each table that is not as the settings have it.
pub fn qos(differing: &HashSet<(PortId, u16)>) -> Vec<String> {
    let change = |(attribute, name)| {
        let count = differing.iter().filter(|it| it.1 == attribute).count();
        (count != 0).then(|| format!("the {name} tables change on {count} of the ports"))
    };
    let tables = [
        (SlToVlTable::ID, "SL-to-VL"),
        (VlArbitrationBlock::ID, "VL arbitration"),
    ];
    tables.into_iter().filter_map(change).collect()
}

fn link(subnet: &Subnet, id: PortId, present: &PortInfo, wanted: &PortInfo) -> Vec<String> {
    // Enforcement towards a host is a parameter.
    let is_trunk = subnet.host_behind(id).is_none();
    let fields = |it: &PortInfo| {
        [
            ("NeighborMTU", it.neighbor_mtu()),
            ("OperationalVLs", it.operational_vls()),
            ("VLHighLimit", it.high_priority_limit),
            ("LinkWidthEnabled", it.width_enabled),
            ("LinkSpeedEnabled", it.speed_enabled()),
            ("LinkSpeedExtEnabled", it.extended_speed_enabled()),
            (
                "partition enforcement",
                it.enforcement() * u8::from(is_trunk),
            ),
        ]
    };
    let pairs = fields(present).into_iter().zip(fields(wanted));
    let mut changes = Vec::from_iter(
        (pairs.filter(|it| it.0 != it.1))
            .map(|((name, from), (_, to))| format!("{name} {from:#x} becomes {to:#x}")),
    );
    if subnet[id.node].switch.is_none() && present.operational_vls() != wanted.operational_vls() {
        changes.push("the link goes down for a moment".into());
    }
    changes
}

/// Only of the ports in service, since the others have nothing to lose.
pub fn ports(subnet: &Subnet, parameters: &Parameters, settings: &Settings) -> Vec<String> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for (id, port, info) in subnet.ports().filter(|it| it.1.is_in_service) {
        // The LMC is told with the LIDs, and the VLs with the link.
        for parameter in
            Parameter::all().filter(|it| ![Parameter::Lmc, Parameter::MaxOpVls].contains(it))
        {
            let values = parameter
                .read(subnet, id, info)
                .zip(parameters.at(parameter, subnet, id));
            if let Some((from, to)) = values.filter(|it| it.0 != it.1) {
                let name = json!(parameter);
                let name = name.as_str().unwrap_or_default();
                *counts
                    .entry(format!("{name} {from:#x} becomes {to:#x}"))
                    .or_default() += 1;
            }
        }
        if port.guid != 0 && info.m_key != settings.m_key && info.m_key_protection() == 0 {
            *counts.entry("the M_Key changes".into()).or_default() += 1;
        }
        let wanted = wanted::port_info(subnet, parameters, settings, id, *info);
        for change in link(subnet, id, info, &wanted) {
            *counts.entry(change).or_default() += 1;
        }
        if let Some(enables) = fdr10::change(port, &settings.links) {
            let verb = if enables { "enabled" } else { "disabled" };
            *counts.entry(format!("FDR10 is {verb}")).or_default() += 1;
        }
    }
    counts
        .into_iter()
        .map(|(change, count)| format!("{change} on {count} of the ports"))
        .collect()
}
