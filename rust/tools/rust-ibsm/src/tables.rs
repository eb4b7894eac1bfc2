// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the switches' tables hold, so that only the blocks that change are written.

use crate::{
    attributes::{LINEAR_TABLE, MULTICAST_TABLE, NO_PATH},
    lids::LAST_UNICAST,
    multicast::{Masks, FIRST_LID, GROUPS_PER_BLOCK, PORTS_PER_MASK},
    smp_queue::{Purpose, Request, SmpQueue},
    subnet::{Guid, Lid, Node, NodeId, Subnet},
};
use mad_port::attribute::{capability, Data, SwitchInfo};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
};

const BLOCK: usize = size_of::<Data>();
/// In the modifier of a multicast block.
const POSITION_SHIFT: u32 = 28;

#[derive(Default)]
struct Written {
    unicast: Vec<u8>,
    /// The blocks of it whose Set failed.
    doubtful: HashSet<u32>,
    /// By block and position.
    multicast: BTreeMap<(usize, u8), Data>,
    /// In blocks.
    multicast_extent: usize,
}

#[derive(Default)]
pub struct Tables(HashMap<Guid, Written>);

fn block_of(table: &[u8], index: usize) -> Option<Data> {
    let ports = table.chunks(BLOCK).nth(index)?;
    let mut block = [NO_PATH; BLOCK];
    block[..ports.len()].copy_from_slice(ports);
    Some(block)
}

fn write(
    smp_queue: &mut SmpQueue,
    id: NodeId,
    node: &Node,
    attribute: u16,
    modifier: u32,
    data: Data,
) {
    smp_queue.push(Request {
        purpose: Purpose::Table(id),
        route: node.route,
        attribute,
        modifier,
        is_set: true,
        data,
    });
}

fn update_info(
    smp_queue: &mut SmpQueue,
    id: NodeId,
    node: &Node,
    change: impl Fn(&mut SwitchInfo),
) {
    let Some(mut before) = node.switch else {
        return;
    };
    before.set_port_state_change(0);
    let mut info = before;
    change(&mut info);
    if info != before {
        smp_queue.push(Request::set(Purpose::Switch(id), node.route, 0, &info));
    }
}

fn has_multicast_top(node: &Node) -> bool {
    (node.ports[0].info).is_some_and(|it| it.has(capability::MULTICAST_TOP))
}

impl Tables {
    /// Forgets the switches that are gone, and those that have lost their LID in a reset.
    pub fn prune(&mut self, subnet: &Subnet) {
        self.0.retain(|&guid, _| {
            subnet
                .find(guid)
                .is_some_and(|it| subnet[it].ports[0].is_configured)
        });
    }

    /// Asks for the routes that switches in service have, so that they can stay.
    pub fn read_unicast(&mut self, smp_queue: &mut SmpQueue, subnet: &Subnet) {
        for (id, node) in subnet.switches().filter(|it| it.1.ports[0].is_in_service) {
            let top = node
                .switch
                .map_or(0, |it| it.linear_top.get().min(LAST_UNICAST));
            let written = self.0.entry(node.guid()).or_default();
            written.unicast = vec![NO_PATH; usize::from(top) + 1];
            // Their master may yet change them, so each is written all the same.
            written.doubtful = (0..=u32::from(top) / BLOCK as u32).collect();
            for modifier in 0..written.doubtful.len() as u32 {
                let purpose = Purpose::Table(id);
                smp_queue.push(Request::get_by_id(
                    purpose,
                    node.route,
                    LINEAR_TABLE,
                    modifier,
                ));
            }
        }
    }

    pub fn take_block(&mut self, switch: Guid, modifier: u32, data: &Data) {
        let table = &mut self.0.entry(switch).or_default().unicast;
        if let Some(block) = table.chunks_mut(BLOCK).nth(modifier as usize) {
            block.copy_from_slice(&data[..block.len()]);
        }
    }

    pub fn unicast(&self, switch: Guid) -> &[u8] {
        self.0.get(&switch).map_or(&[], |it| &it.unicast)
    }

    pub fn exit(&self, switch: Guid, lid: Lid) -> Option<u8> {
        self.unicast(switch)
            .get(usize::from(lid))
            .copied()
            .filter(|&it| it != NO_PATH)
    }

