// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! How good the routes are, by following the tables from every host to every other.

use super::{
    bound, credit_loops,
    graph::{Graph, Tables, PAIR},
};
use crate::subnet::{NodeId, Subnet};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct End {
    pub switch: String,
    pub guid: String,
    pub port: u8,
}

/// One direction of a link between switches.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Link {
    pub from: End,
    pub to: End,
    pub megabits_per_second: u32,
    pub pairs: u64,
    /// Its pairs, times the rate of the fastest link over its own.
    pub load: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Grade {
    /// The one with the highest load, if any carries a pair.
    pub busiest_link: Option<Link>,
    /// No routing gives the busiest link less load.
    pub lower_bound: u64,
    /// By the number of links between switches that they cross.
    pub pairs_by_hops: BTreeMap<usize, u64>,
    pub pairs_on_detours: u64,
    pub unreachable_pairs: u64,
    pub credit_loop: bool,
}

fn busiest(subnet: &Subnet, graph: &Graph, pairs: &[u64]) -> Option<Link> {
    let load = |edge: usize| pairs[edge] * graph.edges[edge].weight;
    let used = (0..pairs.len()).filter(|&it| pairs[it] != 0);
    let busiest = used.min_by_key(|&it| Reverse(load(it)))?;
    let from = graph
        .switches
        .iter()
        .find(|it| it.edges.contains(&busiest))?;
    let edge = graph.edges[busiest];
    let end = |node: NodeId, port| End {
        switch: subnet[node].description.to_string(),
        guid: format!("{:#018x}", subnet[node].guid()),
        port,
    };
    Some(Link {
        from: end(from.node, edge.port),
        to: end(graph.switches[edge.to as usize].node, edge.far_port),
        megabits_per_second: edge.rate,
        pairs: pairs[busiest],
        load: load(busiest).div_ceil(PAIR),
    })
}

impl Grade {
    pub(super) fn new(subnet: &Subnet, graph: &Graph, tables: &Tables) -> Self {
        let mut on_edges = vec![0; graph.edges.len()];
        let mut by_hops = vec![0; graph.switches.len() + 1];
        let (mut pairs_on_detours, mut unreachable_pairs) = (0, 0);
        for target in graph.hosts() {
            for &leaf in &graph.leaves {
                let pairs =
                    u64::from(graph.switches[leaf].hosts) - u64::from(leaf == target.switch);
                let (mut last, mut hops) = (leaf, 0);
                for edge in graph.path(tables, leaf, target.lid) {
                    on_edges[edge] += pairs;
                    (last, hops) = (graph.edges[edge].to as usize, hops + 1);
                }
                if (last, tables[last][target.lid]) != (target.switch, target.exit) {
                    unreachable_pairs += pairs;
                    continue;
                }
                by_hops[hops] += pairs;
                if hops as u32 > graph.switches[last].hops[leaf] {
                    pairs_on_detours += pairs;
                }
            }
        }
        Self {
            busiest_link: busiest(subnet, graph, &on_edges),
            lower_bound: bound::lower(graph).div_ceil(PAIR),
            pairs_by_hops: (by_hops.into_iter().enumerate().filter(|it| it.1 != 0)).collect(),
            pairs_on_detours,
            unreachable_pairs,
            credit_loop: credit_loops::exist(graph, tables),
        }
    }
}
