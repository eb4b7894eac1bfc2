// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Multicast groups, and the ports by which each switch sends them on.

use crate::{
    administration::Member,
    subnet::{Guid, Lid, NodeId, PortId, Subnet},
};
use mad_port::smp::Data;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub const FIRST_LID: Lid = 0xc000;
pub const GROUPS_PER_BLOCK: usize = 32;
pub const PORTS_PER_MASK: u8 = 16;
const MOST_GROUPS: u16 = Lid::MAX - FIRST_LID;

pub type Gid = [u8; 16];

/// The bits of a membership.
pub mod join {
    pub const FULL: u8 = 1;
    pub const LISTENER: u8 = 2;
    pub const FULL_SENDER: u8 = 8;
}

pub struct Group {
    /// Its parameters, without a member.
    pub record: Member,
    pub members: BTreeMap<Guid, u8>,
    /// It stays when it has no member.
    is_permanent: bool,
}

#[derive(Default)]
pub struct Groups {
    pub by_gid: BTreeMap<Gid, Group>,
    /// How many LIDs have ever been in use.
    pub extent: usize,
    /// Whether the switches have yet to hear of a join or a leave.
    pub has_changed: bool,
}

/// For each switch and group, a bit for each port.
#[derive(Default)]
pub struct Masks(BTreeMap<(NodeId, usize, u8), u16>);

impl Masks {
    fn add(&mut self, group: usize, port: PortId) {
        *self
            .0
            .entry((port.node, group, port.number / PORTS_PER_MASK))
            .or_default() |= 1 << (port.number % PORTS_PER_MASK);
    }

    pub fn block(&self, switch: NodeId, block: usize, position: u8) -> Data {
        let (mut data, first) = ([0; size_of::<Data>()], block * GROUPS_PER_BLOCK);
        let masks = self
            .0
            .range((switch, first, 0)..(switch, first + GROUPS_PER_BLOCK, 0));
        for (&(_, group, _), mask) in masks.filter(|it| it.0 .2 == position) {
            data[2 * (group - first)..][..2].copy_from_slice(&mask.to_be_bytes());
        }
        data
    }

    /// Each group's LID with its ports.
    pub fn of(&self, switch: NodeId) -> BTreeMap<Lid, Vec<u8>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&(_, group, position), mask) in self.0.range((switch, 0, 0)..(switch + 1, 0, 0)) {
            let ports = (0..PORTS_PER_MASK).filter(|bit| (mask >> bit) & 1 != 0);
            groups
                .entry(FIRST_LID + group as Lid)
                .or_default()
                .extend(ports.map(|bit| position * PORTS_PER_MASK + bit));
        }
        groups
    }
}

impl Groups {
    /// Gives it the lowest free LID, if the switches have one.
    pub fn create(
        &mut self,
        mut record: Member,
        is_permanent: bool,
        subnet: &Subnet,
    ) -> Option<&mut Group> {
        let capacities = subnet
            .switches()
            .filter_map(|it| it.1.switch)
            .map(|it| it.multicast_capacity.get());
        let room = capacities.filter(|&it| it != 0).fold(MOST_GROUPS, u16::min);
        let taken: BTreeSet<_> = self.by_gid.values().map(|it| it.record.lid.get()).collect();
        let lid = (FIRST_LID..FIRST_LID + room).find(|it| !taken.contains(it))?;
        record.lid.set(lid);
        self.extent = self.extent.max(usize::from(lid - FIRST_LID) + 1);
        let group = Group {
            record,
            members: BTreeMap::new(),
            is_permanent,
        };
        Some(self.by_gid.entry(record.group).or_insert(group))
    }

    /// Removes the group if that leaves it without a full member.
    pub fn remove_if_deserted(&mut self, gid: &Gid) {
        let is_kept = |it: &Group| {
            it.is_permanent
                || it
                    .members
                    .values()
                    .any(|state| state & (join::FULL | join::FULL_SENDER) != 0)
        };
        if !self.by_gid.get(gid).is_some_and(is_kept) {
            self.by_gid.remove(gid);
        }
    }

    /// Drops the members that are gone, and those that are about to be told to join again.
    pub fn prune(&mut self, subnet: &Subnet) {
        for group in self.by_gid.values_mut() {
            group.members.retain(|guid, _| {
                subnet
                    .by_port_guid
                    .get(guid)
                    .is_some_and(|&it| subnet[it].is_configured)
            });
        }
        Vec::from_iter(self.by_gid.keys().copied())
            .iter()
            .for_each(|gid| self.remove_if_deserted(gid));
    }

    /// Joins each member's switch to the root of `tree`.
    pub fn masks(&self, subnet: &Subnet, tree: &HashMap<NodeId, (u8, PortId)>) -> Masks {
        let mut masks = Masks::default();
        for group in self.by_gid.values() {
            let index = usize::from(group.record.lid.get() - FIRST_LID);
            let mut joined = HashSet::new();
            for (guid, state) in &group.members {
                let port = subnet.by_port_guid.get(guid);
                let Some(mut at) = port.and_then(|&it| subnet.attachment(it)) else {
                    continue;
                };
                if state & (join::FULL | join::LISTENER) != 0 {
                    masks.add(index, at);
                }
                while let Some(&(number, above)) =
                    tree.get(&at.node).filter(|_| joined.insert(at.node))
                {
                    masks.add(index, PortId { number, ..at });
                    masks.add(index, above);
                    at = above;
                }
            }
        }
        masks
    }
}
