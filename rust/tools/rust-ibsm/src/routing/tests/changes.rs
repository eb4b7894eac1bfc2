// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What becomes of the routes in service.

use super::check::*;
use crate::{
    routing::Router,
    settings::Engine,
    topologies::{directors, fat_tree, random_graph, two_levels},
};
use fastrand::Rng;

#[test]
fn hosts_that_boot_one_by_one_end_as_well_as_in_a_cold_start() {
    let directors = directors(3, &mut Rng::with_seed(0));
    let trees = [two_levels(&[6, 5, 6, 4, 6, 6, 5], 3, 2), fat_tree(3, 4)];
    for (seed, builder) in (0..).zip(trees.into_iter().chain([directors])) {
        let mut site = Site::new(builder, seed);
        let mut cables = Vec::from_iter(site.links(true).into_iter().map(|it| site.unplug(it)));
        // The second time the whole site has been down, and the manager has stayed.
        for _ in 0..2 {
            for &cable in &cables {
                site.plug(cable);
                site.sweep();
            }
            let cold = site.load_after_cold_start();
            assert!(site.checked_sweep() <= cold + cold / 100, "seed {seed}");
            for cable in &cables {
                site.unplug(cable[0]);
                assert_eq!(site.sweep(), 0);
            }
            cables.sort_by_key(|it| it[1].node);
        }
    }
}

#[test]
fn a_host_that_reboots_moves_no_other_route() {
    for builder in [uneven_tree(), small_directors(0)] {
        let mut site = Site::new(builder, 0);
        let (load, root, trees) = (
            site.checked_sweep(),
            site.router.root,
            site.routes.trees.clone(),
        );
        assert_eq!(site.sweep(), 0);
        for &link in &site.links(true)[..5] {
            let cable = site.unplug(link);
            assert_eq!(site.sweep(), 0);
            site.plug(cable);
            assert_eq!(site.sweep(), 0);
        }
        assert!(site.checked_sweep() <= load);
        assert!(site.router.root == root && site.routes.trees == trees);
    }
}

#[test]
fn lost_links_move_few_routes_and_leave_a_good_balance() {
    for builder in [uneven_tree(), small_directors(1)] {
        let mut site = Site::new(builder, 1);
        site.sweep();
        let (entries, root) = (
            site.routes.tables.len() * site.subnet.by_lid.len(),
            site.router.root,
        );
        for &link in &site.links(false)[..6] {
            site.unplug(link);
            let moved = site.sweep();
            assert!(moved <= entries / 25, "{moved} of {entries}");
            assert_eq!(site.sweep(), 0);
            assert!(site.checked_sweep() * 10 <= site.load_after_cold_start() * 11);
        }
        assert_eq!(site.router.root, root);
    }
}

#[test]
fn a_link_that_slows_down_is_relieved() {
    let mut site = Site::new(uneven_tree(), 0);
    site.sweep();
    let link = site.links(false)[0];
    site.narrow(link);
    assert!(site.sweep() < 100);
    assert!(site.checked_sweep() * 10 <= site.load_after_cold_start() * 11);
}

#[test]
fn the_root_may_lose_its_links_one_after_another() {
    let mut site = Site::new(small_directors(2), 2);
    site.sweep();
    let root = site
        .subnet
        .switches()
        .find(|it| Some(it.1.guid()) == site.router.root)
        .unwrap()
        .0;
    let far_ends = Vec::from_iter(site.subnet[root].ports.iter().filter_map(|it| it.peer));
    for &far in &far_ends[1..] {
        site.unplug(far);
        assert!(site.checked_sweep() * 10 <= site.load_after_cold_start() * 11);
    }
}

#[test]
fn no_sequence_of_changes_leaves_a_pair_unrouted_or_makes_a_credit_loop() {
    for seed in 0..60 {
        let mut builder = random_graph(&mut Rng::with_seed(seed));
        let switches = builder.0.switches().count() as u32;
        let mut rng = Rng::with_seed(seed);
        let cables = Vec::from_iter(builder.0.ports().filter_map(|it| Some((it.0, it.1.peer?))));
        // A ring keeps it connected while the other links come and go.
        (0..switches).for_each(|it| builder.link(it, (it + 1) % switches));
        let mut site = Site::new(builder, seed);
        for _ in 0..20 {
            let (near, far) = cables[rng.usize(..cables.len())];
            match (site.subnet[near].peer, rng.u8(..6)) {
                (None, _) => site.plug([near, far]),
                (_, 0) => site.narrow(near),
                (_, 1) => site.take_over(),
                _ => _ = site.unplug(near),
            }
            site.sweep();
            assert_sound(&site.subnet, &site.routes);
        }
    }
}

#[test]
fn a_takeover_keeps_the_routes_in_service() {
    for (builder, engine) in [
        (small_directors(3), Engine::UpDown),
        (uneven_tree(), Engine::MinHop),
    ] {
        let mut site = Site::new(builder, 3);
        site.router = Router::new(engine, Vec::new());
        site.sweep();
        let hosts = Vec::from_iter(
            site.links(true)
                .iter()
                .map(|&it| site.subnet[it].peer.unwrap()),
        );
        let of_hosts = |site: &Site| {
            let tables = site.routes.tables.iter();
            let lids = || hosts.iter().map(|&it| usize::from(site.subnet[it].lid));
            Vec::from_iter(tables.flat_map(|table| lids().map(|it| table.1[it])))
        };
        let before = of_hosts(&site);
        site.take_over();
        site.checked_sweep();
        assert!(of_hosts(&site) == before);
    }
}

#[test]
fn a_takeover_mends_routes_that_are_far_worse() {
    let mut site = Site::new(two_levels(&[4; 6], 4, 1), 0);
    site.sweep();
    // Each leaf sends everything by its first link up.
    for (_, table) in site.routes.tables.iter_mut().filter(|it| it.0 < 6) {
        table
            .iter_mut()
            .filter(|it| (2..=4).contains(*it))
            .for_each(|it| *it = 1);
    }
    site.take_over();
    assert!(site.checked_sweep() <= 20 * 5 / 4);
}
