// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Unicast routes, and the trees that multicast follows.

mod balance;
mod bound;
mod credit_loops;
mod grade;
mod graph;
mod refine;
mod roots;
mod search;
#[cfg(test)]
mod tests;
mod trees;
mod up_down;
mod ways;

use crate::{
    settings::Engine,
    subnet::{Guid, NodeId, PortId, Subnet},
};
pub use grade::Grade;
use graph::{Graph, UNREACHED};
use search::{Outcome, Search, Tolerance};
use std::{collections::HashMap, mem};
pub use trees::Tree;
use up_down::Ranking;

/// How many percent more load than fresh routes those in service may have after a link has failed
/// or slowed down, and at a takeover. After new hosts they may have none.
const AFTER_FAULT: u64 = 10;
const AT_TAKEOVER: u64 = 25;

/// The rate of each link between switches, by its switch, its port and the switch at its end.
type Links = HashMap<(Guid, u8, Guid), u32>;

/// The most hosts that the present links have had, and the load that was good enough for them.
/// Hosts that only reboot then cause no new search.
#[derive(Clone, Default)]
struct Accepted {
    hosts: usize,
    load: u64,
}

/// It remembers switches by their GUIDs, since each sweep numbers them anew.
#[derive(Clone)]
pub struct Router {
    engine: Engine,
    given_roots: Vec<Guid>,
    pub root: Option<Guid>,
    pub grade: Option<Grade>,
    links: Links,
    /// The given roots that the ranking was made for.
    used_roots: Vec<Guid>,
    ranking: Vec<Guid>,
    tree_roots: Vec<Guid>,
    /// The routes in service may be another manager's.
    is_takeover: bool,
    accepted: Accepted,
}

#[derive(Default)]
pub struct Routes {
    /// Each switch's ports by LID.
    pub tables: Vec<(NodeId, Vec<u8>)>,
    /// The spanning trees that multicast groups are spread over.
    pub trees: Vec<Tree>,
    pub problems: Vec<String>,
}

fn links(graph: &Graph) -> Links {
    let mut links = Links::new();
    for near in &graph.switches {
        for edge in &graph.edges[near.edges.clone()] {
            let far = &graph.switches[edge.to as usize];
            links.insert((near.guid, edge.port, far.guid), edge.rate);
        }
    }
    links
}

fn guids(graph: &Graph, switches: &[usize]) -> Vec<Guid> {
    switches.iter().map(|&it| graph.switches[it].guid).collect()
}

impl Router {
    pub fn new(engine: Engine, given_roots: Vec<Guid>) -> Self {
        Self {
            engine,
            given_roots,
            root: None,
            grade: None,
            links: Links::new(),
            used_roots: Vec::new(),
            ranking: Vec::new(),
            tree_roots: Vec::new(),
            is_takeover: false,
            accepted: Accepted::default(),
        }
    }

    /// Takes the links in service for those that the switches' present routes were made for.
    pub fn adopt(&mut self, subnet: &Subnet) {
        let guid = |it: PortId| subnet[it.node].guid();
        let in_service = subnet.ports().filter(|it| it.1.is_in_service);
        // Their rates then are not known, so none counts as having become faster.
        self.links = in_service
            .filter_map(|(near, port, _)| {
                Some(((guid(near), near.number, guid(port.peer?)), u32::MAX))
            })
            .collect();
        self.is_takeover = true;
    }

    /// Empty if they are of no use.
    fn given_roots(&self, graph: &Graph, problems: &mut Vec<String>) -> Vec<usize> {
        let given = Vec::from_iter(self.given_roots.iter().filter_map(|&it| graph.find(it)));
        if !given.is_empty() && roots::connect(graph, &given) {
            return given;
        }
        if !self.given_roots.is_empty() && !graph.switches.is_empty() {
            let (found, all) = (given.len(), self.given_roots.len());
            problems.push(format!(
                "{found} of the {all} given roots are present, \
                 and they do not connect the subnet; another is used"
            ));
        }
        Vec::new()
    }

