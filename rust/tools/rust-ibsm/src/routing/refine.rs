// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Relieving the busiest links, by changing one entry of a table at a time.
//!
//! Each round aims a little below the best result so far, and moves routes off the links that are
//! above that. A link that stays above costs more in the next round, until it passes its excess on
//! to a link that may have a way to shed it. What leads to no better result is undone.

use super::{
    balance::Routing,
    graph::{Graph, Target},
    up_down::Ranking,
};
use std::cmp::Reverse;

/// A round aims this part below the best result.
const STEP: u64 = 8;
/// What a round above the aim adds to the price of a link, which begins at 1.
const PRICE_RISE: f64 = 0.3;
/// Rounds in a row without a better result.
const PATIENCE: u32 = 400;
/// Such rounds may take this part of the budget.
const IDLE_SHARE: usize = 4;
/// The links that a route may have beyond the shortest.
const DETOUR: u32 = 2;
/// No detour is made for a load that is at most this part above the lower bound.
const DETOUR_MARGIN: u64 = 8;

/// The links that may yet be looked at. Counting those, and not time, keeps results repeatable.
pub struct Budget(pub usize);

impl Budget {
    /// In proportion to the size of the tables, as the rest of a sweep is. A small subnet gets
    /// more than that, since it costs only milliseconds.
    pub fn of(graph: &Graph) -> Self {
        let hosts = graph.hosts().count();
        let least = (hosts * graph.edges.len() * 256).min(2_000_000);
        Self((hosts * graph.switches.len() * 64).clamp(least, 30_000_000))
    }

    pub fn spend(&mut self, links: usize) {
        self.0 = self.0.saturating_sub(links);
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }
}

pub struct Refinement<'a> {
    pub graph: &'a Graph,
    pub ranking: Option<&'a Ranking>,
    /// No routing has a lower load.
    pub bound: u64,
    /// The entries that are as in these tables stay.
    pub fixed: &'a [&'a [u8]],
}

struct Search<'a> {
    of: &'a Refinement<'a>,
    routing: &'a mut Routing,
    budget: &'a mut Budget,
    detour: u32,
    aim: u64,
    /// Of each edge.
    prices: Vec<f64>,
    /// The switch, the LID and the earlier port of each change since the best result.
    changes: Vec<(usize, usize, u8)>,
}

/// Of a route. The least is the best.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Cost {
    excess: f64,
    hops: u32,
    load: u64,
}

impl Refinement<'_> {
    /// Stops once no link has more load than `goal`.
    pub fn run(&self, routing: &mut Routing, goal: u64, budget: &mut Budget) {
        let mut search = Search {
            of: self,
            routing,
            budget,
            detour: 0,
            aim: 0,
            prices: Vec::new(),
            changes: Vec::new(),
        };
        search.descend(goal);
        if self.ranking.is_some() {
            search.detour = DETOUR;
            search.descend(goal.max(self.bound + self.bound / DETOUR_MARGIN));
        }
    }
}

