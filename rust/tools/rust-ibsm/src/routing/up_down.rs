// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! An order of the switches. Routes that never turn from down to up cannot make a credit loop.
//!
//! Every switch but the first has a neighbor above it, so any two are connected. The several roots
//! of a fat tree have no links between them. The ranking therefore begins with one, and reaches the
//! others through a switch of a lower level, which comes to stand above them.

use super::graph::Graph;
use std::cmp::Reverse;

#[derive(Clone, PartialEq)]
pub struct Ranking {
    /// From the root down.
    pub order: Vec<usize>,
    /// Of each switch in `order`.
    places: Vec<u32>,
}

const UNPLACED: u32 = u32::MAX;

impl Ranking {
    /// Puts the switches of a lesser depth first, as far as their links allow.
    pub fn new(graph: &Graph, root: usize, depths: &[u32]) -> Self {
        let count = depths.len();
        let mut ranking = Self {
            order: Vec::new(),
            places: vec![UNPLACED; count],
        };
        let from_root = graph.distances(&[root], |_, _| true);
        let higher = |at: usize| {
            graph
                .neighbors(at)
                .filter(move |&it| depths[it] < depths[at])
        };
        // For each switch, its links to higher ones that are not yet placed.
        let mut waiting = Vec::from_iter((0..count).map(|it| higher(it).count()));
        let mut is_adjacent = vec![false; count];
        let mut next = Some(root);
        while let Some(first) = next {
            let mut done = ranking.order.len();
            ranking.place(first);
            // All that is higher follows at once, so that no way to or from `first` is lost.
            while let Some(&at) = ranking.order.get(done) {
                higher(at).for_each(|it| ranking.place(it));
                for neighbor in graph.neighbors(at) {
                    is_adjacent[neighbor] = true;
                    waiting[neighbor] -= usize::from(depths[at] < depths[neighbor]);
                }
                done += 1;
            }
            next = (0..count)
                .filter(|&it| ranking.places[it] == UNPLACED)
                .min_by_key(|&it| {
                    (
                        !is_adjacent[it],
                        depths[it],
                        Reverse(waiting[it]),
                        from_root[it],
                    )
                });
        }
        ranking
    }

    /// By the distance from the nearest of `roots`, of which there is at least one.
    pub fn below(graph: &Graph, roots: &[usize]) -> Self {
        Self::new(graph, roots[0], &graph.distances(roots, |_, _| true))
    }

    fn place(&mut self, switch: usize) {
        if self.places[switch] == UNPLACED {
            self.places[switch] = self.order.len() as u32;
            self.order.push(switch);
        }
    }

    pub fn is_up(&self, from: usize, to: usize) -> bool {
        self.places[to] < self.places[from]
    }
}
