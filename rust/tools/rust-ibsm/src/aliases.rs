// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The further GUIDs that a host asks for, as it does for each of its virtual functions.

use crate::{
    attributes::GuidInfo,
    smp_queue::{Purpose, Request, SmpQueue},
    subnet::{Guid, PortId, Subnet},
};
use std::{
    array,
    collections::{BTreeMap, BTreeSet, HashMap},
};

pub const GUIDS_PER_BLOCK: u8 = 8;
/// OpenIB's OUI, as in the aliases that OpenSM chooses.
const ASSIGNED: Guid = 0x00_1405 << 40;

/// A port's own GUID, and an index into its table.
pub type Slot = (Guid, u8);

#[derive(Default)]
pub struct Aliases {
    by_slot: BTreeMap<Slot, Guid>,
    by_alias: HashMap<Guid, Slot>,
    /// By port and block. That of a port which is away waits for it.
    unwritten: BTreeSet<(Guid, u8)>,
    /// Whether a port that is here has yet to get a block.
    pub has_changed: bool,
    /// What subscribers have yet to hear of: an alias, its port, and whether it came or went.
    pub news: Vec<(Guid, Guid, bool)>,
}

/// The slots of a port's table, with that of its own GUID.
pub fn capacity(subnet: &Subnet, port: PortId) -> u8 {
    subnet[port].info.map_or(0, |it| it.guid_capacity)
}

pub fn blocks(subnet: &Subnet, port: PortId) -> u8 {
    capacity(subnet, port).div_ceil(GUIDS_PER_BLOCK)
}

impl Aliases {
    pub fn count(&self) -> usize {
        self.by_alias.len()
    }

    /// The port that has this GUID, as its own or as an alias.
    pub fn owner(&self, subnet: &Subnet, guid: Guid) -> Option<PortId> {
        let by_alias = || subnet.by_port_guid.get(&self.by_alias.get(&guid)?.0);
        subnet.by_port_guid.get(&guid).or_else(by_alias).copied()
    }

    /// 0 if the slot is empty.
    pub fn get(&self, slot: Slot) -> Guid {
        match slot {
            (own, 0) => own,
            _ => self.by_slot.get(&slot).copied().unwrap_or(0),
        }
    }

    pub fn block(&self, port: Guid, block: u8) -> GuidInfo {
        let guid = |at| self.get((port, block * GUIDS_PER_BLOCK + at as u8)).into();
        GuidInfo {
            guids: array::from_fn(guid),
        }
    }

    /// It depends only on the slot where it can, so a virtual function keeps its address.
    pub fn unused(&self, subnet: &Subnet, (port, index): Slot) -> Guid {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let mut number = (port.wrapping_mul(GOLDEN_RATIO) >> 32) as u32 ^ u32::from(index);
        while self.owner(subnet, ASSIGNED | Guid::from(number)).is_some() {
            number = number.wrapping_add(1);
        }
        ASSIGNED | Guid::from(number)
    }

    /// Returns what the slot had.
    fn replace(&mut self, slot: Slot, alias: Guid) -> Option<Guid> {
        let before = self.by_slot.remove(&slot);
        before.and_then(|it| self.by_alias.remove(&it));
        if alias != 0 {
            self.by_slot.insert(slot, alias);
            self.by_alias.insert(alias, slot);
        }
        before
    }

    /// The alias must be 0, which empties the slot, or no other slot's.
    pub fn set(&mut self, slot: Slot, alias: Guid) {
        let before = self.replace(slot, alias);
        if before.unwrap_or(0) != alias {
            self.news.extend(before.map(|it| (it, slot.0, false)));
            self.news
                .extend((alias != 0).then_some((alias, slot.0, true)));
        }
        self.unwritten.insert((slot.0, slot.1 / GUIDS_PER_BLOCK));
        self.has_changed = true;
    }

    /// Asks a port in service for a block that another master may have written.
    pub fn read(subnet: &Subnet, smp_queue: &mut SmpQueue, port: PortId, block: u8) {
        let has_block = capacity(subnet, port) > 1 && block < blocks(subnet, port);
        if let Some(route) = subnet.route_to(port).filter(|_| has_block) {
            let purpose = Purpose::Aliases(port);
            smp_queue.push(Request::get::<GuidInfo>(purpose, route, block.into()));
        }
    }

    /// Returns whether the block has any. Slots fill from the start, so the next may too.
    pub fn adopt(&mut self, subnet: &Subnet, port: PortId, block: u8, info: &GuidInfo) -> bool {
        let own = subnet[port].guid;
        let slots = (block * GUIDS_PER_BLOCK..capacity(subnet, port)).zip(info.guids);
        let mut has_any = false;
        for (index, alias) in slots.filter(|it| it.0 != 0) {
            has_any |= alias != 0;
            if !self.unwritten.contains(&(own, block)) {
                self.replace((own, index), 0);
                if self.owner(subnet, alias.get()).is_none() {
                    self.replace((own, index), alias.get());
                }
            }
        }
        has_any
    }

    /// Frees those of the ports that have been down, whose hosts ask again if they still want
    /// them, and those that have turned out to be a port's own GUID.
    pub fn prune(&mut self, subnet: &Subnet) {
        let port = |guid: Guid| subnet.by_port_guid.get(&guid).map(|&it| &subnet[it]);
        let is_lost = |&(slot, &alias): &(&Slot, _)| {
            !port(slot.0).is_some_and(|it| it.is_in_service) || port(alias).is_some()
        };
        for slot in Vec::from_iter(self.by_slot.iter().filter(is_lost).map(|it| *it.0)) {
            self.set(slot, 0);
        }
    }

    pub fn write(&mut self, subnet: &Subnet, smp_queue: &mut SmpQueue) {
        self.has_changed = false;
        for (guid, block) in std::mem::take(&mut self.unwritten) {
            let port = subnet.by_port_guid.get(&guid);
            match port.and_then(|&it| Some((it, subnet.route_to(it)?))) {
                Some((port, route)) => smp_queue.push(Request::set(
                    Purpose::Aliases(port),
                    route,
                    block.into(),
                    &self.block(guid, block),
                )),
                None => self.doubt(guid, block),
            }
        }
    }

    /// Has the next sweep write the block.
    pub fn doubt(&mut self, port: Guid, block: u8) {
        self.unwritten.insert((port, block));
    }
}
