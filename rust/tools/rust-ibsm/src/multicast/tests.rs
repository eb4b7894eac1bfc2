// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use super::*;
use crate::{
    group_spec::GroupSpec,
    routing::Router,
    settings::Engine,
    smp_queue::SmpQueue,
    subnet::{Lid, PortId, Subnet},
    tables::Tables,
    topologies::fat_tree,
};
use mad_port::{
    attribute::{capability, SwitchInfo},
    smp::Smp,
    Batch,
};
use std::{collections::BTreeSet, mem, time::Instant};
use zerocopy::FromBytes;

struct Rig {
    subnet: Subnet,
    hosts: Vec<PortId>,
    groups: Groups,
    masks: Masks,
    tables: Tables,
}

impl Rig {
    fn new() -> Self {
        let mut subnet = fat_tree(3, 3).finish();
        for node in subnet.nodes.iter_mut().filter(|it| it.switch.is_some()) {
            node.switch.as_mut().unwrap().multicast_capacity.set(8192);
            node.ports[0].info.as_mut().unwrap().capabilities |= capability::MULTICAST_TOP;
        }
        let routes = Router::new(Engine::UpDown, Vec::new()).route(&subnet, |_| false, |_| &[]);
        Self {
            hosts: subnet
                .end_ports()
                .map(|it| it.0)
                .filter(|it| it.number != 0)
                .collect(),
            subnet,
            groups: Groups::default(),
            masks: Masks::new(routes.trees),
            tables: Tables::default(),
        }
    }

    /// Returns the group's LID, and the SMPs that it takes.
    fn set(&mut self, group: u16, host: usize, state: u8) -> (Lid, Vec<Smp>) {
        let spec = GroupSpec::broadcast(group);
        let found = self
            .groups
            .by_gid
            .get(&spec.mgid.octets())
            .map(|it| it.record);
        let record = found
            .or_else(|| self.groups.create(spec.into(), Origin::Joined))
            .unwrap();
        let port = self.subnet[self.hosts[host]].guid;
        let is_proxy = false;
        self.groups.set_member(
            &record.group,
            port,
            Member {
                port,
                state,
                is_proxy,
            },
        );

        let settings = crate::settings::Settings::of("");
        let (mut queue, mut smps) = (SmpQueue::new(0, &settings), Vec::new());
        let changed = mem::take(&mut self.groups.changed);
        let blocks = self.masks.update(changed, &self.groups, &self.subnet);
        self.tables
            .write_changed_multicast(&mut queue, &self.subnet, &self.masks, blocks);
        while !queue.is_idle() {
            let mut out = Batch::default();
            queue.send(Instant::now(), &mut out, |_| true);
            for smp in out.iter().map(|it| Smp::read_from_bytes(it.1).unwrap()) {
                queue.answered(&smp.response(0, smp.data));
                smps.push(smp);
            }
            while let Some((request, _)) = queue.next_finished() {
                if let crate::smp_queue::Purpose::Switch(node) = request.purpose {
                    self.subnet[node].switch =
                        Some(mad_port::attribute::Attribute::from_data(&request.data));
                }
            }
        }
        (record.lid.get(), smps)
    }

    /// Follows the blocks that the switches were given. Returns the hosts that get the packet.
    fn flood(&self, lid: Lid, entry: PortId) -> Vec<PortId> {
        let (node, group) = (&self.subnet[entry.node], usize::from(lid - FIRST_LID));
        if node.switch.is_none() {
            return vec![entry];
        }
        let blocks = self.tables.multicast_blocks(node.guid());
        let own = blocks.filter(|it| usize::from(it.0) == group / 32);
        let exits = own.flat_map(|(_, position, data)| {
            let mask = u16::from_be_bytes([data[group % 32 * 2], data[group % 32 * 2 + 1]]);
            (0..16)
                .filter(move |bit| (mask >> bit) & 1 != 0)
                .map(move |bit| position * 16 + bit)
        });
        let onward = exits.filter(|&it| it != entry.number).flat_map(|number| {
            let far = self.subnet[PortId { number, ..entry }].peer.unwrap();
            self.flood(lid, far)
        });
        onward.collect()
    }
}

#[test]
fn after_any_joins_and_leaves_each_receiver_gets_a_packet_once() {
    let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let state = rng
            .choice([0, 0, join::FULL, join::LISTENER, join::FULL_SENDER])
            .unwrap();
        let (lid, _) = rig.set(rng.u16(1..70), rng.usize(..rig.hosts.len()), state);
        let members = Vec::from_iter(rig.groups.at(lid).iter().flat_map(|it| it.members.values()));
        for sender in &members {
            let receivers = members
                .iter()
                .filter(|it| it.port != sender.port && it.state != join::FULL_SENDER);
            let entry = rig.subnet[rig.subnet.by_port_guid[&sender.port]]
                .peer
                .unwrap();
            let mut reached = Vec::from_iter(
                rig.flood(lid, entry)
                    .into_iter()
                    .map(|it| rig.subnet[it].guid),
            );
            reached.sort();
            assert_eq!(reached, Vec::from_iter(receivers.map(|it| it.port)));
        }
    }
    let lids = BTreeSet::from_iter(rig.groups.by_gid.values().map(|it| it.record.lid.get()));
    assert!(lids.len() == rig.groups.by_gid.len() && rig.groups.extent < 70);
}

#[test]
fn a_join_costs_the_same_among_many_groups_and_reaches_only_the_switches_between_members() {
    let mut rig = Rig::new();
    (1..=4000).for_each(|it| drop(rig.set(it, 0, join::FULL)));
    // The first two hosts are on one switch.
    assert_eq!(
        [1, 4000].map(|it| rig.set(it, 1, join::FULL).1.len()),
        [1, 1]
    );
    assert_eq!(rig.set(4000, 1, join::FULL).1.len(), 0);

    let (lid, smps) = rig.set(4001, 0, join::FULL);
    assert_eq!(
        (lid, smps[0].value::<SwitchInfo>().multicast_top.get()),
        (0xcfa0, 0xcfbf)
    );
    assert_eq!(smps.len(), 1 + 3, "the top, and a block at each position");
}

#[test]
fn a_group_gets_the_lid_that_it_had_or_the_lowest_that_is_free() {
    let (mut groups, mut subnet) = (Groups::default(), fat_tree(1, 1).finish());
    subnet[0].switch.as_mut().unwrap().multicast_capacity.set(4);
    groups.declare(&[], &subnet);
    let mut create = |pkey, mlid, origin| {
        let spec = GroupSpec {
            mlid,
            ..GroupSpec::broadcast(pkey)
        };
        groups
            .create(spec.into(), origin)
            .map(|it| it.lid.get() - FIRST_LID)
    };
    assert_eq!(create(1, 0xc002, Origin::Inherited), Some(2));
    assert_eq!(create(2, 0xc002, Origin::Declared), Some(0));
    assert_eq!(create(3, 0xc004, Origin::Declared), Some(1));
    let rest = [4, 5, 6].map(|it| create(it, 0, Origin::Declared));
    assert_eq!(rest, [Some(3), Some(2), None]);
}
