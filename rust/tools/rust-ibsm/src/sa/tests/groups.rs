// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use super::*;

/// An offset into the record, and the bytes there.
type Field<'a> = (usize, &'a [u8]);

const JOINING: u64 = 0x1_0003;
const CREATING: u64 = 0x1_30c7;
/// As rdma_cm makes them for UDP.
const OTHER: u128 = 0xff12_4001_ffff << 80;

fn call(
    rig: &mut Rig,
    method: u8,
    mask: u64,
    group: u128,
    port: u128,
    more: Field,
) -> (u16, Vec<u8>) {
    let fields: [Field; 6] = [
        (0, &group.to_be_bytes()),
        (16, &gid(port)),
        (34, &[0x0b, 0x1b]),
        (40, &[0xff; 2]),
        (48, &[1]),
        more,
    ];
    rig.ask(method, 0x38, mask, &fields)
}

#[test]
fn a_new_group_gets_its_ports_rate_unless_it_is_ipoibs() {
    let mut rig = Rig::new();
    let mut mtu_and_rate = |group| {
        let (_, record) = call(&mut rig, SET, CREATING, group, 3, (0, &[]));
        (record[38], record[42])
    };
    assert_eq!(mtu_and_rate(OTHER), (0x85, 0x87));
    assert_eq!(mtu_and_rate(BROADCAST - 1), (0x84, 0x83));
}

#[test]
fn a_refusal_echoes_its_record_and_says_why() {
    let mut rig = Rig::new();
    let site_local = (BROADCAST - 1) ^ (7 << 112);
    let cases: [(u128, u64, Field, &str); 8] = [
        (OTHER | (0x20 << 112), 0, (0, &[]), "reserved flags"),
        (0xff12_a01b << 96, 0, (0, &[]), "only the administrator"),
        (site_local, 0, (0, &[]), "its broadcast group ff15:"),
        (OTHER, 0x30, (38, &[6]), "6 is no MTU code"),
        (OTHER, 0x300, (42, &[0x90]), "cannot have the rate"),
        (
            BROADCAST - 1,
            0,
            (35, &[0]),
            "another Q_Key than the broadcast group",
        ),
        (
            BROADCAST - 1,
            0x30,
            (38, &[0x85]),
            "another MTU than the broadcast group",
        ),
        (
            BROADCAST,
            0,
            (44, &[0x10]),
            "another SL than the group has: P_Key 0xffff",
        ),
    ];
    for (group, mask, more, why) in cases {
        let (status, record) = call(&mut rig, SET, CREATING | mask, group, 3, more);
        assert_eq!((status, &record[..16]), (0x200, &group.to_be_bytes()[..]));
        assert!(rig.why.contains(why), "{}", rig.why);
    }
    assert_eq!(rig.groups.by_gid.len(), 2);
}

#[test]
fn a_leave_gives_up_only_what_is_held_and_tells_the_rest() {
    let mut rig = Rig::new();
    let mut outcome = |method, state| {
        let (status, record) = call(&mut rig, method, JOINING, BROADCAST, 3, (48, &[state]));
        (status, record[48])
    };
    assert_eq!(outcome(SET, 3), (0, 0x23));
    assert_eq!(outcome(DELETE, 6).0, 0x200);
    assert_eq!(outcome(DELETE, 2), (0, 0x21));
}

#[test]
fn a_port_joins_for_another_but_cannot_undo_that_ones_own_join() {
    let mut rig = Rig::new();
    let mut outcome = |from, method| {
        rig.from.0 = from;
        let (status, record) = call(&mut rig, method, JOINING, BROADCAST, 4, (0, &[]));
        (status, record[49] >> 7)
    };
    assert_eq!([outcome(3, SET), outcome(3, DELETE)], [(0, 1); 2]);
    assert_eq!([outcome(3, SET), outcome(4, SET)], [(0, 1), (0, 0)]);
    assert_eq!([outcome(3, SET), outcome(3, DELETE)], [(0x200, 0); 2]);

    rig.give_keys(3, &[0xffff, 0x8005]);
    let tenants = u128::from(GroupSpec::broadcast(5).mgid);
    rig.from.0 = 3;
    assert_eq!(call(&mut rig, SET, JOINING, tenants, 4, (0, &[])).0, 0x200);
    assert!(
        rig.why.ends_with("port 1 is not in partition 0x0005"),
        "{}",
        rig.why
    );
}

#[test]
fn a_group_has_a_path_for_its_partition_alone() {
    let mut rig = Rig::new();
    let mut path = |group: u128| rig.ask(GET, 0x35, 0b100, &[(8, &group.to_be_bytes())]);
    let (status, record) = path(BROADCAST);
    assert_eq!(
        (status, &record[40..42], &record[54..56]),
        (0, &[0xc0, 0][..], &[0x84, 0x83][..])
    );
    assert_eq!(path(GroupSpec::broadcast(5).mgid.into()).0, 0x300);
}
