// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Whether packets can come to wait for each other in a circle.

use super::{balance::Tables, graph::Graph};
use std::collections::HashSet;

/// Considers the routes from each host to each other.
pub fn exist(graph: &Graph, tables: &Tables) -> bool {
    let edge_at = |switch: usize, lid: usize| {
        let mut edges = graph.switches[switch].edges.clone();
        edges.find(|&it| graph.edges[it].port == tables[switch][lid])
    };
    let mut turns = vec![HashSet::new(); graph.edges.len()];
    let targets = graph.switches.iter().flat_map(|it| &it.targets);
    for lid in targets.filter(|it| it.1 != 0).map(|it| usize::from(it.0)) {
        let mut passed = vec![false; graph.switches.len()];
        for mut switch in (0..passed.len()).filter(|&it| graph.switches[it].hosts != 0) {
            let mut last: Option<usize> = None;
            while let Some(edge) = edge_at(switch, lid) {
                last.map(|last| turns[last].insert(edge));
                if std::mem::replace(&mut passed[switch], true) {
                    break;
                }
                (last, switch) = (Some(edge), graph.edges[edge].to as usize);
            }
        }
    }

    // Whatever nothing waits for can drain. Only circles remain.
    let mut waiting = vec![0; turns.len()];
    turns.iter().flatten().for_each(|&it| waiting[it] += 1);
    let mut free: Vec<_> = (0..turns.len()).filter(|&it| waiting[it] == 0).collect();
    while let Some(edge) = free.pop() {
        for &next in &turns[edge] {
            waiting[next] -= 1;
            free.extend((waiting[next] == 0).then_some(next));
        }
    }
    waiting.iter().any(|&it| it != 0)
}
