// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Requests are written byte by byte, as the standard lays them out.

mod groups;
mod registrations;

use super::{method::*, *};
use crate::{
    group_spec::GroupSpec, multicast::Origin, routing::Router, settings::Settings,
    smp_queue::SmpQueue, topologies::Builder,
};
use mad_port::smp::MAD_SIZE;
use zerocopy::FromZeros;

const BROADCAST: u128 = 0xff12_401b_ffff_0000_0000_0000_ffff_ffff;

/// Switches with LIDs 1 and 2, a host on each with LIDs 3 and 4, and a 1x link between them.
struct Rig {
    subnet: Subnet,
    tables: Tables,
    groups: Groups,
    store: Store,
    settings: Settings,
    now: Instant,
    /// The LID and the SA key of the requester.
    from: (u16, u64),
    /// Why the last request was refused.
    why: String,
}

impl Rig {
    fn new() -> Self {
        let mut builder = Builder::with_switches(2);
        builder.link(0, 1);
        for node in 0..2 {
            builder.host(node);
            builder.0[PortId { node, number: 1 }]
                .info
                .as_mut()
                .unwrap()
                .width_active = 1;
            builder.0[node]
                .switch
                .as_mut()
                .unwrap()
                .linear_capacity
                .set(64);
        }
        let (subnet, settings) = (builder.finish(), Settings::of(""));
        let (mut tables, mut groups) = (Tables::default(), Groups::default());
        for (id, table) in Router::new(settings.routing_engine, Vec::new())
            .route(&subnet, |_| false, |_| &[])
            .tables
        {
            tables.write_unicast(&mut SmpQueue::new(0, &settings), id, &subnet[id], table, 0);
        }
        for pkey in [0xffff, 0x8005] {
            let spec = GroupSpec::broadcast(pkey);
            groups.create(spec.into(), Origin::Declared);
        }
        Self {
            subnet,
            tables,
            groups,
            store: Store::default(),
            settings,
            now: Instant::now(),
            from: (3, 0),
            why: String::new(),
        }
    }

    fn give_keys(&mut self, lid: u16, keys: &[u16]) {
        let port = self.subnet.owner_of(lid).unwrap();
        self.subnet[port].pkeys = Some(keys.iter().copied().collect());
    }

    fn answer(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let settings = &self.settings;
        let reply = Sa {
            subnet: &self.subnet,
            tables: &self.tables,
            groups: &mut self.groups,
            store: &mut self.store,
            parameters: &Parameters::new(settings, false, &BTreeMap::new()),
            now: self.now,
            address: UmadHeader {
                qpn: 7.into(),
                ..UmadHeader::default()
            },
            levels: &[(5, 2)].into(),
            qos: &settings.qos,
            qos_policy: None,
            key: 1,
            requester: self.subnet.owner_of(self.from.0),
            is_requester_an_sm: false,
            own: SmInfo::new_zeroed(),
            remote_sms: &[],
        }
        .answer(request);
        match reply {
            Reply::Answer(answer, refused) => {
                self.why = refused.unwrap_or_default().1;
                Some(answer)
            }
            Reply::Later(_) => Some(vec![0; MAD_SIZE]),
            Reply::WrongKey | Reply::TooShort => None,
        }
    }

    /// Returns the status and the records.
    fn ask(
        &mut self,
        method: u8,
        attribute: u8,
        mask: u64,
        fields: &[(usize, &[u8])],
    ) -> (u16, Vec<u8>) {
        let mut request = [0; MAD_SIZE];
        (request[..4]).copy_from_slice(&[1, 3, 2, method]);
        request[17] = attribute;
        request[36..44].copy_from_slice(&self.from.1.to_be_bytes());
        request[48..56].copy_from_slice(&mask.to_be_bytes());
        for (at, bytes) in fields {
            request[56 + at..][..bytes.len()].copy_from_slice(bytes);
        }
        let answer = self.answer(&request).unwrap();
        (
            u16::from_be_bytes([answer[4], answer[5]]),
            answer[56..].into(),
        )
    }
}

fn gid(guid: u128) -> [u8; 16] {
    ((0xfe80 << 112) | guid).to_be_bytes()
}

