// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use proptest::prelude::*;
use proto::rds::{
    connect::{Ends, Refusal, Terms, Version},
    Framing,
};

fn ends(local: &str, remote: &str) -> Ends {
    Ends {
        local: local.parse().unwrap(),
        remote: remote.parse().unwrap(),
    }
}

fn far_side(ends: Ends) -> Ends {
    Ends {
        local: ends.remote,
        remote: ends.local,
    }
}

fn any_ends() -> impl Strategy<Value = Ends> {
    let v4 = |host: u16| IpAddr::from(Ipv4Addr::from(0x0a00_0000 | u32::from(host)));
    let v6 = |host| IpAddr::from(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host));
    any::<(bool, u16, u16)>().prop_map(move |(is_v4, a, b)| {
        let (local, remote) = if is_v4 {
            (v4(a), v4(b))
        } else {
            (v6(a), v6(b))
        };
        Ends { local, remote }
    })
}

fn any_version() -> impl Strategy<Value = Version> {
    prop::sample::select(vec![Version::V3_1, Version::V4_0, Version::V4_1])
}

#[test]
fn the_layout_is_that_of_rds_rdma() {
    let mut expected = vec![192, 0, 2, 1, 192, 0, 2, 2, 4, 1, 0, 3, 9];
    expected.resize(32, 0);
    assert_eq!(
        ends("192.0.2.1", "192.0.2.2")
            .encode(&Terms::plain(Version::V4_1, 9))
            .as_slice(),
        expected
    );

    let v6 = ends("2001:db8::1", "2001:db8::2").encode(&Terms::plain(Version::V3_1, 0));
    assert_eq!(v6.as_slice().len(), 56);
    assert_eq!(v6.as_slice()[31..36], [2, 3, 1, 0, 3]);
}

#[test]
fn credits_and_packing_are_offered_in_the_last_eight_bytes() {
    let here = ends("192.0.2.1", "192.0.2.2");
    let plain = Terms::plain(Version::V4_1, 0);
    let ours = Terms {
        credit: 0x0102_0304,
        packed_frame: Some(32768),
        ..plain
    };
    let data = far_side(here).encode(&ours).as_slice().to_vec();
    assert_eq!(data[24..], [1, 2, 3, 4, b'R', b'I', 1, 15]);
    assert_eq!(here.negotiate(&data), Ok(ours));

    let frame_with = |tail: &[u8; 4]| {
        let theirs = here.conclude(&[&data[..28], tail].concat()).unwrap();
        ours.framing(&theirs)
    };
    assert_eq!(frame_with(b"RI\xff\x0d"), (Framing::Packed, 8192));
    assert_eq!(frame_with(b"RI\x01\x14"), (Framing::Packed, 1 << 20));
    let paged = Terms {
        takes_pages: true,
        ..ours
    };
    assert_eq!(
        far_side(here).encode(&paged).as_slice()[28..],
        *b"RI\x03\x0f"
    );
    for (tail, framing) in [
        (b"RI\x03\x0f", Framing::Paged),
        (b"RI\x01\x0f", Framing::Packed),
        (b"RI\x02\x0f", Framing::Single),
    ] {
        let theirs = here.conclude(&[&data[..28], tail].concat()).unwrap();
        assert_eq!(paged.framing(&theirs).0, framing, "{tail:?}");
    }
    for tail in [
        b"\0\0\0\0",
        b"RJ\x01\x0f",
        b"RI\xfe\x0f",
        b"RI\x01\x0c",
        b"RI\x01\xff",
    ] {
        assert_eq!(frame_with(tail), (Framing::Single, 4144), "{tail:?}");
    }
    assert_eq!(plain.framing(&ours), (Framing::Single, 4144));
}