impl Search<'_> {
    fn descend(&mut self, goal: u64) {
        let graph = self.of.graph;
        let hosts = Vec::from_iter(graph.hosts());
        let (mut best, mut best_loads) = (self.routing.worst(), self.routing.loads.clone());
        self.prices = vec![1.0; graph.edges.len()];
        let (mut idle, mut start) = (0, 0);
        let mut reserve = self.budget.0 - self.budget.0 / IDLE_SHARE;
        while best > goal && idle < PATIENCE && self.budget.0 > reserve {
            self.aim = goal.max(best - best.div_ceil(STEP));
            for (switch, edge) in self.edges_above_aim() {
                // Starting elsewhere each time keeps the same routes from going back and forth.
                start = (start + hosts.len() * 5 / 13 + 1) % hosts.len();
                self.relieve(
                    switch,
                    edge,
                    hosts[start..].iter().chain(&hosts[..start]).copied(),
                );
            }
            idle += 1;
            if self.routing.worst() < best {
                (best, idle) = (self.routing.worst(), 0);
                best_loads.clone_from(&self.routing.loads);
                self.changes.clear();
                reserve = self.budget.0 - self.budget.0 / IDLE_SHARE;
            }
            for (_, edge) in self.edges_above_aim() {
                self.prices[edge] += PRICE_RISE;
            }
            self.budget.spend(graph.edges.len());
        }
        for (switch, lid, port) in self.changes.drain(..).rev() {
            self.routing.tables[switch][lid] = port;
        }
        self.routing.loads = best_loads;
    }

    /// Each with its switch, the busiest first.
    fn edges_above_aim(&self) -> Vec<(usize, usize)> {
        let (switches, loads) = (self.of.graph.switches.iter(), &self.routing.loads);
        let all =
            (switches.enumerate()).flat_map(|(at, it)| it.edges.clone().map(move |it| (at, it)));
        let mut above = Vec::from_iter(all.filter(|it| loads[it.1] > self.aim));
        above.sort_by_key(|it| Reverse(loads[it.1]));
        above
    }

    fn is_over(&self, busy: usize) -> bool {
        self.routing.loads[busy] <= self.aim || self.budget.is_spent()
    }

    fn relieve<'a>(&mut self, switch: usize, busy: usize, hosts: impl Iterator<Item = &'a Target>) {
        let port = self.of.graph.edges[busy].port;
        for (count, target) in hosts.enumerate() {
            if self.routing.tables[switch][target.lid] == port {
                self.divert_before(switch, target, busy);
                if self.is_over(busy) {
                    return;
                }
            }
            self.budget.spend(usize::from(count % 4 == 0));
        }
    }

    /// Tries the switches whose routes lead through `switch`, and then that one. Returns the pairs
    /// that still go from it to the busy edge.
    fn divert_before(&mut self, switch: usize, target: &Target, busy: usize) -> u64 {
        let graph = self.of.graph;
        let (mut pairs, mut must_descend) = (u64::from(graph.switches[switch].hosts), false);
        self.budget.spend(graph.edges_of(switch).len());
        for edge in graph.edges_of(switch) {
            let before = edge.to as usize;
            let leads_here = |it: &Self| it.routing.tables[before][target.lid] == edge.far_port;
            if leads_here(self) {
                pairs += self.divert_before(before, target, busy);
                if self.is_over(busy) {
                    return 0;
                }
                must_descend |=
                    leads_here(self) && self.of.ranking.is_some_and(|it| it.is_up(switch, before));
            }
        }
        let earlier = self.of.fixed.get(switch).and_then(|it| it.get(target.lid));
        let is_fixed = earlier == Some(&self.routing.tables[switch][target.lid]);
        match pairs != 0 && !is_fixed && self.divert(switch, target, pairs, must_descend, busy) {
            true => 0,
            false => pairs,
        }
    }

    fn divert(
        &mut self,
        switch: usize,
        target: &Target,
        pairs: u64,
        must_descend: bool,
        busy: usize,
    ) -> bool {
        let (graph, lid) = (self.of.graph, target.lid);
        let port = self.routing.tables[switch][lid];
        let Some(present) = graph.edge_at(switch, port) else {
            return false;
        };
        let Routing { tables, loads } = &mut *self.routing;
        (graph.path(tables, switch, lid))
            .for_each(|it| loads[it] -= pairs * graph.edges[it].weight);

        let before = self
            .cost(present, target, pairs, |_, _| true)
            .unwrap_or_default();
        let shortest = graph.switches[target.switch].hops[switch];
        let most_hops = before.hops.max(shortest + self.detour);
        let (mut best, mut choice) = (before, present);
        for edge in graph.switches[switch].edges.clone() {
            let to = graph.edges[edge].to as usize;
            if graph.switches[target.switch].hops[to] >= most_hops
                || !self.allows(switch, to, lid, must_descend)
            {
                continue;
            }
            let is_promising =
                |edge, it: &Cost| edge != busy && it.hops <= most_hops && it.excess <= best.excess;
            let cost = self.cost(edge, target, pairs, is_promising);
            if let Some(cost) = cost.filter(|it| it.excess < before.excess && *it < best) {
                (best, choice) = (cost, edge);
            }
        }

        let Routing { tables, loads } = &mut *self.routing;
        tables[switch][lid] = graph.edges[choice].port;
        (graph.path(tables, switch, lid))
            .for_each(|it| loads[it] += pairs * graph.edges[it].weight);
        self.changes
            .extend((choice != present).then_some((switch, lid, port)));
        self.budget.spend(graph.edges_of(switch).len());
        choice != present
    }

    fn allows(&self, from: usize, to: usize, lid: usize, must_descend: bool) -> bool {
        let graph = self.of.graph;
        self.of
            .ranking
            .is_none_or(|ranking| match ranking.is_up(from, to) {
                true => !must_descend,
                false => (graph.edge_at(to, self.routing.tables[to][lid]))
                    .is_none_or(|it| !ranking.is_up(to, graph.edges[it].to as usize)),
            })
    }

    /// Of adding `pairs` to the route that begins with `first`, unless it is given up on the way.
    fn cost(
        &mut self,
        first: usize,
        target: &Target,
        pairs: u64,
        is_promising: impl Fn(usize, &Cost) -> bool,
    ) -> Option<Cost> {
        let graph = self.of.graph;
        // The square spreads what cannot be shed, and the rest makes even a small excess count.
        let excess = |load: u64| {
            let excess = load.saturating_sub(self.aim) as f64;
            excess * (excess + self.aim as f64 / 10.0)
        };
        let rest = graph.path(
            &self.routing.tables,
            graph.edges[first].to as usize,
            target.lid,
        );
        let mut cost = Cost::default();
        for edge in [first].into_iter().chain(rest) {
            let load = self.routing.loads[edge];
            let raised = load + pairs * graph.edges[edge].weight;
            if raised > self.aim {
                cost.excess += self.prices[edge] * (excess(raised) - excess(load));
            }
            (cost.hops, cost.load) = (cost.hops + 1, cost.load + raised);
            self.budget.spend(1);
            if !is_promising(edge, &cost) {
                return None;
            }
        }
        Some(cost)
    }
}