#[test]
fn a_path_has_the_least_rate_on_its_way_and_meets_the_wishes() {
    let mut rig = Rig::new();
    let mut path = |mask: u64, more: (usize, &[u8])| {
        rig.ask(
            GET,
            0x35,
            0b1100 | mask,
            &[(8, &gid(4)), (24, &gid(3)), more],
        )
    };
    let (status, record) = path(0, (0, &[]));
    assert_eq!(
        (status, &record[40..44], &record[54..57]),
        (0, &[0, 4, 0, 3][..], &[0x85, 0x83, 0x92][..])
    );
    assert_eq!(
        path(3 << 16, (54, &[0x44])).1[54],
        0x83,
        "an MTU below 2048"
    );
    assert_eq!(
        path(3 << 18, (55, &[0x03])).0,
        0x300,
        "a rate above 10 Gb/s"
    );
    assert_eq!(
        path(1 << 13, (50, &[0x80, 1])).0,
        0x300,
        "another partition"
    );
    assert_eq!(path(3 << 16, (54, &[6])).0, 0x200, "no MTU's code");
    assert_eq!(path(0, (8, &gid(9))).0, 0x300);
    assert_eq!(rig.why, "no port has the GID fe80::9");
    let to_itself = rig.ask(GET, 0x35, 0b11_0000, &[(41, &[1, 0, 1])]);
    assert_eq!(to_itself.1[55], 0x87, "a switch's best link has 40 Gb/s");
    assert_eq!(rig.ask(GET_TABLE, 0x35, 0, &[]).1.len(), 16 * 64);
}

#[test]
fn a_group_is_created_joined_and_removed_by_the_rules() {
    let mut rig = Rig::new();
    let (least, creating, other) = (0x1_0003, 0x1_30c7, (BROADCAST - 1).to_be_bytes());
    let mut call = |method, mask, group: &[u8], port, state| {
        rig.ask(
            method,
            0x38,
            mask,
            &[
                (0, group),
                (16, &gid(port)),
                (34, &[0x0b, 0x1b]),
                (40, &[0xff; 2]),
                (48, &[state]),
            ],
        )
    };
    let (status, record) = call(SET, least, &BROADCAST.to_be_bytes(), 3, 1);
    assert_eq!(
        (status, &record[32..39]),
        (0, &[0, 0, 0x0b, 0x1b, 0xc0, 0, 0x84][..])
    );
    assert_eq!(call(SET, least, &other, 3, 1).0, 0x600);
    assert_eq!(call(SET, creating, &other, 3, 2).0, 0x200, "by a listener");
    assert_eq!(call(SET, creating, &other, 3, 1).1[36..38], [0xc0, 2]);
    assert_eq!(call(GET_TABLE, 0, &[], 0, 0).1.len(), 2 * 56);
    for group in [other, BROADCAST.to_be_bytes()] {
        assert_eq!(
            [0; 2].map(|_| call(DELETE, least, &group, 3, 1).0),
            [0, 0x200]
        );
    }
    assert_eq!(call(GET_TABLE, 0, &[], 0, 0).1.len(), 56);
}

#[test]
fn tables_are_filtered_and_the_rest_is_not_supported() {
    let mut rig = Rig::new();
    assert_eq!(
        rig.ask(GET_TABLE, 0x11, 1 << 4, &[(6, &[2])]).1.len(),
        2 * 112,
        "switches"
    );
    assert_eq!(
        rig.ask(GET_TABLE, 0x20, 1, &[(1, &[1])]).1.len(),
        2 * 8,
        "links from LID 1"
    );
    assert_eq!(rig.ask(GET, 0x11, 0, &[]).0, 0x400);
    assert_eq!(rig.ask(GET_TABLE, 0x3b, 0, &[]).0, 0x0c);
    assert_eq!(rig.ask(SET, 0x11, 0, &[]).0, 0x0c);
    assert_eq!(rig.ask(GET_TRACE_TABLE, 0x39, 0, &[]).0, 0x08);
}

#[test]
fn any_request_gets_an_answer_unless_it_is_too_short() {
    let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(1));
    for _ in 0..60_000 {
        let mut request: Vec<_> = (0..MAD_SIZE)
            .map(|_| {
                rng.choice([0, 0, 0, 1, 3, 0xff, rng.clone().u8(..)])
                    .unwrap()
            })
            .collect();
        request[..4].copy_from_slice(&[1, 3, 2, rng.choice(ALL).unwrap()]);
        request[16..18].copy_from_slice(&[
            0,
            rng.choice(
                (1..4)
                    .chain(0x11..0x21)
                    .chain(0x30..0x3b)
                    .chain([0xf3])
                    .collect::<Vec<_>>(),
            )
            .unwrap(),
        ]);
        request[36..44].copy_from_slice(&rng.u64(..2).to_be_bytes());
        request[48..56].copy_from_slice(&(rng.u64(..) >> rng.u32(40..64)).to_be_bytes());
        request[72..88].copy_from_slice(&gid(3));
        request.truncate(rng.usize(..4 * MAD_SIZE));
        assert_eq!(rig.answer(&request).is_some(), request.len() >= 56);
    }
}

