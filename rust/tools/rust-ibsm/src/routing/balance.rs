// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Filling the tables, LID by LID.
//!
//! Each link counts the load of the pairs of hosts that it carries. Each host in turn gets a main
//! path from the center of the subnet. Every switch then takes the shortest route that joins it
//! soonest, and of those the one with the least load so far. On a whole fat tree that is the best
//! routing, in whatever order the switches come.

use super::{
    graph::{Graph, Tables, Target},
    up_down::Ranking,
    ways::{Way, Ways},
};
use crate::attributes::NO_PATH;

/// How many of a port's earlier LIDs the next one tries to keep apart from.
const SIBLINGS: u8 = 3;
/// What an edge of the main path takes off the cost of a route. It outweighs any load.
const MAIN_PATH_BONUS: i64 = 1 << 48;

pub struct Routing {
    pub tables: Tables,
    /// Of each edge.
    pub loads: Vec<u64>,
}

impl Routing {
    pub fn worst(&self) -> u64 {
        self.loads.iter().copied().max().unwrap_or(0)
    }
}

/// What a switch does with the LID at hand.
#[derive(Clone, Copy, Default)]
struct Step {
    /// `None` at the end of the route, and where there is none yet.
    edge: Option<u32>,
    is_routed: bool,
    descends: bool,
    /// Its edge on the main path, if it is on that.
    main_edge: Option<u32>,
    /// The load along its route.
    cost: i64,
}

struct Balance<'a> {
    graph: &'a Graph,
    ranking: Option<&'a Ranking>,
    /// For each switch, its table before, or an empty one.
    earlier: &'a [&'a [u8]],
    hosts: u64,
    steps: Vec<Step>,
}

