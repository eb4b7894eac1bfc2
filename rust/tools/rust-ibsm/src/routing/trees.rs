// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The spanning trees for multicast.
//!
//! In each tree a switch has at most one link to a switch above it in the ranking. No way through
//! the tree can then turn from down to up, wherever its root is.

use super::{
    graph::{Graph, UNREACHED},
    up_down::Ranking,
};
use crate::subnet::{Guid, NodeId, PortId};
use std::collections::HashMap;

const TREES: usize = 16;

/// Each switch's port towards the root, and the port at its other end.
pub type Tree = HashMap<NodeId, (u8, PortId)>;

/// The roots, in the center of the subnet. Those of `earlier` keep their trees while they are there.
pub fn roots(graph: &Graph, earlier: &[Guid]) -> Vec<usize> {
    let center = graph.center();
    let mut uses = vec![0; graph.switches.len()];
    let most_uses = TREES.div_ceil(center.len().max(1));
    let mut keep = |tree: usize| {
        let root = graph.find(*earlier.get(tree)?)?;
        let stays = center.contains(&root) && uses[root] < most_uses;
        uses[root] += usize::from(stays);
        stays.then_some(root)
    };
    let kept = Vec::from_iter((0..TREES).map(&mut keep));
    let fill = |kept: Option<usize>| {
        kept.or_else(|| {
            let root = *center.iter().min_by_key(|&&it| uses[it])?;
            uses[root] += 1;
            Some(root)
        })
    };
    kept.into_iter().filter_map(fill).collect()
}

/// `uses` counts the trees on each edge that leads up.
fn tree(graph: &Graph, ranking: &Ranking, root: usize, uses: &mut [u32]) -> Tree {
    let (mut tree, mut depths) = (Tree::new(), vec![UNREACHED; graph.switches.len()]);
    let mut climb = |switch: usize, depths: &[u32]| {
        let edges = graph.switches[switch].edges.clone();
        let up = edges.filter(|&it| ranking.is_up(switch, graph.edges[it].to as usize));
        let edge = up.min_by_key(|&at| {
            let edge = &graph.edges[at];
            // A group runs at the rate of its slowest link.
            (edge.weight, depths[edge.to as usize], uses[at])
        })?;
        uses[edge] += 1;
        let edge = graph.edges[edge];
        let port = |switch: usize, number| PortId {
            node: graph.switches[switch].node,
            number,
        };
        let above = edge.to as usize;
        Some((above, port(switch, edge.port), port(above, edge.far_port)))
    };

    // The switches above the root hang from it by the links that lead up to them.
    let mut at = root;
    depths[root] = 0;
    while let Some((above, near, far)) = climb(at, &depths) {
        tree.insert(far.node, (far.number, near));
        (depths[above], at) = (depths[at] + 1, above);
    }
    for &switch in &ranking.order {
        if depths[switch] == UNREACHED {
            if let Some((above, near, far)) = climb(switch, &depths) {
                tree.insert(near.node, (near.number, far));
                depths[switch] = depths[above].saturating_add(1);
            }
        }
    }
    tree
}

pub fn grow(graph: &Graph, ranking: &Ranking, roots: &[usize]) -> Vec<Tree> {
    let mut uses = vec![0; graph.edges.len()];
    (roots.iter().map(|&it| tree(graph, ranking, it, &mut uses))).collect()
}