    /// The last ranking, changed only where a switch has lost its last link up.
    fn last_ranking(&self, graph: &Graph) -> Option<Ranking> {
        let order = Vec::from_iter(self.ranking.iter().filter_map(|&it| graph.find(it)));
        let mut places = vec![UNREACHED; graph.switches.len()];
        (0..)
            .zip(&order)
            .for_each(|(place, &it)| places[it] = place);
        Some(Ranking::new(graph, *order.first()?, &places))
    }

    fn search(&mut self, graph: &Graph, roots: &[usize], earlier: &[&[u8]]) -> Option<Outcome> {
        let search = Search::new(graph, self.engine, roots);
        let before = mem::replace(&mut self.links, links(graph));
        let has_grown =
            (self.links.iter()).any(|(link, rate)| before.get(link).is_none_or(|it| it < rate));
        let used_roots = mem::replace(&mut self.used_roots, guids(graph, roots));
        let is_takeover = mem::take(&mut self.is_takeover);
        if has_grown || earlier.iter().all(|it| it.is_empty()) {
            self.accepted = Accepted::default();
            return search.afresh();
        }
        let percent = match is_takeover {
            true => AT_TAKEOVER,
            false if before != self.links => AFTER_FAULT,
            false => 0,
        };
        if percent != 0 {
            self.accepted = Accepted::default();
        }
        let last = self
            .last_ranking(graph)
            .filter(|_| used_roots == self.used_roots);
        let ranking = match last {
            Some(last) if !is_takeover => last,
            last => search.ranking_for(earlier, last)?,
        };
        let is_no_larger = graph.hosts().count() <= self.accepted.hosts;
        let accepted = if is_no_larger { self.accepted.load } else { 0 };
        Some(search.amend(ranking, earlier, Tolerance { accepted, percent }))
    }

    fn route_graph(&mut self, subnet: &Subnet, graph: &Graph, earlier: &[&[u8]]) -> Routes {
        let mut problems = Vec::new();
        let roots = self.given_roots(graph, &mut problems);
        let Some(Outcome { ranking, routing }) = self.search(graph, &roots, earlier) else {
            (self.root, self.grade) = (None, Some(Grade::new(subnet, graph, &Vec::new())));
            return Routes::default();
        };
        let tree_roots = trees::roots(graph, &self.tree_roots);
        (self.ranking, self.tree_roots) = (guids(graph, &ranking.order), guids(graph, &tree_roots));
        self.root = self.ranking.first().copied();
        let (hosts, load) = (graph.hosts().count(), routing.worst());
        if hosts >= self.accepted.hosts {
            self.accepted = Accepted { hosts, load };
        }
        let grade = self
            .grade
            .insert(Grade::new(subnet, graph, &routing.tables));
        if grade.credit_loop {
            problems.push(
                "the min-hop routes make a credit loop, which can deadlock; use up-down".into(),
            );
        }
        Routes {
            tables: (graph.switches.iter().map(|it| it.node).zip(routing.tables)).collect(),
            trees: trees::grow(graph, &ranking, &tree_roots),
            problems,
        }
    }

    /// Routes stay as in `earlier` where they can, unless there is a new link to spread them over
    /// or fresh ones are better.
    pub fn route<'a>(
        &mut self,
        subnet: &Subnet,
        is_unhealthy: impl Fn(PortId) -> bool,
        earlier: impl Fn(Guid) -> &'a [u8],
    ) -> Routes {
        let graph = Graph::new(subnet, is_unhealthy);
        let earlier = Vec::from_iter(graph.switches.iter().map(|it| earlier(it.guid)));
        self.route_graph(subnet, &graph, &earlier)
    }

    /// For a subnet that is only described, whose ports do not tell their rates.
    pub fn route_described(&mut self, subnet: &Subnet, rate_at: impl Fn(PortId) -> u32) -> Routes {
        self.route_graph(subnet, &Graph::with_rates(subnet, |_| false, rate_at), &[])
    }
}
