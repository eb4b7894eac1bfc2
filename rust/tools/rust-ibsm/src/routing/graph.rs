// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The switches and the links between them.

use crate::{
    attributes::NO_PATH,
    subnet::{Guid, NodeId, PortId, Subnet},
};
use std::ops::Range;

pub const UNREACHED: u32 = u32::MAX;
/// The load of one pair of hosts on the fastest link. On a slower link it is as much higher.
pub const PAIR: u64 = 1 << 10;
const NO_EDGE: u8 = u8::MAX;

/// A table for each switch of the graph, by LID.
pub type Tables = Vec<Vec<u8>>;

/// One direction of a link.
#[derive(Clone, Copy)]
pub struct Edge {
    pub port: u8,
    pub far_port: u8,
    /// An index into [`Graph::switches`].
    pub to: u32,
    /// In Mb/s, or 0 if it is not known.
    pub rate: u32,
    /// The load that one pair of hosts puts on it.
    pub weight: u64,
}

/// A LID, and where it leaves the last switch.
#[derive(Clone, Copy)]
pub struct Target {
    pub lid: usize,
    pub switch: usize,
    /// 0 for the switch's own.
    pub exit: u8,
    /// How many of its port's LIDs come before it.
    pub offset: u8,
}

impl Target {
    /// Only a host's first LID counts as load. Few programs use the others, and little goes to a
    /// switch.
    pub fn is_host(&self) -> bool {
        self.exit != 0 && self.offset == 0
    }
}

pub struct Switch {
    pub node: NodeId,
    pub guid: Guid,
    pub edges: Range<usize>,
    /// For each port, its place among `edges`.
    places: [u8; 256],
    pub hosts: u32,
    /// In the order of their ports, so that routes do not depend on who has which LID.
    pub targets: Vec<Target>,
    /// The fewest links to it from each switch, if it has hosts.
    pub hops: Vec<u32>,
    /// The mean of its hops to all hosts. One that it cannot reach counts as far.
    pub mean_hops: f64,
}

#[derive(Default)]
pub struct Graph {
    /// In the order of their GUIDs, so that routes do not depend on the order of discovery.
    pub switches: Vec<Switch>,
    pub edges: Vec<Edge>,
    /// The switches that have hosts.
    pub leaves: Vec<usize>,
    /// The length of a table.
    pub lids: usize,
}

/// Whether the far end agrees about the link, and a table can name both its ports.
fn is_usable(subnet: &Subnet, near: PortId, far: PortId) -> bool {
    let has_number = |it: PortId| (1..NO_PATH).contains(&it.number);
    subnet[far].peer == Some(near) && has_number(near) && has_number(far)
}

fn leader(leaders: &mut [usize], mut member: usize) -> usize {
    while leaders[member] != member {
        leaders[member] = leaders[leaders[member]];
        member = leaders[member];
    }
    member
}

impl Graph {
    /// A link at an unhealthy port is left out, unless the subnet would fall apart.
    pub fn new(subnet: &Subnet, is_unhealthy: impl Fn(PortId) -> bool) -> Self {
        Self::with_rates(subnet, is_unhealthy, |it| subnet.rate(it).unwrap_or(0))
    }

    pub fn with_rates(
        subnet: &Subnet,
        is_unhealthy: impl Fn(PortId) -> bool,
        rate_at: impl Fn(PortId) -> u32,
    ) -> Self {
        let mut nodes: Vec<_> = subnet.switches().map(|(id, it)| (it.guid(), id)).collect();
        nodes.sort_unstable();
        let mut index = vec![None; subnet.nodes.len()];
        for (at, &(_, node)) in nodes.iter().enumerate() {
            index[node as usize] = Some(at);
        }
        let switch_of = |port: PortId| index[port.node as usize];

        let ends = |(near, port, _): (PortId, &crate::subnet::Port, _)| {
            let far = port.peer.filter(|&it| is_usable(subnet, near, it))?;
            let pair = (switch_of(near)?, switch_of(far)?);
            (pair.0 < pair.1).then(|| {
                (
                    is_unhealthy(near) || is_unhealthy(far),
                    pair,
                    near.number,
                    far.number,
                    rate_at(near).min(rate_at(far)),
                )
            })
        };
        let mut links: Vec<_> = subnet.ports().filter_map(ends).collect();
        links.sort_unstable();
        let mut leaders = Vec::from_iter(0..nodes.len());
        let mut edges = vec![Vec::new(); nodes.len()];
        for (is_unhealthy, (near, far), port, far_port, rate) in links {
            let parts = (leader(&mut leaders, near), leader(&mut leaders, far));
            leaders[parts.0] = parts.1;
            if !is_unhealthy || parts.0 != parts.1 {
                let edge = |port, far_port, to: usize| Edge {
                    port,
                    far_port,
                    to: to as u32,
                    rate,
                    weight: PAIR,
                };
                edges[near].push(edge(port, far_port, far));
                edges[far].push(edge(far_port, port, near));
            }
        }

        let mut graph = Self {
            lids: subnet.by_lid.len(),
            ..Self::default()
        };
        for ((guid, node), own) in nodes.into_iter().zip(edges) {
            let mut places = [NO_EDGE; 256];
            for (place, edge) in (0..NO_EDGE).zip(&own) {
                places[usize::from(edge.port)] = place;
            }
            graph.switches.push(Switch {
                node,
                guid,
                edges: graph.edges.len()..graph.edges.len() + own.len(),
                places,
                hosts: 0,
                targets: Vec::new(),
                hops: Vec::new(),
                mean_hops: 0.0,
            });
            graph.edges.extend(own);
        }
        graph.weigh();
        graph.add_targets(subnet, switch_of);
        graph.find_mean_hops();
        graph
    }

