// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use super::*;
use crate::topologies::Builder;

/// A switch with GUID 1, and hosts with GUIDs from 2, which have these LIDs now.
fn assigned(
    live: &[Lid],
    remembered: &[(Guid, Lid)],
    lmc: u8,
    file_first: bool,
) -> (Vec<Lid>, Remembered) {
    let mut builder = Builder::with_switches(1);
    (1..live.len()).for_each(|_| builder.host(0));
    let subnet = &mut builder.0;
    let ports: Vec<_> = subnet.end_ports().map(|it| it.0).collect();
    for (&port, &lid) in ports.iter().zip(live) {
        subnet[port].info.as_mut().unwrap().lid.set(lid);
        subnet[port].is_in_service = lid != 0;
    }
    let mut remembered = remembered
        .iter()
        .map(|&(guid, lid)| {
            (
                guid,
                LidRange {
                    first: lid,
                    last: lid,
                },
            )
        })
        .collect();
    assert_eq!(assign(subnet, &mut remembered, lmc, file_first), []);
    (ports.iter().map(|&it| subnet[it].lid).collect(), remembered)
}

#[test]
fn ports_in_service_keep_their_lids_unless_the_file_is_to_win() {
    let (live, file) = ([9, 7, 7, 1, 0], [(1, 5), (5, 6), (99, 1)]);
    let (lids, kept) = assigned(&live, &file, 0, true);
    assert_eq!((lids, kept[&99].first), (vec![5, 7, 2, 3, 6], 1));
    let (lids, kept) = assigned(&live, &file, 0, false);
    assert_eq!((lids, kept.get(&99)), (vec![9, 7, 2, 1, 6], None));
}

#[test]
fn ranges_are_aligned_and_unicast() {
    let (lids, kept) = assigned(&[5, 3, 8, 0xc000], &[], 2, false);
    assert_eq!(lids, [5, 12, 8, 16]);
    assert_eq!((kept[&1].last, kept[&2].last), (5, 15));
}

#[test]
fn new_lids_fit_the_smallest_table_and_those_in_use_stay() {
    let mut builder = Builder::with_switches(2);
    (0..4).for_each(|_| builder.host(0));
    let subnet = &mut builder.0;
    for (node, capacity) in [(0, 100), (1, 5)] {
        let switch = subnet[node].switch.as_mut().unwrap();
        switch.linear_capacity.set(capacity);
    }
    let ports = Vec::from_iter(subnet.end_ports().map(|it| it.0));
    for (port, lid, is_in_service) in [(ports[2], 50, true), (ports[3], 60, false)] {
        subnet[port].info.as_mut().unwrap().lid.set(lid);
        subnet[port].is_in_service = is_in_service;
    }
    let mut remembered = [(subnet[ports[4]].guid, LidRange { first: 5, last: 5 })].into();
    assert_eq!(assign(subnet, &mut remembered, 0, false), [ports[5]]);
    let lids = Vec::from_iter(ports.iter().map(|&it| subnet[it].lid));
    assert_eq!(lids, [1, 2, 50, 3, 4, 0]);
}
