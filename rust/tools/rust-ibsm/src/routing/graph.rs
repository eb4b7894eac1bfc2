// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The switches and the links between them.

use crate::subnet::{Guid, Lid, NodeId, PortId, Subnet};
use std::ops::Range;

pub const UNREACHED: u32 = u32::MAX;

/// One direction of a link.
#[derive(Clone, Copy)]
pub struct Edge {
    pub port: u8,
    pub far_port: u8,
    /// An index into [`Graph::switches`].
    pub to: u32,
}

pub struct Switch {
    pub node: NodeId,
    pub guid: Guid,
    pub edges: Range<usize>,
    pub hosts: u32,
    /// The LIDs that end here, each with the port that it leaves by: 0 for the switch's own.
    pub targets: Vec<(Lid, u8)>,
}

#[derive(Default)]
pub struct Graph {
    /// In the order of their GUIDs, so that routes do not depend on the order of discovery.
    pub switches: Vec<Switch>,
    pub edges: Vec<Edge>,
    /// The switch that the manager is attached to.
    pub home: Option<usize>,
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
        let mut nodes: Vec<_> = subnet.switches().map(|(id, it)| (it.guid(), id)).collect();
        nodes.sort_unstable();
        let mut index = vec![None; subnet.nodes.len()];
        for (at, &(_, node)) in nodes.iter().enumerate() {
            index[node as usize] = Some(at);
        }
        let switch_of = |port: PortId| index[port.node as usize];

        let ends = |(near, port, _): (PortId, &crate::subnet::Port, _)| {
            let far = port.peer?;
            let pair = (switch_of(near)?, switch_of(far)?);
            (pair.0 < pair.1).then(|| {
                (
                    is_unhealthy(near) || is_unhealthy(far),
                    pair,
                    near.number,
                    far.number,
                )
            })
        };
        let mut links: Vec<_> = subnet.ports().filter_map(ends).collect();
        links.sort_unstable();
        let mut leaders = Vec::from_iter(0..nodes.len());
        let mut edges = vec![Vec::new(); nodes.len()];
        for (is_unhealthy, (near, far), port, far_port) in links {
            let parts = (leader(&mut leaders, near), leader(&mut leaders, far));
            leaders[parts.0] = parts.1;
            if !is_unhealthy || parts.0 != parts.1 {
                edges[near].push(Edge {
                    port,
                    far_port,
                    to: far as u32,
                });
                edges[far].push(Edge {
                    port: far_port,
                    far_port: port,
                    to: near as u32,
                });
            }
        }

        let attachment = |port| subnet.attachment(port);
        let mut graph = Self {
            home: subnet.local.and_then(attachment).and_then(switch_of),
            ..Self::default()
        };
        for ((guid, node), own) in nodes.into_iter().zip(edges) {
            let edges = graph.edges.len()..graph.edges.len() + own.len();
            graph.edges.extend(own);
            graph.switches.push(Switch {
                node,
                guid,
                edges,
                hosts: 0,
                targets: Vec::new(),
            });
        }
        for (lid, owner) in (0..).zip(&subnet.by_lid) {
            let Some((owner, exit)) = owner.and_then(|it| Some((it, attachment(it)?))) else {
                continue;
            };
            let Some(switch) = switch_of(exit).map(|it| &mut graph.switches[it]) else {
                continue;
            };
            switch.targets.push((lid, exit.number));
            switch.hosts += u32::from(exit.number != 0 && subnet[owner].lid == lid);
        }
        graph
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
            for far in self.edges_of(near).iter().map(|it| it.to as usize) {
                if distances[far] == UNREACHED && is_allowed(near, far) {
                    distances[far] = distances[near] + 1;
                    found.push(far);
                }
            }
            next += 1;
        }
        distances
    }
}