    /// Returns what is wrong if the switch has no room for it.
    pub fn write_unicast(
        &mut self,
        smp_queue: &mut SmpQueue,
        id: NodeId,
        node: &Node,
        mut table: Vec<u8>,
        packet_life: u8,
    ) -> Option<String> {
        let info = node.switch?;
        let (written, capacity) = (
            self.0.entry(node.guid()).or_default(),
            usize::from(info.linear_capacity.get()),
        );
        let problem =
            (table.len() > capacity).then(|| format!("{node} has room for only {capacity} LIDs"));
        // It never shrinks, and grows by whole blocks, since anything else would only cost SMPs.
        let length = table
            .len()
            .next_multiple_of(BLOCK)
            .max(written.unicast.len());
        table.resize(length.min(capacity), NO_PATH);

        // The top goes first, since a switch may refuse the blocks above it.
        update_info(smp_queue, id, node, |info| {
            info.linear_top.set(table.len().saturating_sub(1) as Lid);
            info.set_packet_life(packet_life);
        });
        for (modifier, index) in (0..).zip(0..table.len().div_ceil(BLOCK)) {
            let block = block_of(&table, index);
            if written.doubtful.remove(&modifier) || block != block_of(&written.unicast, index) {
                write(smp_queue, id, node, LINEAR_TABLE, modifier, block?);
            }
        }
        written.unicast = table;
        problem
    }

    pub fn unicast_blocks(&self, switch: Guid) -> impl Iterator<Item = Data> + '_ {
        (0..).map_while(move |index| block_of(self.unicast(switch), index))
    }

    /// Each with its number and its position.
    pub fn multicast_blocks(&self, switch: Guid) -> impl Iterator<Item = (u16, u8, Data)> + '_ {
        let blocks = self.0.get(&switch).into_iter().flat_map(|it| &it.multicast);
        blocks.map(|(&(block, position), &data)| (block as u16, position, data))
    }

    /// Gives the switch a multicast table of `extent` blocks. Those that it had are compared only
    /// if they are among `changed`.
    fn write_multicast(
        &mut self,
        smp_queue: &mut SmpQueue,
        (id, node): (NodeId, &Node),
        masks: &Masks,
        extent: usize,
        changed: impl Iterator<Item = usize>,
    ) {
        let written = self.0.entry(node.guid()).or_default();
        let capacity = node.switch.map_or(0, |it| it.multicast_capacity.get());
        let extent = extent.min(usize::from(capacity).div_ceil(GROUPS_PER_BLOCK));
        if has_multicast_top(node) {
            let groups = (extent * GROUPS_PER_BLOCK).min(capacity.into());
            let top = (usize::from(FIRST_LID) - 1 + groups).min(usize::from(Lid::MAX) - 1);
            update_info(smp_queue, id, node, |it| it.multicast_top.set(top as Lid));
        }
        written.multicast.split_off(&(extent, 0));
        let before = mem::replace(&mut written.multicast_extent, extent);
        for block in changed.chain(before..extent).filter(|&it| it < extent) {
            for position in 0..=node.info.ports / PORTS_PER_MASK {
                let data = masks.block(id, block, position);
                if written.multicast.insert((block, position), data) != Some(data) {
                    let modifier = (u32::from(position) << POSITION_SHIFT) | block as u32;
                    write(smp_queue, id, node, MULTICAST_TABLE, modifier, data);
                }
            }
        }
    }

    /// `groups` is how many multicast LIDs have ever been in use.
    pub fn write_all_multicast(
        &mut self,
        smp_queue: &mut SmpQueue,
        subnet: &Subnet,
        masks: &Masks,
        groups: u16,
    ) {
        for (id, node) in subnet.switches() {
            // Without a top to hide them, the last master's entries have to be cleared.
            let extent = match has_multicast_top(node) {
                true => masks.extent(id),
                false => usize::from(groups).div_ceil(GROUPS_PER_BLOCK),
            };
            self.write_multicast(smp_queue, (id, node), masks, extent, 0..extent);
        }
    }

    /// Between sweeps a table only grows, so a group that comes and goes does not move its top.
    pub fn write_changed_multicast(
        &mut self,
        smp_queue: &mut SmpQueue,
        subnet: &Subnet,
        masks: &Masks,
        changed: BTreeMap<NodeId, BTreeSet<usize>>,
    ) {
        for (id, blocks) in changed {
            let node = &subnet[id];
            let before = self.0.get(&node.guid()).map_or(0, |it| it.multicast_extent);
            let extent = before.max(masks.extent(id));
            self.write_multicast(smp_queue, (id, node), masks, extent, blocks.into_iter());
        }
    }

    /// Has the next sweep write the block again.
    pub fn doubt(&mut self, switch: Guid, request: &Request) {
        let written = self.0.entry(switch).or_default();
        match request.attribute {
            LINEAR_TABLE => drop(written.doubtful.insert(request.modifier)),
            _ => {
                let (block, position) =
                    (request.modifier as u16, request.modifier >> POSITION_SHIFT);
                written.multicast.remove(&(block.into(), position as u8));
            }
        }
    }
}
