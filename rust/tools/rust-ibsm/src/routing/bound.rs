// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A load that the busiest link has under any routing.

use super::graph::{Graph, Switch, UNREACHED};

/// The hosts of a leaf all use one link for each other host, so its links share whole hosts.
fn at_leaf(graph: &Graph, leaf: &Switch, others: u64) -> u64 {
    let edges = graph.edges[leaf.edges.clone()].iter();
    let shares = Vec::from_iter(edges.map(|it| it.weight * u64::from(leaf.hosts)));
    let (mut low, mut high) = (0, shares.first().map_or(0, |it| it * others));
    while low < high {
        let middle = (low + high) / 2;
        match shares.iter().map(|it| middle / it).sum::<u64>() >= others {
            true => high = middle,
            false => low = middle + 1,
        }
    }
    low
}

/// The greater of what the links of one leaf must carry, and the mean of all links if every route
/// is the shortest.
pub fn lower(graph: &Graph) -> u64 {
    let (mut bound, mut crossings) = (0, 0);
    for leaf in graph.leaves.iter().map(|&it| &graph.switches[it]) {
        let mut others = 0;
        for &other in graph
            .leaves
            .iter()
            .filter(|&&it| !matches!(leaf.hops[it], 0 | UNREACHED))
        {
            let hosts = u64::from(graph.switches[other].hosts);
            others += hosts;
            crossings += hosts * u64::from(leaf.hosts) * u64::from(leaf.hops[other]);
        }
        bound = bound.max(at_leaf(graph, leaf, others));
    }
    let capacity: f64 = graph.edges.iter().map(|it| 1.0 / it.weight as f64).sum();
    match crossings {
        0 => 0,
        _ => bound.max((crossings as f64 / capacity) as u64),
    }
}
