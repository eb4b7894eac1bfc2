// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Aliases, services and subscriptions.

use super::*;
use mad_port::Batch;
use std::time::Duration;

/// Of the port with `lid`. Returns the status and the first block's second GUID.
fn alias(rig: &mut Rig, method: u8, lid: u8, guid: u64) -> (u16, u64) {
    let (status, record) = rig.ask(
        method,
        0x30,
        0x23,
        &[(1, &[lid]), (16, &guid.to_be_bytes())],
    );
    (
        status,
        u64::from_be_bytes(record[16..24].try_into().unwrap()),
    )
}

#[test]
fn an_alias_is_one_ports_and_has_paths_and_groups() {
    let mut rig = Rig::new();
    for lid in [3, 4] {
        let port = rig.subnet.owner_of(lid).unwrap();
        rig.subnet[port].info.as_mut().unwrap().guid_capacity = 8;
    }
    let (_, chosen) = alias(&mut rig, SET, 3, 0);
    assert_eq!(
        (chosen >> 40, alias(&mut rig, SET, 3, 0)),
        (0x1405, (0, chosen))
    );
    assert_eq!(alias(&mut rig, SET, 3, 4), (0, 0), "a port's own");
    assert_eq!(alias(&mut rig, SET, 3, 9), (0, 9));
    assert_eq!(alias(&mut rig, SET, 4, 8).0, 0x700, "for another port");

    rig.from.0 = 4;
    assert_eq!(alias(&mut rig, SET, 4, 9), (0, 0), "another port's");
    let path = |rig: &mut Rig| rig.ask(GET, 0x35, 0b1100, &[(8, &gid(9)), (24, &gid(4))]);
    assert_eq!(
        path(&mut rig).1[8..42],
        [&gid(9)[..], &gid(4), &[0, 3]].concat()
    );

    rig.from.0 = 3;
    let fields: [(usize, &[u8]); 3] = [(0, &BROADCAST.to_be_bytes()), (16, &gid(9)), (48, &[1])];
    assert_eq!(rig.ask(SET, 0x38, 0x1_0003, &fields).0, 0);
    assert_eq!(alias(&mut rig, DELETE, 3, 0).0, 0x700);
    assert_eq!(rig.ask(DELETE, 0x38, 0x1_0003, &fields).0, 0);
    assert_eq!(alias(&mut rig, DELETE, 3, 0), (0, 0));
    assert_eq!(path(&mut rig).0, 0x300);
    assert_eq!(alias(&mut rig, SET, 3, 0), (0, chosen));
}

#[test]
fn a_service_is_its_owners_and_its_partitions_and_ends_with_its_lease() {
    let mut rig = Rig::new();
    rig.give_keys(3, &[0xffff, 0x8005]);
    let mut call = |from, seconds, method, pkey: u16| {
        (rig.from, rig.now) = (from, rig.now + Duration::from_secs(seconds));
        let pkey = pkey.to_be_bytes();
        let fields: [(usize, &[u8]); 4] = [
            (8, &gid(3)),
            (24, &pkey),
            (31, &[10]),
            (32, &[from.0 as u8]),
        ];
        let mask = if method == GET { 0b111 } else { 0b11_0111 };
        let (status, record) = rig.ask(method, 0x31, mask, &fields);
        if status == 0 {
            Ok((record[31], record[32]))
        } else {
            Err(status)
        }
    };
    for pkey in [0xffff, 0x8005] {
        assert_eq!(call((3, 0), 0, SET, pkey), Ok((10, 0)));
    }
    assert_eq!(call((4, 0), 4, GET, 0xffff), Ok((6, 0)));
    assert_eq!(call((4, 1), 0, GET, 0xffff), Ok((6, 3)), "with its key");
    assert_eq!(call((4, 0), 0, GET, 0x8005), Err(0x300));
    assert_eq!(
        [SET, DELETE].map(|it| call((4, 0), 0, it, 0xffff)),
        [Err(0x700); 2]
    );
    assert_eq!(
        [0; 2].map(|_| call((3, 0), 0, DELETE, 0x8005)),
        [Ok((6, 0)), Err(0x300)]
    );
    assert_eq!(call((4, 0), 6, GET, 0xffff), Err(0x300));
}

fn subscribe(rig: &mut Rig, is_on: u8, number: u16) -> u16 {
    let fields: [(usize, &[u8]); 4] = [
        (16, &[0xff; 2]),
        (22, &[1, is_on, 0xff, 0xff]),
        (26, &number.to_be_bytes()),
        (33, &[0xff; 3]),
    ];
    rig.ask(SET, 0x03, 0, &fields).0
}

/// Of a generic trap from a port with `pkey`.
fn trap(number: u16, pkey: u16) -> Event {
    let mut data = [0; 64];
    data[0] = 0x81;
    data[4..6].copy_from_slice(&number.to_be_bytes());
    Event::of_trap(&data, gid(1), PKeyTable::from_iter([pkey]))
}

/// The LID, the trap's number and the timeout of each report that goes out now.
fn sent(rig: &mut Rig, reports: &mut Reports) -> Vec<(u16, u16, u32)> {
    let mut out = Batch::default();
    reports.send(&rig.subnet, &mut rig.store.subscriptions, rig.now, &mut out);
    let report = |(header, mad): (UmadHeader, &[u8])| {
        assert_eq!((header.qpn.get(), mad[3], mad[17]), (7, REPORT, 2));
        (
            header.lid.get(),
            u16::from_be_bytes([mad[60], mad[61]]),
            header.timeout_ms,
        )
    };
    out.iter().map(report).collect()
}

#[test]
fn a_subscriber_hears_only_of_what_it_asked_for_and_may_know() {
    let (mut rig, mut reports) = (Rig::new(), Reports::default());
    assert_eq!(
        [(0, 144), (1, 257)].map(|it| subscribe(&mut rig, it.0, it.1)),
        [0x200; 2]
    );
    assert_eq!(
        [(1, 0xffff), (1, 128), (0, 128)].map(|it| subscribe(&mut rig, it.0, it.1)),
        [0; 3]
    );
    rig.from = (4, 1);
    assert_eq!([0; 2].map(|_| subscribe(&mut rig, 1, 257)), [0; 2]);
    for event in [trap(128, 0xffff), trap(257, 0xffff), trap(144, 0x8005)] {
        reports.add(event, rig.now);
    }
    assert_eq!(sent(&mut rig, &mut reports), []);
    reports.release(rig.now);
    assert_eq!(
        sent(&mut rig, &mut reports),
        [(3, 128, 1000), (4, 257, 1000)]
    );
}

#[test]
fn a_dead_subscriber_fills_the_window_only_once() {
    let (mut rig, mut reports) = (Rig::new(), Reports::default());
    subscribe(&mut rig, 1, 128);
    (0..50).for_each(|_| assert!(reports.add(trap(128, 0xffff), rig.now)));
    reports.release(rig.now);
    assert_eq!(sent(&mut rig, &mut reports).len(), 16);
    reports.finish(1, true, &mut rig.store.subscriptions);
    assert_eq!(sent(&mut rig, &mut reports).len(), 1);
    rig.now = reports.deadline().unwrap();
    assert_eq!(sent(&mut rig, &mut reports), [(3, 128, 0); 33]);
}