#[test]
fn versions_are_chosen_as_rds_rdma_chooses_them() {
    let here = ends("192.0.2.1", "192.0.2.2");
    let choose = |major, minor, mask| {
        let mut request = far_side(here)
            .encode(&Terms::plain(Version(major, minor), 0))
            .as_slice()
            .to_vec();
        request[11] = mask;
        request[28..].fill(0);
        here.negotiate(&request).ok().map(|terms| terms.version)
    };
    assert_eq!(choose(4, 1, 0b11), Some(Version::V4_1));
    assert_eq!(choose(4, 2, 0b111), Some(Version::V4_1));
    assert_eq!(choose(4, 0, 0b01), Some(Version::V4_0));
    assert_eq!(choose(3, 1, 0b11), Some(Version::V3_1));
    assert_eq!(choose(0, 0, 0), Some(Version::V4_0));
    assert_eq!(
        [choose(4, 2, 0b100), choose(3, 0, 0b11), choose(5, 0, 0b11)],
        [None; 3]
    );
}

#[test]
fn rejections_lead_to_both_versions_in_turn() {
    assert_eq!(Version::V4_1.after_rejection(0), Version::V3_1);
    assert_eq!(Version::V3_1.after_rejection(0), Version::V4_1);
    assert_eq!(Version::V4_1.after_rejection(1), Version::V4_1);
}

#[test]
fn a_peer_must_be_a_host() {
    let v4 = ["0.0.0.0", "127.0.0.1", "224.0.0.1", "255.255.255.255"]
        .map(|peer| ends("192.0.2.1", peer));
    let v6 = ["::", "::1", "ff02::1", "::ffff:192.0.2.2"].map(|peer| ends("2001:db8::1", peer));
    for here in v4.into_iter().chain(v6) {
        let request = far_side(here).encode(&Terms::plain(Version::V4_1, 0));
        assert_eq!(
            here.negotiate(request.as_slice()),
            Err(Refusal::Addresses),
            "{here:?}"
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn both_sides_agree(here in any_ends(), proposed in any_version(), tos: u8, padding: Vec<u8>) {
        let request = far_side(here).encode(&Terms::plain(proposed, tos));
        let request = [request.as_slice(), &padding].concat();
        // Two rust_ib hosts settle on the newest, whatever a lost race had one propose.
        let terms = Terms::plain(Version::V4_1, tos);
        let reply = here.encode(&terms);
        prop_assert_eq!(here.negotiate(&request), Ok(terms));
        prop_assert_eq!(far_side(here).conclude(reply.as_slice()), Ok(terms));
    }

    #[test]
    fn short_data_is_refused(here in any_ends(), length: prop::sample::Index) {
        let whole = far_side(here).encode(&Terms::plain(Version::V4_1, 0));
        let data = &whole.as_slice()[..length.index(whole.as_slice().len())];
        prop_assert_eq!(here.negotiate(data), Err(Refusal::Short));
        prop_assert_eq!(here.conclude(data), Err(Refusal::Short));
    }

    #[test]
    fn other_addresses_are_refused(here in any_ends(), bit: prop::sample::Index) {
        let mut data = far_side(here).encode(&Terms::plain(Version::V4_1, 0)).as_slice().to_vec();
        let bit = bit.index((data.len() - 24) * 8);
        data[bit / 8] ^= 1 << (bit % 8);
        prop_assert_eq!(here.negotiate(&data), Err(Refusal::Addresses));
        prop_assert_eq!(here.conclude(&data), Err(Refusal::Addresses));
    }

    #[test]
    fn no_terms_lead_to_an_unknown_version(
        here in any_ends(), major in 0..6u8, minor in 0..3u8, rest: [u8; 22]
    ) {
        let terms = Terms::plain(Version(major, minor), 0);
        let mut data = far_side(here).encode(&terms).as_slice().to_vec();
        data.splice(data.len() - rest.len().., rest);
        let results = [here.negotiate(&data), here.conclude(&data)];
        for Terms { version, .. } in results.into_iter().flatten() {
            prop_assert!([Version::V3_1, Version::V4_0, Version::V4_1].contains(&version));
        }
    }
}
