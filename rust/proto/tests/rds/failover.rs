// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The formats and proofs of failover, and the choices that need more ports than the simulator has.

use proto::rds::connect::{Ends, Terms, Version};
use proto::rds::failover::{Call, Failover, Kind, Partner, Path, Unproven};
use proto::rds::header::{Header, FLAG_NOTE};
use proto::rds::note::{Gid, Key, Note, Port};
use std::hash::{DefaultHasher, Hash, Hasher};

fn hash(key: &Key, text: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (key, text).hash(&mut hasher);
    hasher.finish()
}

fn gid(number: u8) -> Gid {
    ((0xfe80 << 112) | u128::from(number)).to_be_bytes()
}

/// The tens of its number are its host's, and from 2 on its units are on a second adapter.
fn port(number: u8) -> Port {
    Port {
        gid: gid(number),
        lid: number.into(),
        mtu: 4,
        is_active: true,
        is_on_home_adapter: number % 10 < 2,
    }
}

fn path(numbers: [u8; 2]) -> Path {
    Path {
        gids: numbers.map(gid),
        lids: numbers.map(u16::from),
    }
}

struct End(Failover, Partner);

impl End {
    fn new(numbers: &[u8]) -> Self {
        let mut partner = Partner::new(hash, [numbers[0]; 16]);
        partner.set_ours(std::array::from_fn(|at| numbers.get(at).copied().map(port)));
        Self(Failover::default(), partner)
    }

    fn tell(&self, other: &mut Self) {
        for note in (0..).map_while(|index| self.0.note(&self.1, index)) {
            other
                .0
                .hear(&mut other.1, Note::of(&note.header()).unwrap());
        }
    }

    fn open(&self, data: &[u8], numbers: [u8; 2]) -> Option<Call> {
        self.1.open(&Unproven::of(data)?, path(numbers))
    }

    fn spare(&self) -> Option<[Gid; 2]> {
        let ports = self.1.ports(self.0.spare(&self.1)?)?;
        Some(ports.map(|it| it.gid))
    }
}

fn acquainted(near: &[u8], far: &[u8]) -> [End; 2] {
    let [mut first, mut second] = [near, far].map(End::new);
    for (end, homes) in [
        (&mut first, [near[0], far[0]]),
        (&mut second, [far[0], near[0]]),
    ] {
        end.0
            .meet(&mut end.1, Some(gid(homes[1])), || [homes[0]; 16]);
        end.0.connected(homes.map(gid), &end.1);
    }
    first.tell(&mut second);
    second.tell(&mut first);
    [first, second]
}

fn claim(serial: u32) -> Call {
    let [local, remote] = [1, 2].map(|host| [192, 0, 2, host].into());
    Call {
        kind: Kind::Claim,
        ends: Ends { local, remote },
        terms: Terms {
            packed_frame: Some(32768),
            fails_over: true,
            ..Terms::plain(Version::V4_1, 9)
        },
        serial,
        echo: 0,
        active: 0,
    }
}

#[test]
fn a_call_and_the_notes_have_the_documented_layout() {
    let [near, _] = acquainted(&[10, 11], &[20, 21]);
    let data = near.1.seal(&claim(0x0102_0304), path([11, 21])).unwrap();
    assert_eq!(
        data[..16],
        [0, 4, 9, 5, 15, 3, 0, 0, 1, 2, 3, 4, 0, 0, 0, 0]
    );
    assert_eq!(data[26..32], [0xff, 0xff, 192, 0, 2, 1]);
    assert_eq!(data[42..48], [0xff, 0xff, 192, 0, 2, 2]);
    let text = [
        &data[..48],
        &[0; 8],
        &gid(11),
        &gid(21),
        &[0, 11, 0, 21],
        &[10; 16],
    ]
    .concat();
    assert_eq!(data[48..], hash(&[20; 16], &text).to_be_bytes());

    let bytes = |index| near.0.note(&near.1, index).unwrap().header().to_bytes();
    assert_eq!(
        (bytes(0)[0], bytes(0)[24], &bytes(0)[32..]),
        (1, 0x80, &[10; 16][..])
    );
    assert_eq!(bytes(2)[..8], [2, 3, 1, 2, 0, 11, 4, 0]);
    assert_eq!(bytes(2)[32..], gid(11));
}