    /// A link of an unknown rate counts as the slowest.
    fn weigh(&mut self) {
        let known = || self.edges.iter().map(|it| it.rate).filter(|&it| it != 0);
        if let Some((slowest, fastest)) = known().min().zip(known().max()) {
            for edge in &mut self.edges {
                edge.weight = PAIR * u64::from(fastest) / u64::from(edge.rate.max(slowest));
            }
        }
    }

    fn add_targets(&mut self, subnet: &Subnet, switch_of: impl Fn(PortId) -> Option<usize>) {
        let target = |(lid, owner): (usize, &Option<PortId>)| {
            let owner = (*owner)?;
            let exit = subnet.attachment(owner);
            let exit = exit.filter(|&it| it == owner || is_usable(subnet, owner, it))?;
            Some(Target {
                lid,
                switch: switch_of(exit)?,
                exit: exit.number,
                offset: lid.saturating_sub(subnet[owner].lid.into()) as u8,
            })
        };
        for target in subnet.by_lid.iter().enumerate().filter_map(target) {
            let switch = &mut self.switches[target.switch];
            switch.targets.push(target);
            switch.hosts += u32::from(target.is_host());
        }
        for at in 0..self.switches.len() {
            self.switches[at].targets.sort_by_key(|it| it.exit);
            if self.switches[at].hosts != 0 {
                self.switches[at].hops = self.distances(&[at], |_, _| true);
                self.leaves.push(at);
            }
        }
    }

    pub fn find(&self, guid: Guid) -> Option<usize> {
        self.switches.binary_search_by_key(&guid, |it| it.guid).ok()
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Target> {
        let targets = self.switches.iter().flat_map(|it| &it.targets);
        targets.filter(|it| it.is_host())
    }

    /// `None` unless the port leads to another switch.
    pub fn edge_at(&self, switch: usize, port: u8) -> Option<usize> {
        let switch = &self.switches[switch];
        let place = switch.places[usize::from(port)];
        (place != NO_EDGE).then(|| switch.edges.start + usize::from(place))
    }

    /// The edges that a packet takes. One that goes in a circle is given up.
    pub fn path<'a>(
        &'a self,
        tables: &'a Tables,
        mut switch: usize,
        lid: usize,
    ) -> impl Iterator<Item = usize> + 'a {
        (0..self.switches.len()).map_while(move |_| {
            let edge = self.edge_at(switch, tables[switch][lid])?;
            switch = self.edges[edge].to as usize;
            Some(edge)
        })
    }

    pub fn neighbors(&self, switch: usize) -> impl Iterator<Item = usize> + '_ {
        self.edges_of(switch).iter().map(|it| it.to as usize)
    }

    pub fn edges_of(&self, switch: usize) -> &[Edge] {
        &self.edges[self.switches[switch].edges.clone()]
    }

    /// The hops from the nearest of `starts`, along the edges that are allowed.
    pub fn distances(
        &self,
        starts: &[usize],
        is_allowed: impl Fn(usize, usize) -> bool,
    ) -> Vec<u32> {
        let mut distances = vec![UNREACHED; self.switches.len()];
        starts.iter().for_each(|&it| distances[it] = 0);
        let (mut found, mut next) = (starts.to_vec(), 0);
        while let Some(&near) = found.get(next) {
            for far in self.neighbors(near) {
                if distances[far] == UNREACHED && is_allowed(near, far) {
                    distances[far] = distances[near] + 1;
                    found.push(far);
                }
            }
            next += 1;
        }
        distances
    }

    fn find_mean_hops(&mut self) {
        let (mut sums, mut hosts) = (vec![0; self.switches.len()], 0);
        for leaf in self.leaves.iter().map(|&it| &self.switches[it]) {
            hosts += u64::from(leaf.hosts);
            for (sum, &hops) in sums.iter_mut().zip(&leaf.hops) {
                *sum += u64::from(leaf.hosts) * u64::from(hops).min(leaf.hops.len() as u64);
            }
        }
        for (switch, sum) in self.switches.iter_mut().zip(sums) {
            switch.mean_hops = sum as f64 / hosts.max(1) as f64;
        }
    }

    /// The switches within half a hop of the nearest to the hosts, nearest first. Those of a fat
    /// tree are its top level.
    pub fn center(&self) -> Vec<usize> {
        let means = Vec::from_iter(self.switches.iter().map(|it| it.mean_hops));
        let least = means.iter().copied().fold(f64::INFINITY, f64::min);
        let mut center = Vec::from_iter((0..means.len()).filter(|&it| means[it] <= least + 0.5));
        center.sort_by(|&one, &other| means[one].total_cmp(&means[other]));
        center
    }
}
