// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The routes of a cold start, and their grade.

use super::{check::*, loads, route};
use crate::{
    lids,
    routing::{graph::Graph, Grade, Router},
    settings::Engine,
    subnet::PortId,
    topologies::{fat_tree, random_graph, ring, two_levels, Builder},
};
use std::collections::{BTreeMap, HashSet};

fn port(node: u32, number: u8) -> PortId {
    PortId { node, number }
}

fn busiest(site: &Site) -> usize {
    loads(&site.subnet, &site.routes)
        .into_values()
        .max()
        .unwrap()
}

#[test]
fn whole_trees_get_the_least_load_in_any_order_of_guids() {
    for seed in 0..4 {
        // A full leaf of the uneven tree has 18 links for 263 other hosts, so one takes 15.
        for (builder, least) in [(uneven_tree(), 15 * 18), (fat_tree(5, 4), 80 - 4)] {
            let mut site = Site::new(builder, seed);
            site.checked_sweep();
            assert_eq!(busiest(&site), least, "seed {seed}");
            assert_eq!(site.grade().lower_bound, least as u64);
            assert_eq!(site.grade().pairs_on_detours, 0);
        }
    }
}

#[test]
fn a_tree_stays_near_the_bound_with_links_missing() {
    for seed in 0..4 {
        for builder in [
            uneven_tree(),
            fat_tree(4, 6),
            two_levels(&[24, 24, 20, 19, 9], 2, 6),
        ] {
            let mut site = Site::new(builder, seed);
            let links = site.links(false);
            links[..links.len() / 20]
                .iter()
                .for_each(|&it| _ = site.unplug(it));
            let (load, bound) = (site.checked_sweep(), site.grade().lower_bound);
            assert!(
                (bound..=bound + bound / 8).contains(&load),
                "seed {seed}: {load} for {bound}"
            );
            assert_eq!(busiest(&site) as u64, load);
        }
    }
}

#[test]
fn a_small_tree_with_a_link_missing_comes_near_the_bound_in_any_order_of_guids() {
    for seed in 0..8 {
        let mut site = Site::new(two_levels(&[24, 24, 20, 19, 9], 2, 6), seed);
        site.unplug(port(2, 1));
        // The 12 links of a full leaf each take 6 of the 72 other hosts.
        assert!(site.checked_sweep() <= 6 * 24 * 21 / 20, "seed {seed}");
    }
}

#[test]
fn no_leaf_needs_a_link_to_every_spine() {
    let mut site = Site::new(two_levels(&[8; 8], 8, 1), 0);
    (0..8).for_each(|leaf| _ = site.unplug(port(leaf, leaf as u8 + 1)));
    // Each has 7 links for 56 other hosts.
    assert!(site.checked_sweep() <= 9 * 8);
    assert_eq!(site.grade().lower_bound, 8 * 8);
}

#[test]
fn directors_come_near_the_bound_with_few_detours() {
    for (seed, missing) in [(0, 0), (1, 0), (2, 5), (3, 12)] {
        let mut site = Site::new(small_directors(seed), seed);
        for link in &site.links(false)[..missing] {
            site.unplug(*link);
        }
        let (load, bound) = (site.checked_sweep(), site.grade().lower_bound);
        assert!(load <= bound + bound / 5, "seed {seed}: {load} for {bound}");
        assert_eq!(busiest(&site) as u64, load);
        let grade = site.grade();
        assert!(
            grade.pairs_on_detours < 180 * 179 / 10
                && grade.pairs_by_hops.keys().all(|&it| it <= 6)
        );
    }
}

#[test]
fn hosts_on_the_spines_do_not_hide_the_levels() {
    let mut builder = fat_tree(4, 6);
    [48, 55, 62, 83]
        .into_iter()
        .for_each(|core| builder.host(core));
    let mut site = Site::new(builder, 0);
    // A leaf has 6 links for 142 other hosts.
    assert!(site.checked_sweep() <= 24 * 6 * 9 / 8);
}

#[test]
fn a_link_gets_pairs_in_proportion_to_its_rate() {
    let mut builder = Builder::with_switches(2);
    (0..2).for_each(|_| builder.link(0, 1));
    (0..20).for_each(|it| builder.host(it % 2));
    let mut site = Site::new(builder, 0);
    site.narrow(port(0, 1));
    assert_eq!(site.checked_sweep(), 80);
    let loads = loads(&site.subnet, &site.routes);
    for switch in 0..2 {
        assert_eq!([1, 2].map(|it| loads[&port(switch, it)]), [20, 80]);
    }
}

#[test]
fn slow_links_in_a_tree_are_spared() {
    for seed in 0..3 {
        let mut site = Site::new(uneven_tree(), seed);
        let slow = site.links(false)[..20].to_vec();
        slow.iter().for_each(|&it| site.narrow(it));
        let (load, bound) = (site.checked_sweep(), site.grade().lower_bound);
        assert!(load <= bound + bound / 8, "seed {seed}: {load} for {bound}");
        let loads = loads(&site.subnet, &site.routes);
        assert!(slow
            .iter()
            .all(|it| loads.get(it).is_none_or(|&it| 4 * it as u64 <= load)));
    }
}

