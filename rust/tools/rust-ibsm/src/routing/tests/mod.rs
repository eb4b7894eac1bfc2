// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

mod balance;
mod changes;
mod check;
mod multicast;

use super::*;
use crate::topologies::{fat_tree, random_graph, Builder};

fn route(subnet: &Subnet, engine: Engine, roots: &[Guid]) -> Routes {
    Router::new(engine, roots.into()).route(subnet, |_| false, |_| &[])
}

/// Follows the tables between all hosts. Returns the pairs on each link between switches.
fn loads(subnet: &Subnet, routes: &Routes) -> HashMap<PortId, usize> {
    let hosts: Vec<_> = subnet
        .end_ports()
        .filter(|it| it.0.number != 0)
        .map(|it| it.0)
        .collect();
    let tables: HashMap<_, _> = routes.tables.iter().cloned().collect();
    let mut loads = HashMap::new();
    for (&source, &target) in hosts
        .iter()
        .flat_map(|source| hosts.iter().map(move |it| (source, it)))
    {
        let mut at = subnet[source].peer.unwrap();
        for hops in 0.. {
            assert!(hops <= tables.len());
            let exit = PortId {
                number: tables[&at.node][usize::from(subnet[target].lid)],
                ..at
            };
            at = subnet[exit].peer.unwrap();
            if at == target {
                break;
            }
            *loads.entry(exit).or_default() += 1;
        }
    }
    loads
}

fn has_loop(subnet: &Subnet, routes: &Routes) -> bool {
    credit_loops::exist(
        &Graph::new(subnet, |_| false),
        &routes.tables.iter().map(|it| it.1.clone()).collect(),
    )
}

#[test]
fn no_link_of_a_fat_tree_carries_more_than_it_must() {
    for (pods, size) in [(1, 6), (3, 4), (4, 3)] {
        let subnet = fat_tree(pods, size).finish();
        for engine in [Engine::UpDown, Engine::MinHop] {
            let least = (pods * size * size - size) as usize;
            assert_eq!(
                loads(&subnet, &route(&subnet, engine, &[]))
                    .into_values()
                    .max(),
                Some(least)
            );
        }
    }
}

#[test]
fn up_down_connects_any_graph_without_a_credit_loop() {
    let mut min_hop_loops = 0;
    for seed in 0..100 {
        let subnet = random_graph(&mut fastrand::Rng::with_seed(seed)).finish();
        let count = subnet.switches().count() as u32;
        for roots in [&[][..], &[1, count.into()], &[999]] {
            let routes = route(&subnet, Engine::UpDown, roots);
            loads(&subnet, &routes);
            check::assert_sound(&subnet, &routes);
            assert!(!has_loop(&subnet, &routes), "seed {seed}");
        }
        min_hop_loops += route(&subnet, Engine::MinHop, &[]).problems.len();
    }
    assert!(min_hop_loops > 5);
}

#[test]
fn only_the_routes_over_an_unhealthy_link_move_and_they_come_back() {
    let subnet = fat_tree(1, 6).finish();
    let mut router = Router::new(Engine::UpDown, Vec::new());
    let mut after = |earlier: Option<&Routes>, sick: Option<PortId>| {
        let table = |guid| earlier.map_or(&[][..], |it| &it.tables[guid as usize - 1].1);
        router.route(&subnet, |it| Some(it) == sick, table)
    };
    let (whole, sick) = (after(None, None), PortId { node: 3, number: 2 });
    let repaired = after(Some(&whole), Some(sick));
    assert!(
        loads(&subnet, &whole).contains_key(&sick)
            && !loads(&subnet, &repaired).contains_key(&sick)
    );
    let untouched_leaf = whole.tables[1].1.iter().zip(&repaired.tables[1].1);
    assert!(untouched_leaf.filter(|(old, new)| old != new).count() <= 3);
    assert_eq!(after(Some(&repaired), None).tables, whole.tables);
}

#[test]
fn an_unhealthy_link_is_kept_if_it_is_the_only_one() {
    let mut builder = Builder::with_switches(2);
    builder.link(0, 1);
    (0..2).for_each(|it| builder.host(it));
    let subnet = builder.finish();
    let routes = Router::new(Engine::UpDown, Vec::new()).route(&subnet, |_| true, |_| &[]);
    assert_eq!(loads(&subnet, &routes).len(), 2);
}