#[test]
fn a_limited_member_learns_nothing_of_another() {
    let mut rig = Rig::new();
    rig.give_keys(2, &[0x7fff]);
    rig.give_keys(3, &[0x7fff]);
    rig.give_keys(4, &[0x7fff, 0x8005]);
    let mut count = |attribute, size| rig.ask(GET_TABLE, attribute, 0, &[]).1.len() / size;
    // Itself and the first switch, the link between them, and the paths but that to itself.
    assert_eq!(
        [
            count(0x11, 112),
            count(0x20, 8),
            count(0x35, 64),
            count(0x38, 56)
        ],
        [2, 2, 3, 1]
    );
    assert_eq!(rig.ask(GET_TABLE, 0x12, 1, &[(1, &[4])]).1.len(), 0);
    assert_eq!(
        rig.ask(GET, 0x35, 0b1100, &[(8, &gid(4)), (24, &gid(3))]).0,
        0x300
    );
}

#[test]
fn a_partition_has_its_paths_and_groups_for_its_members_alone() {
    let mut rig = Rig::new();
    let broadcast = GroupSpec::broadcast(5).mgid.octets();
    let mut other = broadcast;
    other[15] = 1;
    let join = |rig: &mut Rig, mask, group: &[u8], qkey: &[u8]| {
        let fields: [(usize, &[u8]); 5] = [
            (0, group),
            (16, &gid(3)),
            (34, qkey),
            (40, &[0x80, 5]),
            (48, &[1]),
        ];
        rig.ask(SET, 0x38, mask, &fields).0
    };
    let outcomes = |rig: &mut Rig| {
        let (status, path) = rig.ask(
            GET,
            0x35,
            0x200c,
            &[(8, &gid(4)), (24, &gid(3)), (50, &[0x80, 5])],
        );
        let joins = [
            join(rig, 0x1_0003, &broadcast, &[]),
            join(rig, 0x1_30c7, &other, &[1, 1]),
            join(rig, 0x1_30c7, &other, &[0x0b, 0x1b]),
        ];
        (status, path[50..54].to_vec(), joins)
    };
    rig.give_keys(4, &[0xffff, 0x8005]);
    assert_eq!(outcomes(&mut rig), (0x300, vec![0x80, 5, 0, 0], [0x200; 3]));
    rig.give_keys(3, &[0xffff, 5]);
    assert_eq!(outcomes(&mut rig), (0, vec![0x80, 5, 0, 2], [0, 0x200, 0]));
}

#[test]
fn a_query_with_a_wrong_key_gets_no_answer_and_p_key_tables_need_the_right_one() {
    let mut rig = Rig::new();
    assert_eq!(rig.ask(GET, 0x33, 1, &[(1, &[4])]).0, 0x200);
    rig.from.1 = 1;
    assert_eq!(
        rig.ask(GET, 0x33, 1, &[(1, &[4])]).1[8..12],
        [0xff, 0xff, 0, 0]
    );
    let mut request = header::SaHeader::new(GET, 1, 0);
    request.key.set(2);
    assert_eq!(rig.answer(&request.with(&[])), None);
}

#[test]
fn the_first_paths_between_two_sets_share_no_port() {
    let mut rig = Rig::new();
    let gids = [1, 3, 2, 4].map(gid).concat();
    let mut lids = |count| {
        let fields: [(usize, &[u8]); 3] = [(5, &[count]), (15, &[2, 2]), (24, &gids)];
        let (status, paths) = rig.ask(GET_MULTI, 0x3a, 0x18_0040, &fields);
        assert_eq!(status, 0);
        Vec::from_iter(paths.chunks(64).map(|it| (it[43], it[41])))
    };
    assert_eq!(lids(2), [(1, 2), (3, 4)]);
    assert_eq!(lids(9), [(1, 2), (3, 4), (3, 2), (1, 4)]);
    assert_eq!(rig.ask(GET_MULTI, 0x3a, 0x8_0000, &[]).0, 0x600);
    assert_eq!(
        rig.ask(GET_MULTI, 0x3a, 0x18_0000, &[(15, &[1, 1])]).0,
        0x500
    );
}
