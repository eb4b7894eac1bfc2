// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Unicast routes, and the tree that multicast follows.

mod balance;
mod credit_loops;
mod graph;
#[cfg(test)]
mod tests;
mod up_down;

use crate::{
    settings::Engine,
    subnet::{Guid, NodeId, PortId, Subnet},
};
use graph::Graph;
use std::collections::{HashMap, HashSet};
use up_down::Ranking;

#[derive(Clone)]
pub struct Router {
    engine: Engine,
    given_roots: Vec<Guid>,
    pub root: Option<Guid>,
    /// Those of the last routing, by switch and port.
    links: HashSet<(Guid, u8, Guid)>,
}

/// Each switch's port towards the root, and the port at its other end. Multicast then goes up and
/// down as unicast does.
pub type Tree = HashMap<NodeId, (u8, PortId)>;

pub struct Routes {
    /// Each switch's ports by LID.
    pub tables: Vec<(NodeId, Vec<u8>)>,
    /// The spanning trees that multicast groups are spread over.
    pub trees: Vec<Tree>,
    pub problems: Vec<String>,
}

fn tree(graph: &Graph, root: usize) -> Tree {
    let depths = graph.distances(&[root], |_, _| true);
    let branch = |(at, switch): (usize, &graph::Switch)| {
        let up = graph
            .edges_of(at)
            .iter()
            .find(|it| depths[it.to as usize] < depths[at])?;
        Some((
            switch.node,
            (
                up.port,
                PortId {
                    node: graph.switches[up.to as usize].node,
                    number: up.far_port,
                },
            ),
        ))
    };
    graph
        .switches
        .iter()
        .enumerate()
        .filter_map(branch)
        .collect()
}

impl Router {
    pub fn new(engine: Engine, given_roots: Vec<Guid>) -> Self {
        Self {
            engine,
            given_roots,
            root: None,
            links: HashSet::new(),
        }
    }

    /// Takes the links in service for those that the switches' present routes were made for.
    pub fn adopt(&mut self, subnet: &Subnet) {
        let guid = |it: PortId| subnet[it.node].guid();
        let in_service = subnet.ports().filter(|it| it.1.is_in_service);
        self.links = in_service
            .filter_map(|(near, port, _)| Some((guid(near), near.number, guid(port.peer?))))
            .collect();
    }

    fn roots(&self, graph: &Graph, problems: &mut Vec<String>) -> Vec<usize> {
        let present = |guid: &Guid| graph.switches.binary_search_by_key(guid, |it| it.guid).ok();
        let given: Vec<_> = self.given_roots.iter().filter_map(present).collect();
        if !given.is_empty() && Ranking::new(graph, &given).connects(graph) {
            return given;
        }
        if !self.given_roots.is_empty() && !graph.switches.is_empty() {
            let (found, all) = (given.len(), self.given_roots.len());
            problems.push(format!(
                "{found} of the {all} given roots are present, \
                 and they do not connect the subnet; another is used"
            ));
        }
        Vec::from_iter(up_down::choose_root(graph, self.root))
    }

    /// Routes stay as in `earlier` where they can, unless there is a new link to spread them over.
    pub fn route<'a>(
        &mut self,
        subnet: &Subnet,
        is_unhealthy: impl Fn(PortId) -> bool,
        earlier: impl Fn(Guid) -> &'a [u8],
    ) -> Routes {
        let graph = &Graph::new(subnet, is_unhealthy);
        let links_of = |(at, near): (usize, &'_ graph::Switch)| {
            let guid = near.guid;
            graph
                .edges_of(at)
                .iter()
                .map(move |it| (guid, it.port, graph.switches[it.to as usize].guid))
        };
        let links: HashSet<_> = graph
            .switches
            .iter()
            .enumerate()
            .flat_map(links_of)
            .collect();
        let has_grown = !links.is_subset(&self.links);
        self.links = links;

        let mut problems = Vec::new();
        let roots = self.roots(graph, &mut problems);
        self.root = roots.first().map(|&it| graph.switches[it].guid);
        let ranking = (self.engine == Engine::UpDown).then(|| Ranking::new(graph, &roots));
        let earlier: Vec<_> = graph
            .switches
            .iter()
            .map(|it| if has_grown { &[] } else { earlier(it.guid) })
            .collect();
        let tables = balance::tables(graph, ranking.as_ref(), subnet.by_lid.len(), &earlier);
        if ranking.is_none() && credit_loops::exist(graph, &tables) {
            problems.push(
                "the min-hop routes make a credit loop, which can deadlock; use up-down".into(),
            );
        }
        Routes {
            tables: graph
                .switches
                .iter()
                .map(|it| it.node)
                .zip(tables)
                .collect(),
            trees: Vec::from_iter(roots.first().map(|&root| tree(graph, root))),
            problems,
        }
    }
}
