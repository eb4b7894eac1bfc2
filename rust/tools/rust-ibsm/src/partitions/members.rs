// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Which P_Keys each port is to have: those of the partition file, or else those that it had.

use super::{
    policy::{Membership, Policy, Ports, Rule},
    smps::capacity,
};
use crate::{
    attributes::{DEFAULT_PARTITION, FULL_MEMBER},
    parameters::{Parameter, Parameters},
    pkey_table::{base, Layout, PKeyTable},
    subnet::{Guid, PortId, Subnet},
};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// By port GUID.
pub type Known = BTreeMap<Guid, PKeyTable>;

/// The partitions that have a member among `tables`.
pub fn partitions<'a>(tables: impl Iterator<Item = &'a PKeyTable>) -> BTreeSet<u16> {
    tables.flat_map(PKeyTable::keys).map(base).collect()
}

/// There is nothing to remember of a subnet without partitions.
pub fn forget_if_plain(known: &mut Known) {
    if known.values().all(PKeyTable::is_factory) {
        known.clear();
    }
}

/// Notes the tables of the ports in service, and of those for which `was_ours` holds if they are
/// not known yet. `was_ours` is for a port that is down but has been set up for this subnet.
pub fn observe(subnet: &Subnet, known: &mut Known, was_ours: impl Fn(PortId) -> bool) {
    let is_limited = |id: PortId| {
        subnet[id]
            .pkeys
            .as_ref()
            .is_some_and(|it| !it.holds(DEFAULT_PARTITION))
    };
    let has_limited = subnet.end_ports().any(|it| is_limited(it.0));
    for (id, port, info) in subnet.end_ports() {
        let Some(table) = &port.pkeys else { continue };
        let is_news = match known.get(&port.guid) {
            // A master is a full member only for as long as it is master.
            Some(before)
                if info.lid == info.manager_lid && (has_limited || Some(id) == subnet.local) =>
            {
                port.is_in_service && *table != before.promoted(capacity(subnet, id))
            }
            Some(_) => port.is_in_service,
            None => port.is_in_service || was_ours(id),
        };
        if is_news {
            known.insert(port.guid, table.clone());
        }
    }
}

/// Without a file. A new port joins only the default partition, since keys that it has from
/// elsewhere may be other tenants' here.
pub fn adopt(subnet: &mut Subnet, known: &mut Known) {
    let has_limited = known.values().any(|it| !it.holds(DEFAULT_PARTITION));
    for id in Vec::from_iter(subnet.end_ports().map(|it| it.0)) {
        let (capacity, is_local) = (capacity(subnet, id), Some(id) == subnet.local);
        let port = &mut subnet[id];
        port.wanted_pkeys = port.pkeys.as_ref().map(|present| {
            let table = known.entry(port.guid).or_insert_with(|| {
                match has_limited || !present.holds(DEFAULT_PARTITION) {
                    true => PKeyTable::from_iter([base(DEFAULT_PARTITION)]),
                    false => PKeyTable::factory(),
                }
            });
            // Limited members could not reach the SA otherwise.
            match is_local {
                true => table.promoted(capacity),
                false => table.clone(),
            }
        });
    }
}

#[derive(Default)]
struct Memberships {
    by_partition: BTreeMap<u16, Membership>,
    index_0: Option<u16>,
}

impl Memberships {
    fn apply(&mut self, rule: &Rule) {
        self.by_partition.insert(rule.pkey, rule.membership);
        if rule.is_index_0 {
            self.index_0 = Some(rule.pkey);
        } else if self.index_0 == Some(rule.pkey) {
            self.index_0 = None;
        }
    }

    fn keys_of(&self, pkey: u16, allows_both: bool) -> Vec<u16> {
        match self.by_partition[&pkey] {
            Membership::Limited => vec![pkey],
            Membership::Both if allows_both => vec![pkey, pkey | FULL_MEMBER],
            Membership::Full | Membership::Both => vec![pkey | FULL_MEMBER],
        }
    }
}

