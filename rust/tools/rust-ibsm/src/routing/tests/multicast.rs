// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The trees. Every check of the routes also looks for a credit loop through them.

use super::check::*;
use crate::{
    routing::Tree,
    subnet::{NodeId, PortId},
    topologies::fat_tree,
};
use std::collections::HashSet;

fn root(tree: &Tree) -> NodeId {
    let mut above = tree.values().map(|it| it.1.node);
    above.find(|it| !tree.contains_key(it)).unwrap()
}

fn uses(tree: &Tree, port: PortId) -> bool {
    (tree.iter()).any(|(&node, &(number, far))| far == port || PortId { node, number } == port)
}

#[test]
fn the_trees_of_two_levels_share_no_link_of_a_leaf() {
    let mut site = Site::new(uneven_tree(), 0);
    site.checked_sweep();
    let trees = &site.routes.trees;
    assert_eq!(
        HashSet::from_iter(trees.iter().map(root)),
        HashSet::<_>::from_iter(16..25)
    );
    for leaf in 0..16 {
        assert!(trees.iter().all(|it| it[&leaf].1.node == root(it)));
        assert_eq!(
            HashSet::<_>::from_iter(trees.iter().map(|it| it[&leaf].0)).len(),
            16,
            "leaf {leaf}"
        );
    }
}

#[test]
fn every_host_is_two_links_from_each_root_of_three_levels() {
    for (builder, leaves) in [
        (
            fat_tree(4, 4),
            Vec::from_iter((0..16).map(|it| it / 4 * 8 + it % 4)),
        ),
        (small_directors(0), Vec::from_iter(0..30)),
    ] {
        let mut site = Site::new(builder, 0);
        site.checked_sweep();
        let trees = &site.routes.trees;
        assert_eq!(HashSet::<_>::from_iter(trees.iter().map(root)).len(), 16);
        for tree in trees {
            assert!(leaves
                .iter()
                .all(|it| tree[&tree[it].1.node].1.node == root(tree)));
        }
    }
}

#[test]
fn a_lost_link_changes_only_the_trees_that_had_it() {
    for seed in 0..8 {
        let mut site = Site::new(uneven_tree(), seed);
        site.sweep();
        let (before, link) = (site.routes.trees.clone(), site.links(false)[0]);
        site.unplug(link);
        site.checked_sweep();
        for (old, new) in before.iter().zip(&site.routes.trees) {
            assert_eq!(old != new, uses(old, link), "seed {seed}");
        }
    }
}

#[test]
fn the_trees_avoid_a_slow_link() {
    let mut site = Site::new(uneven_tree(), 0);
    let link = site.links(false)[0];
    site.narrow(link);
    site.checked_sweep();
    assert!(!site.routes.trees.iter().any(|it| uses(it, link)));
}
