// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use crate::common::seeded;
use proptest::prelude::*;
use proto::mad::{
    abi::{Batch, Fit, Header, QueueSizes, RegisterAgent, RegisterAgent2},
    head::{Class, Common, Head},
    registration::{Refusal, Registration},
    Qp,
};
use zerocopy::{transmute, IntoBytes};

/// The request as each ioctl lays it out.
fn both_layouts(qpn: u8, class: u8, methods: u128, oui: [u8; 3]) -> ([u8; 28], [u8; 40]) {
    let (mut old, mut new) = ([0; 28], [0; 40]);
    old[4..20].copy_from_slice(&methods.to_le_bytes());
    old[20..27].copy_from_slice(&[qpn, class, 2, oui[0], oui[1], oui[2], 1]);
    new[4..10].copy_from_slice(&[qpn, 0, 0, 0, class, 2]);
    new[16..32].copy_from_slice(&methods.to_le_bytes());
    new[32..37].copy_from_slice(&[oui[2], oui[1], oui[0], 0, 1]);
    (old, new)
}

#[test]
fn each_invalid_registration_has_its_reason() {
    let sound = Registration {
        qp: Qp::Gsi,
        class: Class(0x30),
        class_version: 1,
        methods: 2,
        oui: 1,
        rmpp_version: 1,
        user_rmpp: true,
    };
    let reason = |spoil: fn(&mut Registration)| {
        let mut spoilt = sound;
        spoil(&mut spoilt);
        spoilt.explain_invalid()
    };
    assert_eq!(reason(|_| ()), Refusal::Owned);
    assert_eq!(reason(|it| it.class_version = 0x82), Refusal::Owned);
    assert_eq!(reason(|it| it.class_version = 0x83), Refusal::UnknownClass);
    assert_eq!(reason(|it| it.class.0 = 0x50), Refusal::UnknownClass);
    assert_eq!(reason(|it| it.class.0 = 0), Refusal::UserRmppWithoutClass);
    assert_eq!(reason(|it| it.class.0 = 4), Refusal::NoRmppInClass);
    assert_eq!(reason(|it| it.rmpp_version = 2), Refusal::RmppVersion(2));
    assert_eq!(reason(|it| it.oui = 0), Refusal::NoOui);
    assert_eq!(reason(|it| it.qp = Qp::Smi), Refusal::WrongQp);
}

#[test]
fn responses_are_told_from_requests() {
    let is_response = |class, method, modifier| {
        let mut bytes = [0u8; 24];
        (bytes[1], bytes[3], bytes[23]) = (class, method, modifier);
        let common: Common = transmute!(bytes);
        common.is_response()
    };
    assert!(is_response(3, 0x81, 0) && is_response(1, 7, 0) && is_response(5, 3, 1));
    assert!(!is_response(3, 1, 1) && !is_response(1, 5, 0) && !is_response(5, 3, 2));
}

#[test]
fn a_read_gives_all_or_one_segment_or_nothing() {
    assert_eq!(Fit::of(40, 256, 39), Fit::Nothing);
    assert_eq!(Fit::of(40, 256, 40), Fit::Whole);
    assert_eq!(Fit::of(257, 256, 255), Fit::Nothing);
    assert_eq!(Fit::of(257, 256, 256), Fit::FirstSegment);
    assert_eq!(Fit::of(257, 256, 257), Fit::Whole);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn both_ioctls_mean_the_same(qpn in 0..3u8, class: u8, methods: u128, oui: [u8; 3]) {
        let (old, new) = both_layouts(qpn, class, methods, oui);
        let (old, new): (RegisterAgent, RegisterAgent2) = (transmute!(old), transmute!(new));
        let parsed = Registration::try_from(old);
        prop_assert_eq!(parsed, new.try_into());
        let fields = parsed.map(|it| (it.class.0, it.methods, it.oui_bytes()));
        let wanted = match qpn {
            2 => Err(Refusal::NotManagementQp(2)),
            _ => Ok((class, methods, Ok(oui))),
        };
        prop_assert_eq!(fields, wanted);
    }

    #[test]
    fn routing_changes_only_a_requests_upper_transaction_half(bytes: [u8; 24], agent: u32) {
        let mut common: Common = transmute!(bytes);
        let mut wanted = bytes;
        if !common.is_response() {
            wanted[8..12].copy_from_slice(&agent.to_be_bytes());
        }
        common.route_reply_to(agent);
        prop_assert_eq!(common.as_bytes(), wanted);
    }

    #[test]
    fn rmpp_needs_its_class_and_its_flag(start: [u8; 32]) {
        let mut bytes = [0; 36];
        bytes[..32].copy_from_slice(&start);
        let head: Head = transmute!(bytes);
        let class_has_it = matches!(bytes[1], 0x03 | 0x06 | 0x10 | 0x12 | 0x30..=0x4f);
        prop_assert_eq!(head.is_rmpp(), class_has_it && bytes[26] % 2 == 1);
    }

    #[test]
    fn a_peer_is_its_gid_or_else_its_lid(first: [bool; 3], second: [bool; 3]) {
        let header = |[global, lid, gid]: [bool; 3]| Header {
            grh_present: u8::from(global) * 2,
            lid: u16::from(lid).into(),
            gid: [gid.into(); 16],
            ..Header::default()
        };
        let peer = |[global, lid, gid]: [bool; 3]| (global, if global { gid } else { lid });
        prop_assert_eq!(header(first).same_peer(&header(second)), peer(first) == peer(second));
    }

    #[test]
    fn records_are_aligned_and_do_not_overlap(offset: u32, length: u32) {
        let end = offset as usize + length as usize;
        let next = Batch::next_offset(offset as usize, length as usize);
        prop_assert!(next % 8 == 0 && (end..end + 8).contains(&next));
        prop_assert_eq!(Batch::next_offset(usize::MAX - 6, length as usize), usize::MAX);
    }

    #[test]
    fn every_reserved_bit_is_refused(word in 4..8usize, bit in 0..32u32) {
        let mut words = [0u32; 8];
        words[word] = 1u32 << bit;
        let (batch, sizes): (Batch, QueueSizes) = (transmute!(words), transmute!(words));
        prop_assert_eq!(batch.is_valid(), (word, bit) == (4, 0));
        prop_assert_eq!(sizes.checked(), None);
    }
}

/// The values are what the C compiler makes of the two headers.
#[test]
fn the_ioctls_have_their_released_numbers() {
    use proto::mad::ioctl::*;
    assert_eq!(
        [
            REGISTER_AGENT,
            UNREGISTER_AGENT,
            ENABLE_PKEY,
            REGISTER_AGENT2
        ],
        [0xc01c_1b01, 0x4004_1b02, 0x1b03, 0xc028_1b04]
    );
    assert_eq!(
        [SEND_BATCH, RECEIVE_BATCH, SET_QUEUES],
        [0x4020_1bc0, 0x4020_1bc1, 0x4020_1bc2]
    );
}
