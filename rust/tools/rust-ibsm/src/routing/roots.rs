// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The rankings that are worth trying.

use super::{
    graph::{Graph, UNREACHED},
    refine::Budget,
    up_down::Ranking,
    ways::Ways,
};
use std::cmp::Reverse;

/// Single roots are tried at this many places.
const SINGLE_ROOTS: usize = 8;

/// Whether all hosts reach each other by going up towards `roots` and then down.
pub fn connect(graph: &Graph, roots: &[usize]) -> bool {
    let depths = graph.distances(roots, |_, _| true);
    let is_up = |from: usize, to: usize| (depths[to], to) < (depths[from], from);
    graph.leaves.iter().all(|&leaf| {
        let above = graph.distances(&[leaf], is_up);
        let above = Vec::from_iter((0..above.len()).filter(|&it| above[it] != UNREACHED));
        let reached = graph.distances(&above, |from, to| !is_up(from, to));
        graph.leaves.iter().all(|&it| reached[it] != UNREACHED)
    })
}

/// The roots are the switches farthest from those that have `hosts` or more.
fn above_leaves(graph: &Graph, root: usize, hosts: u32) -> Ranking {
    let leaves = graph.leaves.iter().copied();
    let leaves = Vec::from_iter(leaves.filter(|&it| graph.switches[it].hosts >= hosts));
    let heights = graph.distances(&leaves, |_, _| true);
    Ranking::new(
        graph,
        root,
        &Vec::from_iter(heights.iter().map(|it| UNREACHED - it)),
    )
}

/// The likeliest first. There is one at least if there is a switch.
pub fn candidates(graph: &Graph) -> impl Iterator<Item = Ranking> + '_ {
    let center = graph.center();
    let mut by_hosts = Vec::from_iter(0..graph.switches.len());
    by_hosts.sort_by_key(|&it| Reverse((graph.switches[it].hosts, graph.edges_of(it).len())));
    let most_hosts = by_hosts.first().map_or(0, |&it| graph.switches[it].hosts);
    let spacing = by_hosts.len().div_ceil(SINGLE_ROOTS).max(1);

    let root = center.first().copied();
    // A few hosts on a spine, such as file servers, do not make it a leaf.
    let levels = [most_hosts.div_ceil(3), 1].into_iter();
    let levels = levels.filter_map(move |hosts| Some(above_leaves(graph, root?, hosts)));
    let singles = root
        .into_iter()
        .chain(by_hosts.into_iter().step_by(spacing));
    let sets = root
        .map(|_| center)
        .into_iter()
        .chain(singles.map(|it| vec![it]));
    levels.chain(sets.map(|roots| Ranking::below(graph, &roots)))
}

/// The loads if each switch could split its traffic over all its ways, in proportion to their
/// rates. It takes one pass for each leaf, where routing takes one for each host.
fn even_loads(graph: &Graph, ranking: &Ranking) -> Vec<f64> {
    let mut loads = vec![0.0; graph.edges.len()];
    let speeds = Vec::from_iter(graph.edges.iter().map(|it| 1.0 / it.weight as f64));
    for &leaf in &graph.leaves {
        let hosts = f64::from(graph.switches[leaf].hosts);
        let mut pairs = Vec::from_iter(graph.switches.iter().map(|it| hosts * f64::from(it.hosts)));
        for (switch, ways) in Ways::to(leaf, graph, Some(ranking)).nearest_first().rev() {
            let load = pairs[switch] / ways.iter().map(|it| speeds[it.edge as usize]).sum::<f64>();
            for way in ways {
                loads[way.edge as usize] += load;
                pairs[way.to as usize] += load * speeds[way.edge as usize];
            }
        }
    }
    loads
}

/// The most promising first. It looks no further than one that can reach `bound`.
pub fn shortlist(graph: &Graph, bound: u64) -> Vec<Ranking> {
    let (mut budget, mut list) = (Budget::of(graph), Vec::<(f64, Ranking)>::new());
    for ranking in candidates(graph) {
        if list.iter().any(|it| it.1 == ranking) {
            continue;
        }
        let loads = even_loads(graph, &ranking);
        if loads.iter().all(|&it| it <= bound as f64 + 1.0) {
            list.push((0.0, ranking));
            break;
        }
        // Balancing evens out single peaks, so the busy links count together.
        list.push((loads.iter().map(|it| it.powi(4)).sum(), ranking));
        budget.spend(graph.leaves.len() * graph.edges.len() * 2);
        if budget.is_spent() {
            break;
        }
    }
    list.sort_by(|one, other| one.0.total_cmp(&other.0));
    list.into_iter().map(|it| it.1).collect()
}