#[test]
fn a_slow_link_is_gone_round() {
    let mut builder = ring(3, 12, 0);
    (0..10).for_each(|it| builder.host(it % 2));
    let mut site = Site::new(builder, 0);
    site.narrow(port(0, 1));
    // 25 pairs go each way, and the direct link counts fourfold.
    assert_eq!(site.checked_sweep(), 20);
    assert_eq!(site.grade().pairs_on_detours, 40);
}

#[test]
fn given_spines_connect_the_switches_too() {
    let subnet = small_directors(0).finish();
    let spines = Vec::from_iter((0..18).map(|it| 31 + it / 6 * 18 + it % 6).rev());
    let mut router = Router::new(Engine::UpDown, spines.clone());
    let routes = router.route(&subnet, |_| false, |_| &[]);
    assert_sound(&subnet, &routes);
    assert_eq!((router.root, routes.problems.len()), (Some(spines[0]), 0));
    assert!(loads(&subnet, &routes).into_values().max() <= Some(174 * 6 / 5));
}

#[test]
fn min_hop_takes_no_detour() {
    for seed in 0..30 {
        let mut site = Site::new(random_graph(&mut fastrand::Rng::with_seed(seed)), seed);
        site.router = Router::new(Engine::MinHop, Vec::new());
        site.sweep();
        assert_eq!(
            (
                site.grade().pairs_on_detours,
                site.grade().unreachable_pairs
            ),
            (0, 0)
        );
        assert_eq!(site.sweep(), 0);
    }
}

#[test]
fn the_first_lids_are_balanced_and_a_hosts_others_take_other_ways() {
    let mut subnet = fat_tree(1, 4).0;
    lids::assign(&mut subnet, &mut Default::default(), 2, false);
    let routes = route(&subnet, Engine::UpDown, &[]);
    assert_sound(&subnet, &routes);
    assert_eq!(loads(&subnet, &routes).into_values().max(), Some(12));
    let first = usize::from(subnet[port(23, 1)].lid);
    assert_eq!(
        HashSet::<_>::from_iter(&routes.tables[0].1[first..first + 4]).len(),
        4
    );
}

#[test]
fn the_grade_tells_what_the_tables_do() {
    let mut builder = Builder::with_switches(3);
    (0..2).for_each(|it| builder.link(it, it + 1));
    [0, 0, 1, 2, 2, 2]
        .into_iter()
        .for_each(|it| builder.host(it));
    let mut site = Site::new(builder, 0);
    site.narrow(port(0, 1));
    site.sweep();
    let grade = site.grade();
    let link = grade.busiest_link.as_ref().unwrap();
    assert_eq!(
        (link.pairs, link.load, link.megabits_per_second),
        (8, 32, 10_000)
    );
    assert_eq!(
        (link.from.port, link.to.port, grade.lower_bound),
        (1, 1, 32)
    );
    assert_eq!(
        grade.pairs_by_hops,
        BTreeMap::from([(0, 8), (1, 10), (2, 12)])
    );
    assert_eq!((grade.unreachable_pairs, grade.credit_loop), (0, false));

    // The middle switch sends the last host's packets back.
    let graph = Graph::new(&site.subnet, |_| false);
    let lid = usize::from(site.subnet[port(8, 1)].lid);
    let mut tables = site.routes.tables.clone();
    tables
        .iter_mut()
        .filter(|it| it.0 == 1)
        .for_each(|it| it.1[lid] = 1);
    let grade = Grade::new(
        &site.subnet,
        &graph,
        &tables.into_iter().map(|it| it.1).collect(),
    );
    assert_eq!((grade.unreachable_pairs, grade.credit_loop), (3, true));
}

#[test]
fn a_link_whose_ends_disagree_is_not_used() {
    let mut site = Site::new(two_levels(&[3, 3, 3], 2, 1), 0);
    // A host and a leaf both claim ports that lead elsewhere.
    site.subnet[port(5, 1)].peer = Some(port(0, 1));
    site.subnet[port(1, 1)].peer = Some(port(3, 1));
    site.sweep();
    let lid = usize::from(site.subnet[port(5, 1)].lid);
    for (switch, table) in &site.routes.tables {
        assert!(table[lid] == u8::MAX && (*switch != 1 || !table.contains(&1)));
    }
    assert_eq!(site.grade().unreachable_pairs, 0);
}

#[test]
fn a_subnet_may_lack_switches_or_hosts() {
    for switches in 0..3 {
        let mut builder = Builder::with_switches(switches as usize);
        (1..switches).for_each(|it| builder.link(0, it));
        let mut site = Site::new(builder, 0);
        (0..2).for_each(|_| _ = site.sweep());
        assert_eq!(site.grade().busiest_link, None);
        assert_eq!(site.routes.trees.is_empty(), switches == 0);
    }
}
