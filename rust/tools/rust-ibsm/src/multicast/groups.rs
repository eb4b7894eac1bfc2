// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Multicast groups, their LIDs and their members.

use crate::{
    group_spec::{ipoib_pkey, Gid, GroupSpec, SA_SIGNATURE},
    sa::McMemberRecord,
    subnet::{Guid, Lid, Subnet},
};
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub const FIRST_LID: Lid = 0xc000;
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

#[derive(Clone, Copy)]
pub struct Member {
    /// The port's own GUID, even if it has joined by an alias.
    pub port: Guid,
    pub state: u8,
    /// Another port has joined for it.
    pub is_proxy: bool,
}

pub struct Group {
    /// Its parameters, without a member.
    pub record: McMemberRecord,
    /// By the GUID in their GIDs.
    pub members: BTreeMap<Guid, Member>,
    origin: Origin,
}

impl Group {
    pub fn gives_way(&self) -> bool {
        self.origin == Origin::Inherited && self.members.is_empty()
    }
}

fn is_deserted(group: &Group) -> bool {
    let is_full = |it: &Member| it.state & (join::FULL | join::FULL_SENDER) != 0;
    group.origin == Origin::Joined && !group.members.values().any(is_full)
}

/// No join or leave looks at any group but its own.
#[derive(Default)]
pub struct Groups {
    pub by_gid: BTreeMap<Gid, Group>,
    by_lid: BTreeMap<Lid, Gid>,
    /// How many LIDs have ever been in use, and those of them that are free again.
    pub extent: u16,
    freed: BTreeSet<Lid>,
    /// The smallest of the switches' tables.
    capacity: Option<u16>,
    /// Those that give way.
    spare: BTreeSet<Gid>,
    /// The last number in an MGID of the SA's choosing.
    serial: u32,
    /// The LIDs of the joins and leaves that the switches have yet to hear of.
    pub changed: BTreeSet<Lid>,
    /// The groups that subscribers have yet to hear of, and whether each came or went.
    pub news: Vec<(McMemberRecord, bool)>,
}

impl Groups {
    pub fn at(&self, lid: Lid) -> Option<&Group> {
        self.by_gid.get(self.by_lid.get(&lid)?)
    }

    pub fn lids(&self) -> impl Iterator<Item = Lid> + '_ {
        self.by_lid.keys().copied()
    }

    pub fn unused_gid(&mut self, scope: u8, prefix: u64) -> Gid {
        let start = 0xff10_0000 | (u128::from(scope) << 16) | u128::from(SA_SIGNATURE);
        loop {
            self.serial = self.serial.wrapping_add(1);
            let gid = (start << 96) | (u128::from(prefix) << 32) | u128::from(self.serial);
            if !self.by_gid.contains_key(&gid.to_be_bytes()) {
                return gid.to_be_bytes();
            }
        }
    }

    /// `wish` if it is free, or else the lowest that is, or else that of a group that gives way.
    fn take_lid(&mut self, wish: Lid) -> Option<Lid> {
        let room = FIRST_LID..FIRST_LID + self.capacity.unwrap_or(MOST_GROUPS).min(MOST_GROUPS);
        let unused = FIRST_LID + self.extent;
        let is_free = |it: &Lid| room.contains(it) && !self.by_lid.contains_key(it);
        let lowest = self.freed.first().copied().unwrap_or(unused);
        let lid = [wish, lowest].into_iter().find(is_free).or_else(|| {
            let spare = *self.spare.first()?;
            self.remove(&spare).map(|it| it.record.lid.get())
        })?;
        self.freed.extend(unused..lid);
        self.freed.remove(&lid);
        self.extent = self.extent.max(lid - FIRST_LID + 1);
        Some(lid)
    }

    /// Replaces any group with its MGID. `None` if the switches have no LID left.
    pub fn create(&mut self, mut record: McMemberRecord, origin: Origin) -> Option<McMemberRecord> {
        self.remove(&record.group);
        record.lid.set(self.take_lid(record.lid.get())?);
        self.by_lid.insert(record.lid.get(), record.group);
        self.spare
            .extend((origin == Origin::Inherited).then_some(record.group));
        let group = Group {
            record,
            members: BTreeMap::new(),
            origin,
        };
        self.by_gid.insert(record.group, group);
        self.news.push((record, true));
        Some(record)
    }

    fn remove(&mut self, gid: &Gid) -> Option<Group> {
        let group = self.by_gid.remove(gid)?;
        let lid = group.record.lid.get();
        self.by_lid.remove(&lid);
        self.spare.remove(gid);
        self.freed.insert(lid);
        self.changed.insert(lid);
        self.news.push((group.record, false));
        Some(group)
    }

    /// A member without a state leaves, and may take the group with it.
    pub fn set_member(&mut self, gid: &Gid, guid: Guid, member: Member) {
        let Some(group) = self.by_gid.get_mut(gid) else {
            return;
        };
        let before = match member.state {
            0 => group.members.remove(&guid),
            _ => group.members.insert(guid, member),
        };
        if before.map(|it| it.state) != Some(member.state) {
            self.changed.insert(group.record.lid.get());
        }
        match group.gives_way() {
            true => self.spare.insert(*gid),
            false => self.spare.remove(gid),
        };
        if is_deserted(group) {
            self.remove(gid);
        }
    }

    /// Returns the members of those that it removes.
    fn remove_if(&mut self, goes: impl Fn(&Group) -> bool) -> Vec<Guid> {
        let gids = Vec::from_iter(self.by_gid.iter().filter(|it| goes(it.1)).map(|it| *it.0));
        let groups = gids.iter().filter_map(|it| self.remove(it));
        let members = groups.flat_map(|it| it.members.into_values());
        members.map(|it| it.port).collect()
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
            group.members.retain(|_, member| {
                let port = subnet.by_port_guid.get(&member.port).map(|&it| &subnet[it]);
                port.is_some_and(|it| {
                    it.is_configured && it.wanted_pkeys.as_ref().is_none_or(|it| it.is_in(pkey))
                })
            });
            self.spare
                .extend(group.gives_way().then_some(group.record.group));
        }
        self.remove_if(is_deserted);
    }

    /// Makes `wanted` the declared groups, and adds the inherited ones among them. Returns the
    /// ports that have lost a group, and must join again.
    pub fn declare(&mut self, wanted: &[(GroupSpec, Origin)], subnet: &Subnet) -> Vec<Guid> {
        let switches = subnet.switches().filter_map(|it| it.1.switch);
        let capacities = switches.map(|it| it.multicast_capacity.get());
        self.capacity = capacities.filter(|&it| it != 0).min();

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
                Some(group) if origin == Origin::Declared => {
                    group.origin = origin;
                    self.spare.remove(&group.record.group);
                }
                Some(_) => {}
                None => drop(self.create(McMemberRecord::from(spec), origin)),
            }
        }
        members
    }
}
