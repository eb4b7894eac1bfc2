// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Multicast groups, and the ports by which each switch sends them on.

use crate::{
    group_spec::{ipoib_pkey, Gid, GroupSpec},
    sa::McMemberRecord,
    subnet::{Guid, Lid, NodeId, PortId, Subnet},
};
use mad_port::attribute::Data;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub const FIRST_LID: Lid = 0xc000;
pub const GROUPS_PER_BLOCK: usize = 32;
pub const PORTS_PER_MASK: u8 = 16;
const MOST_GROUPS: u16 = Lid::MAX - FIRST_LID;

/// The bits of a membership.
pub mod join {
    pub const FULL: u8 = 1;
    pub const LISTENER: u8 = 2;
    pub const FULL_SENDER: u8 = 8;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// It exists with or without members.
    Declared,
    /// The last master had it, perhaps from its file. Without members it gives way to a new one.
    Inherited,
    /// It goes with its last full member.
    Joined,
}

pub struct Group {
    /// Its parameters, without a member.
    pub record: McMemberRecord,
    pub members: BTreeMap<Guid, u8>,
    origin: Origin,
}

impl Group {
    pub fn gives_way(&self) -> bool {
        self.origin == Origin::Inherited && self.members.is_empty()
    }
}

fn is_deserted(group: &Group) -> bool {
    let is_full = |state: &u8| state & (join::FULL | join::FULL_SENDER) != 0;
    group.origin == Origin::Joined && !group.members.values().any(is_full)
}

#[derive(Default)]
pub struct Groups {
    pub by_gid: BTreeMap<Gid, Group>,
    lids: BTreeSet<Lid>,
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
    /// Replaces any group with its MGID. It gets its own LID or the lowest that is free, if the
    /// switches have one.
    pub fn create(
        &mut self,
        mut record: McMemberRecord,
        origin: Origin,
        subnet: &Subnet,
    ) -> Option<&mut Group> {
        let capacities = subnet
            .switches()
            .filter_map(|it| it.1.switch)
            .map(|it| it.multicast_capacity.get());
        let room =
            FIRST_LID..FIRST_LID + capacities.filter(|&it| it != 0).fold(MOST_GROUPS, u16::min);
        self.remove(&record.group);
        let own = Some(record.lid.get()).filter(|it| room.contains(it));
        let free = own
            .into_iter()
            .chain(room)
            .find(|it| !self.lids.contains(it));
        let lid = free.or_else(|| {
            let spare = self.by_gid.values().find(|it| it.gives_way())?.record;
            self.remove(&spare.group).map(|_| spare.lid.get())
        })?;
        record.lid.set(lid);
        self.lids.insert(lid);
        self.extent = self.extent.max(usize::from(lid - FIRST_LID) + 1);
        let group = Group {
            record,
            members: BTreeMap::new(),
            origin,
        };
        Some(self.by_gid.entry(record.group).or_insert(group))
    }

    fn remove(&mut self, gid: &Gid) -> Option<Group> {
        let group = self.by_gid.remove(gid)?;
        self.lids.remove(&group.record.lid.get());
        Some(group)
    }

    /// Returns the members of those that it removes.
    fn remove_if(&mut self, goes: impl Fn(&Group) -> bool) -> Vec<Guid> {
        let gids = Vec::from_iter(self.by_gid.iter().filter(|it| goes(it.1)).map(|it| *it.0));
        let groups = gids.iter().filter_map(|it| self.remove(it));
        groups.flat_map(|it| it.members.into_keys()).collect()
    }

    /// Removes the group if that leaves it without a full member.
    pub fn remove_if_deserted(&mut self, gid: &Gid) {
        if self.by_gid.get(gid).is_some_and(is_deserted) {
            self.remove(gid);
        }
    }

    /// Those that no host has made.
    pub fn lasting(&self) -> Vec<GroupSpec> {
        let lasting = self
            .by_gid
            .values()
            .filter(|it| it.origin != Origin::Joined);
        lasting.map(|it| it.record.spec()).collect()
    }

    /// Another master may have had other groups, or given them other LIDs.
    pub fn remove_empty(&mut self) {
        self.remove_if(|it| it.members.is_empty());
    }

    /// Drops the members that are gone, have left the partition, or are about to be told to join
    /// again.
    pub fn prune(&mut self, subnet: &Subnet) {
        for group in self.by_gid.values_mut() {
            let pkey = group.record.spec().pkey;
            group.members.retain(|guid, _| {
                let port = subnet.by_port_guid.get(guid).map(|&it| &subnet[it]);
                port.is_some_and(|it| {
                    it.is_configured && it.wanted_pkeys.as_ref().is_none_or(|it| it.is_in(pkey))
                })
            });
        }
        self.remove_if(is_deserted);
    }

    /// Makes `wanted` the declared groups, and adds the inherited ones among them. Returns the
    /// ports that have lost a group, and must join again.
    pub fn declare(&mut self, wanted: &[(GroupSpec, Origin)], subnet: &Subnet) -> Vec<Guid> {
        let declared = wanted.iter().filter(|it| it.1 == Origin::Declared);
        let declared: HashMap<_, _> = declared.map(|it| (it.0.mgid, it.0)).collect();
        let is_outdated = |it: &Group| {
            let present = it.record.spec();
            match declared.get(&present.mgid) {
                Some(&spec) => {
                    present
                        != GroupSpec {
                            mlid: present.mlid,
                            ..spec
                        }
                }
                None => it.origin == Origin::Declared,
            }
        };
        // IPoIB's other groups are copies of their broadcast group.
        let outdated = self
            .by_gid
            .values()
            .filter(|it| is_outdated(it))
            .map(|it| it.record.spec());
        let changed = Vec::from_iter(outdated.filter(GroupSpec::is_broadcast).map(|it| it.pkey));
        let is_copy =
            |it: &Group| ipoib_pkey(it.record.group.into()).is_some_and(|it| changed.contains(&it));
        let members = self.remove_if(|it| is_outdated(it) || is_copy(it));

        // Those with a LID go first, so that no other takes it.
        let (numbered, new): (Vec<_>, Vec<_>) = wanted.iter().partition(|it| it.0.mlid != 0);
        for &(spec, origin) in numbered.into_iter().chain(new) {
            match self.by_gid.get_mut(&spec.mgid.octets()) {
                Some(group) if origin == Origin::Declared => group.origin = origin,
                Some(_) => {}
                None => drop(self.create(McMemberRecord::from(spec), origin, subnet)),
            }
        }
        members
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
