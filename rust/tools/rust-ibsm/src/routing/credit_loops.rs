// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Whether packets can come to wait for each other in a circle.

use super::graph::{Graph, Tables};

/// For each edge, the ports by which its packets leave the next switch.
struct Turns<'a> {
    graph: &'a Graph,
    ports: Vec<[u64; 4]>,
}

impl Turns<'_> {
    fn after(&self, edge: usize) -> impl Iterator<Item = usize> + '_ {
        let edges = &self.graph.edges;
        let onward = self.graph.switches[edges[edge].to as usize].edges.clone();
        onward.filter(move |&it| {
            let port = usize::from(edges[it].port);
            (self.ports[edge][port / 64] >> (port % 64)) & 1 != 0
        })
    }
}

/// Considers the routes from each host to each other.
pub fn exist(graph: &Graph, tables: &Tables) -> bool {
    let mut ports = vec![[0; 4]; graph.edges.len()];
    // For each switch, the last LID whose route from there is noted.
    let mut passed = vec![usize::MAX; graph.switches.len()];
    let targets = graph.switches.iter().flat_map(|it| &it.targets);
    for lid in targets.filter(|it| it.exit != 0).map(|it| it.lid) {
        for &leaf in &graph.leaves {
            for edge in graph.path(tables, leaf, lid) {
                let next = graph.edges[edge].to as usize;
                let port = usize::from(tables[next][lid]);
                ports[edge][port / 64] |= 1 << (port % 64);
                if std::mem::replace(&mut passed[next], lid) == lid {
                    break;
                }
            }
        }
    }

    // Whatever nothing waits for can drain. Only circles remain.
    let (turns, edges) = (Turns { graph, ports }, 0..graph.edges.len());
    let mut waiting = vec![0; edges.len()];
    (edges.clone().flat_map(|it| turns.after(it))).for_each(|it| waiting[it] += 1);
    let mut free = Vec::from_iter(edges.filter(|&it| waiting[it] == 0));
    while let Some(edge) = free.pop() {
        for next in turns.after(edge) {
            waiting[next] -= 1;
            free.extend((waiting[next] == 0).then_some(next));
        }
    }
    waiting.iter().any(|&it| it != 0)
}
