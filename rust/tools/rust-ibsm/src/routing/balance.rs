// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Choosing among equally short routes.
//!
//! Each link counts the pairs of hosts that it carries. For each LID in turn, every switch takes
//! the route whose links carry the fewest so far.

use super::{
    graph::{Graph, UNREACHED},
    up_down::Ranking,
};
use crate::{attributes::NO_PATH, subnet::Lid};
use std::ops::Range;

/// A table for each switch of the graph, by LID.
pub type Tables = Vec<Vec<u8>>;

/// The edges that lead one hop nearer to a switch.
struct Ways {
    /// The other switches that have any, nearest first.
    switches: Vec<(usize, Range<usize>)>,
    /// Each with the switch that it leads to.
    edges: Vec<(u32, u32)>,
}

impl Ways {
    fn to(target: usize, graph: &Graph, ranking: Option<&Ranking>) -> Self {
        let (distances, descends) = match ranking {
            Some(ranking) => ranking.distances(graph, target),
            None => (graph.distances(&[target], |_, _| true), Vec::new()),
        };
        let mut order: Vec<_> = (0..distances.len())
            .filter(|&it| !matches!(distances[it], 0 | UNREACHED))
            .collect();
        order.sort_by_key(|&it| distances[it]);
        let mut ways = Self {
            switches: Vec::new(),
            edges: Vec::new(),
        };
        for switch in order {
            let start = ways.edges.len();
            for edge in graph.switches[switch].edges.clone() {
                let to = graph.edges[edge].to as usize;
                if distances[to] == distances[switch] - 1
                    && ranking.is_none_or(|it| it.allows(&descends, switch, to))
                {
                    ways.edges.push((edge as u32, to as u32));
                }
            }
            ways.switches.push((switch, start..ways.edges.len()));
        }
        ways
    }
}

struct Balance<'a> {
    graph: &'a Graph,
    /// For each switch, its table before, or an empty one.
    earlier: &'a [&'a [u8]],
    tables: Tables,
    loads: Vec<u64>,
    costs: Vec<u64>,
    flows: Vec<u64>,
    chosen: Vec<(u32, u32)>,
}

impl Balance<'_> {
    fn kept(&self, switch: usize, lid: Lid, edges: &[(u32, u32)]) -> Option<(u32, u32)> {
        let port = *self.earlier[switch].get(usize::from(lid))?;
        edges
            .iter()
            .copied()
            .find(|it| self.graph.edges[it.0 as usize].port == port)
    }

    fn keeps_all(&self, lid: Lid, ways: &Ways) -> bool {
        ways.switches.iter().all(|(switch, edges)| {
            self.kept(*switch, lid, &ways.edges[edges.clone()])
                .is_some()
        })
    }

    fn route(&mut self, target: usize, lid: Lid, exit: u8, ways: &Ways) {
        self.tables[target][usize::from(lid)] = exit;
        self.costs[target] = 0;
        self.chosen.clear();
        for (switch, edges) in &ways.switches {
            let edges = &ways.edges[edges.clone()];
            let cost =
                |&(edge, to): &(u32, u32)| self.loads[edge as usize] + self.costs[to as usize];
            let cheapest = || edges.iter().copied().min_by_key(cost);
            let choice = self
                .kept(*switch, lid, edges)
                .or_else(cheapest)
                .unwrap_or_default();
            self.costs[*switch] = cost(&choice);
            self.flows[*switch] = self.graph.switches[*switch].hosts.into();
            self.tables[*switch][usize::from(lid)] = self.graph.edges[choice.0 as usize].port;
            self.chosen.push(choice);
        }
        // What goes to a switch itself is too little to count.
        if exit != 0 {
            for ((switch, _), &(edge, to)) in ways.switches.iter().zip(&self.chosen).rev() {
                self.loads[edge as usize] += self.flows[*switch];
                self.flows[to as usize] += self.flows[*switch];
            }
        }
    }
}

/// Keeps each entry of `earlier` that is still among the shortest and allowed.
pub fn tables(graph: &Graph, ranking: Option<&Ranking>, lids: usize, earlier: &[&[u8]]) -> Tables {
    let count = graph.switches.len();
    let mut balance = Balance {
        graph,
        earlier,
        tables: vec![vec![NO_PATH; lids]; count],
        loads: vec![0; graph.edges.len()],
        costs: vec![0; count],
        flows: vec![0; count],
        chosen: Vec::new(),
    };
    // The routes that stay come first, so that the others see their load.
    let has_earlier = earlier.iter().any(|it| !it.is_empty());
    for only_kept in [true, false].into_iter().filter(|&it| has_earlier || !it) {
        for (target, switch) in graph.switches.iter().enumerate() {
            let is_open =
                |balance: &Balance, lid: Lid| balance.tables[target][usize::from(lid)] == NO_PATH;
            if !switch.targets.iter().any(|it| is_open(&balance, it.0)) {
                continue;
            }
            let ways = Ways::to(target, graph, ranking);
            for &(lid, exit) in &switch.targets {
                if is_open(&balance, lid) && (!only_kept || balance.keeps_all(lid, &ways)) {
                    balance.route(target, lid, exit, &ways);
                }
            }
        }
    }
    balance.tables
}
