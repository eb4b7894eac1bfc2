// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Giving each end port its LIDs, and the same ones each time.

#[cfg(test)]
mod tests;

use crate::subnet::{Guid, Lid, PortId, Subnet};
use std::{
    collections::{BTreeMap, HashSet},
    ops::RangeInclusive,
};

pub const LAST_UNICAST: Lid = 0xbfff;
const HIGHEST_LMC: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LidRange {
    pub first: Lid,
    pub last: Lid,
}

impl LidRange {
    /// `None` unless they are unicast LIDs that start at a multiple of their number.
    fn aligned(first: Lid, lmc: u8) -> Option<Self> {
        let mask = (1 << lmc) - 1;
        (first & mask == 0 && (1..=LAST_UNICAST).contains(&first)).then_some(Self {
            first,
            last: first | mask,
        })
    }

    pub fn all(self) -> RangeInclusive<Lid> {
        self.first..=self.last
    }

    fn indices(self) -> RangeInclusive<usize> {
        self.first.into()..=self.last.into()
    }
}

/// By port GUID. It keeps the ports that are away too.
pub type Remembered = BTreeMap<Guid, LidRange>;

/// Notes the LIDs of the ports in service, which they get back if they are away at a takeover.
pub fn observe(subnet: &Subnet, remembered: &mut Remembered) {
    let in_service = subnet.end_ports().filter(|it| it.1.is_in_service);
    let ranges = in_service.filter_map(|(_, port, info)| {
        Some((port.guid, LidRange::aligned(info.lid.get(), info.lmc())?))
    });
    let ranges: Remembered = ranges.collect();
    let taken: HashSet<_> = ranges.values().flat_map(|it| it.all()).collect();
    remembered.retain(|_, it| !taken.contains(&it.first));
    remembered.extend(ranges);
}

/// The highest LID for which every switch's table has an entry.
fn highest_routable(subnet: &Subnet) -> Lid {
    let switches = subnet.nodes.iter().filter_map(|it| it.switch);
    // A switch without a linear table routes none, whichever they are.
    let highest = switches.filter_map(|it| it.linear_capacity.get().checked_sub(1));
    highest.fold(LAST_UNICAST, Lid::min)
}

/// Returns the ports for which there was no room.
///
/// A port in service keeps what it has, unless `file_first`. Any other gets what is remembered of
/// it, or else keeps what it has, if every switch can route that.
pub fn assign(
    subnet: &mut Subnet,
    remembered: &mut Remembered,
    lmc: u8,
    file_first: bool,
) -> Vec<PortId> {
    let (lmc, highest) = (lmc.min(HIGHEST_LMC), highest_routable(subnet));
    let mut waiting: Vec<_> = subnet
        .end_ports()
        .map(|(id, port, info)| (id, port.guid, info.lid.get()))
        .collect();
    for &(id, ..) in &waiting {
        // A switch has one LID, unless the last master gave it as many as a host.
        let is_single = id.number == 0 && subnet[id].info.is_some_and(|it| it.lmc() != lmc);
        subnet[id].lmc = if is_single { 0 } else { lmc };
    }
    let mut is_taken = vec![false; usize::from(LAST_UNICAST) + 1];
    let mut reserved = is_taken.clone();
    remembered
        .values()
        .for_each(|it| reserved[it.indices()].fill(true));
    let mut granted = Vec::new();
    // Grants the first candidate that is free, and with `spare_reserved` not another port's.
    let mut grant =
        |id: PortId, candidates: &mut dyn Iterator<Item = Lid>, spare_reserved: bool| {
            let is_free = |it: &LidRange| {
                it.indices()
                    .all(|lid| !(is_taken[lid] || spare_reserved && reserved[lid]))
            };
            // A small switch that joins the subnet must not move the ports that carry traffic.
            let in_use = (subnet[id].info)
                .filter(|_| subnet[id].is_in_service)
                .map(|it| it.lid.get());
            let range = candidates
                .filter_map(|first| LidRange::aligned(first, subnet[id].lmc))
                .filter(|it| it.last <= highest || Some(it.first) == in_use)
                .find(is_free)?;
            is_taken[range.indices()].fill(true);
            granted.push((id, range));
            Some(range.first)
        };

    // Where two subnets have been joined, our own ports keep theirs.
    for is_ours in [true, false] {
        waiting.retain(|&(id, _, live)| {
            let keeps = if is_ours {
                subnet[id].is_configured
            } else {
                subnet[id].is_in_service && !file_first
            };
            grant(id, &mut keeps.then_some(live).into_iter(), false).is_none()
        });
    }
    waiting.retain(|&(id, guid, _)| {
        grant(
            id,
            &mut remembered.get(&guid).map(|it| it.first).into_iter(),
            false,
        )
        .is_none()
    });
    waiting.retain(|&(id, _, live)| grant(id, &mut [live].into_iter(), true).is_none());
    // Only a full subnet takes the LIDs of ports that are away.
    for spare_reserved in [true, false] {
        let mut next = [1, 1];
        waiting.retain(|&(id, ..)| {
            let next = &mut next[usize::from(subnet[id].lmc == 0)];
            let first = grant(id, &mut (*next..=highest), spare_reserved);
            *next = first.unwrap_or(LAST_UNICAST);
            first.is_none()
        });
    }

    // A port that is away keeps as much of its range as nobody else has.
    remembered.retain(|_, range| {
        let last = range
            .all()
            .take_while(|&it| !is_taken[usize::from(it)])
            .last();
        last.inspect(|&it| range.last = it).is_some()
    });
    waiting.iter().for_each(|&(id, ..)| subnet[id].lid = 0);
    let end = granted.iter().map(|it| usize::from(it.1.last) + 1).max();
    subnet.by_lid = vec![None; end.unwrap_or(0)];
    for &(id, range) in &granted {
        subnet.by_lid[range.indices()].fill(Some(id));
        subnet[id].lid = range.first;
        remembered.insert(subnet[id].guid, range);
    }
    waiting.into_iter().map(|it| it.0).collect()
}
