// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! An order of the switches. Routes that never turn from down to up cannot make a credit loop.

use super::graph::{Graph, UNREACHED};
use crate::subnet::Guid;
use std::cmp::Reverse;

/// Trying a root costs a search of the whole subnet.
const MOST_CANDIDATES: usize = 256;

pub struct Ranking {
    /// From the roots down.
    order: Vec<usize>,
    /// Of each switch in `order`.
    places: Vec<u32>,
}

impl Ranking {
    pub fn new(graph: &Graph, roots: &[usize]) -> Self {
        let depths = graph.distances(roots, |_, _| true);
        let mut order = Vec::from_iter(0..depths.len());
        order.sort_by_key(|&it| depths[it]);
        let mut places = vec![0; order.len()];
        (0..)
            .zip(&order)
            .for_each(|(place, &it)| places[it] = place);
        Self { order, places }
    }

    fn is_up(&self, from: usize, to: usize) -> bool {
        self.places[to] < self.places[from]
    }

    /// Each switch's hops to `target`, and whether they all lead down.
    ///
    /// A table cannot tell how a packet came, so a switch that can go straight down must.
    pub fn distances(&self, graph: &Graph, target: usize) -> (Vec<u32>, Vec<bool>) {
        let mut distances = graph.distances(&[target], |near, far| self.is_up(near, far));
        let descends: Vec<_> = distances.iter().map(|&it| it != UNREACHED).collect();
        for &switch in self.order.iter().filter(|&&it| !descends[it]) {
            let above = graph
                .edges_of(switch)
                .iter()
                .filter(|it| self.is_up(switch, it.to as usize));
            distances[switch] = above
                .map(|it| distances[it.to as usize].saturating_add(1))
                .min()
                .unwrap_or(UNREACHED);
        }
        (distances, descends)
    }

    pub fn allows(&self, descends: &[bool], from: usize, to: usize) -> bool {
        match descends[from] {
            true => descends[to] && !self.is_up(from, to),
            false => self.is_up(from, to),
        }
    }

    /// Whether all hosts reach each other, and the manager and the switches do.
    pub fn connects(&self, graph: &Graph) -> bool {
        let has_hosts = |switch: usize| graph.switches[switch].hosts != 0;
        (0..self.order.len()).all(|target| {
            let matters = |source| {
                (has_hosts(source) && has_hosts(target))
                    || [Some(source), Some(target)].contains(&graph.home)
            };
            let distances = self.distances(graph, target).0;
            (0..distances.len()).all(|source| distances[source] != UNREACHED || !matters(source))
        })
    }

    /// What the forbidden turns cost. At a switch with many hosts they are hardly missed.
    fn waste(&self, graph: &Graph) -> u64 {
        let at = |(switch, it): (usize, &super::graph::Switch)| {
            let ups = graph
                .edges_of(switch)
                .iter()
                .filter(|it| self.is_up(switch, it.to as usize))
                .count() as u64;
            ((ups * ups.saturating_sub(1)) << 16) / u64::from(1 + it.hosts).pow(2)
        };
        graph.switches.iter().enumerate().map(at).sum()
    }
}

/// One root connects every pair of switches. On a fat tree the best is a leaf with all its links:
/// it allows every shortest route between hosts.
pub fn choose_root(graph: &Graph, incumbent: Option<Guid>) -> Option<usize> {
    let is_new = |switch: usize| Some(graph.switches[switch].guid) != incumbent;
    let mut candidates = Vec::from_iter(0..graph.switches.len());
    candidates.sort_by_key(|&it| (is_new(it), Reverse(graph.switches[it].hosts)));
    candidates.truncate(MOST_CANDIDATES);
    candidates
        .into_iter()
        .min_by_key(|&it| Ranking::new(graph, &[it]).waste(graph))
}
