// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnets of the tests.

use crate::{
    lids,
    pkey_table::PKeyTable,
    subnet::{NodeId, PortId, Subnet},
};
use mad_port::{
    attribute::{node_type, port_state, NodeInfo, PortInfo, SwitchInfo},
    Route,
};
use std::fmt::Write;
use zerocopy::FromZeros;

/// Makes subnets of 4x QDR links. Each node's GUID is one more than its index.
pub struct Builder(pub Subnet);

impl Builder {
    pub fn with_switches(count: usize) -> Self {
        Self::new(count, 40)
    }

    pub fn new(count: usize, ports: u8) -> Self {
        let mut builder = Self(Subnet::default());
        for _ in 0..count {
            let node = builder.node(node_type::SWITCH, ports);
            builder.0[node].switch = Some(SwitchInfo::new_zeroed());
            builder.open(PortId { node, number: 0 });
        }
        builder
    }

    fn node(&mut self, kind: u8, ports: u8) -> NodeId {
        let mut info = NodeInfo::new_zeroed();
        (info.node_type, info.ports) = (kind, ports);
        info.node_guid.set(self.0.nodes.len() as u64 + 1);
        self.0.add(info, Route::LOCAL)
    }

    fn open(&mut self, port: PortId) {
        let mut info = PortInfo::new_zeroed();
        info.set_state(port_state::ACTIVE);
        info.width_active = 2;
        info.set_speed_active(4);
        info.set_mtu_capacity(5);
        info.set_neighbor_mtu(5);
        self.0[port].info = Some(info);
        if self.0.end_port(port) == port {
            self.0[port].guid = self.0[port.node].guid();
            self.0[port].pkeys = Some(PKeyTable::factory());
            self.0.by_port_guid.insert(self.0[port].guid, port);
        }
    }

    pub fn link(&mut self, one: NodeId, other: NodeId) {
        let [near, far] = [one, other].map(|node| {
            let free = self.0[node]
                .ports
                .iter()
                .skip(1)
                .position(|it| it.info.is_none());
            PortId {
                node,
                number: free.unwrap() as u8 + 1,
            }
        });
        self.cable(near, far);
    }

    fn cable(&mut self, near: PortId, far: PortId) {
        self.open(near);
        self.open(far);
        (self.0[near].peer, self.0[far].peer) = (Some(far), Some(near));
    }

    pub fn host(&mut self, switch: NodeId) {
        let node = self.node(node_type::ADAPTER, 1);
        self.link(node, switch);
        self.0.local.get_or_insert(PortId { node, number: 1 });
    }

    /// As a topology file for the adapter model, with the hosts before the switches.
    pub fn to_net(&self) -> String {
        let mut nodes = Vec::from_iter((0..).zip(&self.0.nodes));
        nodes.sort_by_key(|it: &(NodeId, _)| self.0[it.0].info.is_switch());
        let mut text = String::new();
        for (id, node) in nodes {
            let kind = if node.info.is_switch() {
                "Switch"
            } else {
                "Hca"
            };
            writeln!(text, "{kind} {} \"N{id}\"", node.info.ports).unwrap();
            for (number, port) in node.ports.iter().enumerate() {
                if let Some(far) = port.peer {
                    writeln!(text, "[{number}] \"N{}\"[{}]", far.node, far.number).unwrap();
                }
            }
        }
        text
    }

    /// LIDs are as GUIDs.
    pub fn finish(mut self) -> Subnet {
        lids::assign(&mut self.0, &mut Default::default(), 0, false);
        self.0
    }
}

/// Pods of `size` leaves and as many switches above them, with `size` hosts on each leaf.
pub fn fat_tree(pods: u32, size: u32) -> Builder {
    let cores = if pods == 1 { 0 } else { size * size };
    let mut builder = Builder::with_switches((2 * pods * size + cores) as usize);
    for (pod, one, other) in
        (0..pods * size * size).map(|it| (it / size / size, it / size % size, it % size))
    {
        let (leaf, middle) = (2 * pod * size + one, (2 * pod + 1) * size + other);
        builder.host(leaf);
        builder.link(leaf, middle);
        if cores != 0 {
            builder.link(middle, 2 * pods * size + other * size + one);
        }
    }
    builder
}

/// Leaves with these many hosts come first. Each has `parallel` links to each of the spines.
pub fn two_levels(hosts: &[u32], spines: u32, parallel: u32) -> Builder {
    let leaves = hosts.len() as u32;
    let mut builder = Builder::new((leaves + spines) as usize, 64);
    for (leaf, &hosts) in (0..).zip(hosts) {
        (0..spines * parallel).for_each(|it| builder.link(leaf, leaves + it / parallel));
        (0..hosts).for_each(|_| builder.host(leaf));
    }
    builder
}

/// Three directors of `size` spines and twice as many line boards, under edge switches with `size`
/// hosts and as many links. Those go to the boards unevenly, as cables get plugged in over time.
pub fn directors(size: u32, rng: &mut fastrand::Rng) -> Builder {
    let (edges, chips) = (5 * size, 3 * size);
    let mut builder = Builder::with_switches((edges + 3 * chips) as usize);
    for director in 0..3 {
        let (spines, mut sockets) = (edges + director * chips, Vec::new());
        for board in spines + size..spines + chips {
            (0..size).for_each(|it| builder.link(board, spines + it));
            sockets.extend((0..size).map(|_| board));
        }
        for at in 0..sockets.len() {
            let other = rng.usize(at..sockets.len().min(at + 2 * size as usize));
            sockets.swap(at, other);
        }
        for (at, &board) in (0..edges * (size / 3)).zip(&sockets) {
            builder.link(at / (size / 3), board);
        }
    }
    (0..edges * size).for_each(|it| builder.host(it / size));
    builder
}

/// A connected graph of up to 13 switches, with parallel links and switches without hosts.
pub fn random_graph(rng: &mut fastrand::Rng) -> Builder {
    let count = rng.u32(2..14);
    let mut builder = Builder::with_switches(count as usize);
    (1..count).for_each(|it| builder.link(it, rng.u32(it.saturating_sub(2)..it)));
    (0..rng.u32(..count)).for_each(|_| builder.link(rng.u32(..count), rng.u32(..count)));
    (0..2 * count).for_each(|_| builder.host(rng.u32(..count)));
    builder
}

/// A ring of switches, by their ports 1 and 2, with the hosts dealt out among them.
pub fn ring(switches: u32, ports: u8, hosts: u32) -> Builder {
    let mut builder = Builder::new(switches as usize, ports);
    for node in 0..switches {
        let next = PortId {
            node: (node + 1) % switches,
            number: 2,
        };
        builder.cable(PortId { node, number: 1 }, next);
    }
    (0..hosts).for_each(|host| builder.host(host % switches));
    builder
}