#[test]
fn a_note_needs_its_flag_and_a_known_kind() {
    let mut header = Note::Pause.header();
    assert_eq!(Note::of(&header), Some(Note::Pause));
    header.flags = 0;
    assert_eq!(Note::of(&header), None);
    let mut unknown = Header::greeting(9 << 56);
    unknown.flags = FLAG_NOTE;
    assert_eq!(Note::of(&unknown), None);
}

#[test]
fn a_proof_holds_only_for_its_bytes_its_path_and_its_direction() {
    let [near, far] = acquainted(&[10, 11], &[20, 21]);
    let data = near.1.seal(&claim(1), path([11, 21])).unwrap();
    let opened = far.open(&data, [21, 11]).unwrap();
    assert_eq!(
        (opened.terms, opened.ends.local),
        (claim(1).terms, claim(1).ends.remote)
    );

    for bit in 0..8 * data.len() {
        let mut changed = data;
        changed[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(far.open(&changed, [21, 11]), None, "bit {bit}");
    }
    assert_eq!(far.open(&data, [21, 30]), None);
    assert_eq!(far.open(&data, [20, 11]), None);
    assert_eq!(near.open(&data, [11, 21]), None);
    let from_another_lid = Path {
        lids: [21, 30],
        ..path([21, 11])
    };
    assert_eq!(
        far.1.open(&Unproven::of(&data).unwrap(), from_another_lid),
        None
    );
}

#[test]
fn a_call_to_a_port_outside_the_partition_is_refused() {
    let [near, far] = acquainted(&[10, 11], &[20]);
    assert_eq!(
        far.open(&near.1.seal(&claim(1), path([11, 21])).unwrap(), [21, 11]),
        None
    );
}

#[test]
fn a_claim_counts_once() {
    let [near, mut far] = acquainted(&[10, 11], &[20, 21]);
    let admitted = [2, 2, 1, 3].map(|serial| {
        let call = far.open(
            &near.1.seal(&claim(serial), path([11, 21])).unwrap(),
            [21, 11],
        );
        far.0.admit(0, &mut far.1, &call.unwrap(), path([21, 11]))
    });
    assert_eq!(admitted, [true, false, false, true]);
}

#[test]
fn a_former_owner_of_the_address_can_neither_claim_nor_learn_the_new_key() {
    let [near, mut far] = acquainted(&[10, 11], &[20, 21]);
    let data = near.1.seal(&claim(1), path([11, 21])).unwrap();
    far.1
        .locate(gid(11), || unreachable!("it is the same host"));
    assert!(far.open(&data, [21, 11]).is_some());

    far.1.locate(gid(30), || [7; 16]);
    near.tell(&mut far);
    assert_eq!(far.open(&data, [21, 11]), None);
    assert_eq!(far.0.note(&far.1, 0), None);
    assert!(!far.1.has_choice());
}

#[test]
fn the_spare_keeps_the_adapters_and_then_shares_no_port() {
    let spare = |near: &[u8], far: &[u8]| acquainted(near, far)[0].spare();
    assert_eq!(spare(&[10, 11, 12], &[20, 21, 22]), Some([11, 21].map(gid)));
    assert_eq!(spare(&[10, 11, 12], &[20, 22]), Some([11, 20].map(gid)));
    assert_eq!(spare(&[10, 12], &[20]), Some([12, 20].map(gid)));
    assert_eq!(spare(&[10], &[20]), None);
}

#[test]
fn a_port_in_another_subnet_is_no_spare() {
    let [mut near, _] = acquainted(&[10, 11], &[20]);
    let mut elsewhere = port(11);
    elsewhere.gid[7] = 1;
    near.1
        .set_ours([Some(port(10)), Some(elsewhere), None, None]);
    assert_eq!(near.spare(), None);
}
