// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The shortest ways to a switch that a ranking allows.
//!
//! A table cannot tell how a packet came. So a switch that sends a LID up may not be sent that LID
//! from above, and a switch that others can only reach from above must send it down.

use super::{
    graph::{Graph, UNREACHED},
    up_down::Ranking,
};
use std::ops::Range;

/// An edge that leads one hop nearer.
#[derive(Clone, Copy)]
pub struct Way {
    pub edge: u32,
    pub to: u32,
    /// It is open only if the switch at its end goes on down.
    pub is_down: bool,
}

#[derive(Clone, Copy)]
struct Reach {
    hops: u32,
    can_descend: bool,
    can_climb: bool,
    /// Traffic between hosts may pass it.
    is_busy: bool,
}

pub struct Ways {
    /// The other switches that have any, nearest first.
    switches: Vec<usize>,
    /// Each switch's part of `ways`.
    ranges: Vec<Range<usize>>,
    ways: Vec<Way>,
}

/// Returns the switches that reach `target` too, nearest first.
fn search(target: usize, graph: &Graph, ranking: Option<&Ranking>) -> (Vec<Reach>, Vec<usize>) {
    let unreached = |it: &super::graph::Switch| Reach {
        hops: UNREACHED,
        can_descend: false,
        can_climb: false,
        is_busy: it.hosts != 0,
    };
    let mut reach = Vec::from_iter(graph.switches.iter().map(unreached));
    (reach[target].hops, reach[target].can_descend) = (0, true);
    let (mut found, mut next) = (vec![target], 0);
    while let Some(&near) = found.get(next) {
        let Reach {
            hops, can_descend, ..
        } = reach[near];
        for far in graph.neighbors(near) {
            let it = &mut reach[far];
            if it.hops <= hops {
                continue;
            }
            match ranking.is_none_or(|it| it.is_up(far, near)) {
                true => it.can_climb = true,
                false if can_descend => it.can_descend = true,
                false => continue,
            }
            if it.hops == UNREACHED {
                it.hops = hops + 1;
                found.push(far);
            }
        }
        next += 1;
    }
    (reach, found)
}

impl Ways {
    /// Without a ranking every way counts as up.
    pub fn to(target: usize, graph: &Graph, ranking: Option<&Ranking>) -> Self {
        let (mut reach, mut switches) = search(target, graph, ranking);
        switches.remove(0);
        let (mut ranges, mut ways) = (
            vec![0..0; reach.len()],
            Vec::with_capacity(graph.edges.len() / 2),
        );
        for &switch in switches.iter().rev() {
            let (start, own) = (ways.len(), reach[switch]);
            let mut has_open_way = false;
            for edge in graph.switches[switch].edges.clone() {
                let to = graph.edges[edge].to;
                let next = &mut reach[to as usize];
                if next.hops != own.hops - 1 {
                    continue;
                }
                let is_down = ranking.is_some_and(|it| !it.is_up(switch, to as usize));
                if (is_down && next.can_descend) || (!is_down && own.can_climb) {
                    has_open_way |= !is_down || !next.can_climb;
                    next.is_busy |= own.is_busy;
                    let edge = edge as u32;
                    ways.push(Way { edge, to, is_down });
                }
            }
            if !has_open_way {
                let ends = ways[start..].iter().map(|it| it.to as usize);
                // One way is enough for a switch's own packets.
                let least_missed = ends.clone().min_by_key(|&it| graph.switches[it].hosts);
                for end in ends.filter(|&it| own.is_busy || Some(it) == least_missed) {
                    reach[end].can_climb = false;
                }
            }
            ranges[switch] = start..ways.len();
        }
        Self {
            switches,
            ranges,
            ways,
        }
    }

    pub fn from(&self, switch: usize) -> &[Way] {
        &self.ways[self.ranges[switch].clone()]
    }

    pub fn nearest_first(&self) -> impl DoubleEndedIterator<Item = (usize, &[Way])> {
        self.switches.iter().map(|&it| (it, self.from(it)))
    }
}
