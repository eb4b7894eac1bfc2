// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The ports by which each switch sends each group on. A join changes only its own group's.

use super::groups::{join, Groups, FIRST_LID};
use crate::{
    routing::Tree,
    subnet::{Lid, NodeId, PortId, Subnet},
};
use mad_port::attribute::Data;
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub const GROUPS_PER_BLOCK: usize = 32;
pub const PORTS_PER_MASK: u8 = 16;

#[derive(Default)]
pub struct Masks {
    trees: Vec<Tree>,
    /// By switch, group and position, a bit for each port.
    bits: BTreeMap<(NodeId, usize, u8), u16>,
    /// The switches and positions at which each group has any.
    places: HashMap<usize, Vec<(NodeId, u8)>>,
}

/// Both ends of the links of `tree` that connect `switches`.
fn links_between(tree: &Tree, switches: &BTreeSet<NodeId>) -> Vec<PortId> {
    let (mut below, mut reached) = (HashMap::<_, Vec<_>>::new(), switches.clone());
    let mut tops = Vec::new();
    let mut climbers = Vec::from_iter(switches.iter().copied());
    while let Some(switch) = climbers.pop() {
        let Some(&(_, above)) = tree.get(&switch) else {
            tops.push(switch);
            continue;
        };
        below.entry(above.node).or_default().push(switch);
        climbers.extend(reached.insert(above.node).then_some(above.node));
    }
    // A packet need go no higher than where the members' branches meet.
    for mut top in tops {
        while let (false, Some(&[only])) =
            (switches.contains(&top), below.get(&top).map(Vec::as_slice))
        {
            below.remove(&top);
            top = only;
        }
    }
    let ends = |node| {
        let (number, above) = tree[&node];
        [PortId { node, number }, above]
    };
    below.into_values().flatten().flat_map(ends).collect()
}

impl Masks {
    pub fn new(trees: Vec<Tree>) -> Self {
        Self {
            trees,
            ..Self::default()
        }
    }

    fn ports(&self, lid: Lid, groups: &Groups, subnet: &Subnet) -> Vec<PortId> {
        let members = groups
            .at(lid)
            .into_iter()
            .flat_map(|it| it.members.values());
        let (mut ports, mut switches) = (Vec::new(), BTreeSet::new());
        for member in members {
            let port = subnet.by_port_guid.get(&member.port);
            if let Some(at) = port.and_then(|&it| subnet.attachment(it)) {
                switches.insert(at.node);
                ports.extend((member.state & (join::FULL | join::LISTENER) != 0).then_some(at));
            }
        }
        let choice = usize::from(lid - FIRST_LID).checked_rem(self.trees.len());
        ports.extend(choice.map_or(Vec::new(), |it| links_between(&self.trees[it], &switches)));
        ports
    }

    /// Returns the blocks that may differ now, by switch.
    pub fn update(
        &mut self,
        lids: impl IntoIterator<Item = Lid>,
        groups: &Groups,
        subnet: &Subnet,
    ) -> BTreeMap<NodeId, BTreeSet<usize>> {
        let mut changed = BTreeMap::<_, BTreeSet<_>>::new();
        for lid in lids {
            let group = usize::from(lid - FIRST_LID);
            let before = self.places.remove(&group).unwrap_or_default();
            for &(switch, position) in &before {
                self.bits.remove(&(switch, group, position));
            }
            let mut places = Vec::new();
            for PortId { node, number } in self.ports(lid, groups, subnet) {
                let position = number / PORTS_PER_MASK;
                let mask = self.bits.entry((node, group, position)).or_default();
                places.extend((*mask == 0).then_some((node, position)));
                *mask |= 1 << (number % PORTS_PER_MASK);
            }
            for &(switch, _) in before.iter().chain(&places) {
                let blocks = changed.entry(switch).or_default();
                blocks.insert(group / GROUPS_PER_BLOCK);
            }
            self.places.insert(group, places);
        }
        changed
    }

    /// How many blocks reach to the switch's highest group.
    pub fn extent(&self, switch: NodeId) -> usize {
        let mut own = self.bits.range((switch, 0, 0)..(switch + 1, 0, 0));
        own.next_back()
            .map_or(0, |it| it.0 .1 / GROUPS_PER_BLOCK + 1)
    }

    pub fn block(&self, switch: NodeId, block: usize, position: u8) -> Data {
        let (mut data, first) = ([0; size_of::<Data>()], block * GROUPS_PER_BLOCK);
        let masks = self
            .bits
            .range((switch, first, 0)..(switch, first + GROUPS_PER_BLOCK, 0));
        for (&(_, group, _), mask) in masks.filter(|it| it.0 .2 == position) {
            data[2 * (group - first)..][..2].copy_from_slice(&mask.to_be_bytes());
        }
        data
    }

    /// Each group's LID with its ports.
    pub fn of(&self, switch: NodeId) -> BTreeMap<Lid, Vec<u8>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&(_, group, position), mask) in self.bits.range((switch, 0, 0)..(switch + 1, 0, 0)) {
            let ports = (0..PORTS_PER_MASK).filter(|bit| (mask >> bit) & 1 != 0);
            groups
                .entry(FIRST_LID + group as Lid)
                .or_default()
                .extend(ports.map(|bit| position * PORTS_PER_MASK + bit));
        }
        groups
    }
}