fn memberships(subnet: &Subnet, policy: &Policy) -> HashMap<PortId, Memberships> {
    let default = base(DEFAULT_PARTITION);
    let implied = Rule {
        pkey: default,
        ports: Ports::All,
        membership: Membership::Limited,
        is_index_0: false,
    };
    let all = Vec::from_iter(subnet.end_ports().map(|it| it.0));
    let mut found: HashMap<PortId, Memberships> = HashMap::new();
    for rule in [&implied].into_iter().chain(&policy.rules) {
        let mut apply = |port: &PortId| found.entry(*port).or_default().apply(rule);
        match rule.ports {
            Ports::All => all.iter().for_each(apply),
            Ports::OfType(kind) => all
                .iter()
                .filter(|it| subnet[it.node].info.node_type == kind)
                .for_each(apply),
            Ports::Manager => subnet.local.iter().for_each(apply),
            Ports::Guid(guid) => subnet
                .by_port_guid
                .get(&guid)
                .into_iter()
                .for_each(&mut apply),
        }
    }
    let own = subnet
        .local
        .and_then(|it| found.get_mut(&it)?.by_partition.get_mut(&default));
    if let Some(membership @ Membership::Limited) = own {
        *membership = Membership::Full;
    }
    found
}

/// With a file. `past` has the last key at each index. Returns what did not fit.
pub fn assign(
    subnet: &mut Subnet,
    policy: &Policy,
    allows_both: bool,
    known: &mut Known,
    past: &mut Known,
) -> Vec<String> {
    let mut problems = Vec::new();
    for (id, wanted) in memberships(subnet, policy) {
        let guid = subnet[id].guid;
        subnet[id].wanted_pkeys = None;
        let Some(present) = &subnet[id].pkeys else {
            continue;
        };
        let past = past.entry(guid).or_default();
        let index_0 = wanted
            .index_0
            .and_then(|it| wanted.keys_of(it, allows_both).pop());
        let layout = Layout {
            // After a reset it gets the indices that it had.
            present: known
                .get(&guid)
                .filter(|_| present.is_factory())
                .unwrap_or(present),
            past,
            capacity: capacity(subnet, id),
            index_0: index_0.unwrap_or(DEFAULT_PARTITION),
            allows_both,
        };
        let keys = wanted
            .by_partition
            .keys()
            .flat_map(|&it| wanted.keys_of(it, allows_both));
        let (table, left_out) = layout.place(keys.collect());
        if !left_out.is_empty() {
            problems.push(format!(
                "{} has no room for the P_Keys {}",
                subnet.name(id),
                PKeyTable::from_iter(left_out)
            ));
        }
        *past = table.over(&present.over(past));
        known.insert(guid, table.clone());
        subnet[id].wanted_pkeys = Some(table);
    }
    problems.sort();
    problems
}

/// The switches' ports that are to check their hosts' P_Keys.
pub fn enforcers(subnet: &Subnet, parameters: &Parameters) -> Vec<PortId> {
    let enforces = |&id: &PortId| {
        parameters
            .at(Parameter::PartEnforce, subnet, id)
            .is_some_and(|it| it != 0)
    };
    subnet.ports().map(|it| it.0).filter(enforces).collect()
}

/// Gives each of those its host's keys. Returns the ones that have no room, and so cannot enforce.
pub fn enforce(subnet: &mut Subnet, parameters: &Parameters) -> Vec<String> {
    let mut problems = Vec::new();
    for id in enforcers(subnet, parameters) {
        let host = subnet
            .host_behind(id)
            .and_then(|it| subnet[it].wanted_pkeys.as_ref());
        let Some(table) = host.map(PKeyTable::packed) else {
            continue;
        };
        if table.extent() > capacity(subnet, id) {
            problems.push(format!(
                "{} has no room for its host's P_Keys, and does not enforce them",
                subnet.name(id)
            ));
        }
        let is_alike =
            |it: &PKeyTable| BTreeSet::from_iter(it.keys()) == BTreeSet::from_iter(table.keys());
        subnet[id].cannot_enforce = table.extent() > capacity(subnet, id);
        let port = &mut subnet[id];
        port.wanted_pkeys = match port.pkeys.clone().filter(is_alike) {
            _ if port.cannot_enforce => None,
            present => present.or(Some(table)),
        };
    }
    problems
}