impl<'a> Balance<'a> {
    fn new(graph: &'a Graph, ranking: Option<&'a Ranking>, earlier: &'a [&'a [u8]]) -> Self {
        Self {
            graph,
            ranking,
            earlier,
            hosts: graph.hosts().count() as u64,
            steps: vec![Step::default(); graph.switches.len()],
        }
    }

    /// From the target towards the center, by the links with the least load.
    fn choose_main_path(&mut self, target: &Target, ways: &Ways, loads: &[u64]) {
        let (graph, mut at) = (self.graph, target.switch);
        loop {
            let inner = graph
                .neighbors(at)
                .filter(|&it| graph.switches[it].mean_hops < graph.switches[at].mean_hops);
            let entering = inner
                .flat_map(|from| ways.from(from).iter().map(move |it| (from, it)))
                .filter(|it| it.1.to as usize == at);
            let load = |edge: usize| loads[edge] + graph.edges[edge].weight * self.hosts;
            let Some((from, way)) = entering.min_by_key(|it| load(it.1.edge as usize)) else {
                return;
            };
            self.steps[from].main_edge = Some(way.edge);
            at = from;
        }
    }

    fn earlier_edge(&self, switch: usize, lid: usize) -> Option<usize> {
        self.graph
            .edge_at(switch, *self.earlier.get(switch)?.get(lid)?)
    }

    fn clear(&mut self, target: &Target) {
        self.steps.fill(Step::default());
        let last = &mut self.steps[target.switch];
        (last.is_routed, last.descends) = (true, true);
    }

    fn take(&mut self, switch: usize, edge: usize, descends: bool, loads: &[u64]) {
        let rest = self.steps[self.graph.edges[edge].to as usize].cost;
        let step = &mut self.steps[switch];
        (step.edge, step.is_routed, step.descends) = (Some(edge as u32), true, descends);
        let bonus = if step.edge == step.main_edge {
            MAIN_PATH_BONUS
        } else {
            0
        };
        step.cost = rest.saturating_add(loads[edge] as i64 - bonus);
    }

    /// Begins with the earlier routes that still arrive, and never turn up after going down.
    fn keep_allowed(&mut self, target: &Target, ranking: &Ranking, loads: &[u64]) {
        let descents = ranking.order.iter().rev().map(|&it| (it, true));
        for (switch, descends) in descents.chain(ranking.order.iter().map(|&it| (it, false))) {
            if self.steps[switch].is_routed {
                continue;
            }
            if let Some(edge) = self.earlier_edge(switch, target.lid) {
                let to = self.graph.edges[edge].to as usize;
                if self.steps[to].is_routed && ranking.is_up(switch, to) != descends {
                    self.take(switch, edge, descends, loads);
                }
            }
        }
    }

    /// Begins with the earlier routes that are still among the shortest.
    fn keep_shortest(&mut self, target: &Target, ways: &Ways, loads: &[u64]) {
        for (switch, ways) in ways.nearest_first() {
            let edge = self.earlier_edge(switch, target.lid);
            let way = ways.iter().find(|it| Some(it.edge as usize) == edge);
            if let Some(way) = way.filter(|it| self.steps[it.to as usize].is_routed) {
                self.take(switch, way.edge as usize, false, loads);
            }
        }
    }

    /// Returns false if the routes that are kept leave a switch no way.
    fn complete(&mut self, target: &Target, ways: &Ways, routing: &Routing) -> bool {
        let loads = &routing.loads[..];
        if target.is_host() && self.steps.iter().all(|it| it.edge.is_none()) {
            self.choose_main_path(target, ways, loads);
        }
        let siblings = target.lid - usize::from(target.offset.min(SIBLINGS))..target.lid;
        for (switch, ways) in ways.nearest_first() {
            if self.steps[switch].is_routed {
                continue;
            }
            let steps = &self.steps[..];
            let open = || (ways.iter()).filter(|it| !it.is_down || steps[it.to as usize].descends);
            let cost = |it: &&Way| loads[it.edge as usize] as i64 + steps[it.to as usize].cost;
            let is_shared = |it: &&Way| {
                let port = self.graph.edges[it.edge as usize].port;
                routing.tables[switch][siblings.clone()].contains(&port)
            };
            let main_edge = steps[switch].main_edge.map(|it| it as usize);
            let preferred = main_edge.or(self.earlier_edge(switch, target.lid));
            let preferred = preferred.and_then(|edge| open().find(|it| it.edge as usize == edge));
            let way = preferred.or_else(|| match siblings.is_empty() {
                true => open().min_by_key(cost),
                false => open().min_by_key(|it| (is_shared(it), cost(it))),
            });
            match way {
                Some(way) => self.take(switch, way.edge as usize, way.is_down, loads),
                None => return false,
            }
        }
        true
    }

    fn write(&self, target: &Target, routing: &mut Routing) {
        let edges = &self.graph.edges;
        for (table, step) in routing.tables.iter_mut().zip(&self.steps) {
            table[target.lid] = step.edge.map_or(NO_PATH, |it| edges[it as usize].port);
        }
        routing.tables[target.switch][target.lid] = target.exit;
        for &leaf in self.graph.leaves.iter().filter(|_| target.exit != 0) {
            let (mut at, pairs) = (leaf, u64::from(self.graph.switches[leaf].hosts));
            while let Some(edge) = self.steps[at].edge.map(|it| it as usize) {
                routing.loads[edge] += pairs * edges[edge].weight;
                at = edges[edge].to as usize;
            }
        }
    }

    /// With `only_kept` it passes over a LID unless all its routes can stay.
    fn route(&mut self, targets: &[Target], only_kept: bool, routing: &mut Routing) {
        let (graph, ranking) = (self.graph, self.ranking);
        let mut ways = None;
        for target in targets {
            if routing.tables[target.switch][target.lid] != NO_PATH {
                continue;
            }
            let find_ways = || Ways::to(target.switch, graph, ranking);
            self.clear(target);
            match ranking {
                _ if self.earlier.is_empty() => {}
                Some(ranking) => self.keep_allowed(target, ranking, &routing.loads),
                None => {
                    self.keep_shortest(target, ways.get_or_insert_with(find_ways), &routing.loads)
                }
            }
            if !self.steps.iter().all(|it| it.is_routed) {
                if only_kept {
                    continue;
                }
                let ways = ways.get_or_insert_with(find_ways);
                if !self.complete(target, ways, routing) {
                    self.clear(target);
                    self.complete(target, ways, routing);
                }
            }
            self.write(target, routing);
        }
    }

    fn route_all(&mut self, is_wanted: impl Fn(&Target) -> bool, routing: &mut Routing) {
        // The routes that stay come first, so that the others see their load.
        for only_kept in [true, false] {
            for switch in &self.graph.switches {
                if !only_kept || !self.earlier.is_empty() {
                    let targets = Vec::from_iter(switch.targets.iter().copied().filter(&is_wanted));
                    self.route(&targets, only_kept, routing);
                }
            }
        }
    }
}

/// Keeps the routes of `earlier` that are still allowed. It has a table for each switch, or none.
pub fn route(graph: &Graph, ranking: Option<&Ranking>, earlier: &[&[u8]]) -> Routing {
    let mut routing = Routing {
        tables: vec![vec![NO_PATH; graph.lids]; graph.switches.len()],
        loads: vec![0; graph.edges.len()],
    };
    let mut balance = Balance::new(graph, ranking, earlier);
    balance.route_all(|it| it.offset == 0, &mut routing);
    let loads = routing.loads.clone();
    balance.route_all(|it| it.offset != 0, &mut routing);
    Routing { loads, ..routing }
}

/// How many of the routes in `earlier` to one host of each leaf the ranking allows.
pub fn allowed(graph: &Graph, ranking: &Ranking, earlier: &[&[u8]]) -> usize {
    let mut balance = Balance::new(graph, Some(ranking), earlier);
    let loads = vec![0; graph.edges.len()];
    let samples =
        (graph.switches.iter()).filter_map(|it| it.targets.iter().find(|it| it.is_host()));
    let count = |target| {
        balance.clear(target);
        balance.keep_allowed(target, ranking, &loads);
        balance.steps.iter().filter(|it| it.is_routed).count()
    };
    samples.map(count).sum()
}
