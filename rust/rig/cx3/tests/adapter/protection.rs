// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Keys, bounds and access rights, and the life of a fast registration.

use crate::driver::*;
use crate::verbs::{opcode::*, status::*, *};

const OTHER: u32 = 0x1_0100;
const LOCAL_ACCESS: u32 = 0x0c00;
const REMOTE_READ_ONLY: u32 = 0x1000;
const FREE: u32 = 3 << 28;
const FOR_FAST_REGISTRATION: u32 = (1 << 27) | (3 << 24);

#[test]
fn a_forbidden_write_changes_nothing() {
    for (access, domain, key, offset) in [
        (ALL_ACCESS, DOMAIN, OTHER + 1, 0),
        (ALL_ACCESS, DOMAIN, OTHER + 0x100, 0),
        (ALL_ACCESS, DOMAIN + 1, OTHER, 0),
        (LOCAL_ACCESS | REMOTE_READ_ONLY, DOMAIN, OTHER, 0),
        (ALL_ACCESS, DOMAIN, OTHER, DATA_BYTES - 2999),
    ] {
        let mut pair = Pair::connected(STRICT);
        pair.region(B, OTHER, access, domain);
        pair.poke(A, DATA, &[1; 3000]);
        pair.post(A, WRITE, 0, &[remote(offset, key), local(0, 3000)]);
        assert_eq!(pair.statuses(A), [REMOTE_ACCESS]);
        assert_eq!(pair.events(B), [0x11]);
        assert_eq!(pair.peek(B, DATA + offset, 3000), [0; 3000]);
    }
}

#[test]
fn a_bad_local_buffer_fails_after_the_requests_before_it() {
    let reserved_key = [8, 0x8000, 0, DATA];
    let before_the_region = [8, KEY, 0, DATA - 1];
    for (buffer, status) in [
        (reserved_key, LOCAL_PROTECTION),
        (before_the_region, LOCAL_PROTECTION),
        (local(DATA_BYTES - 7, 8), LOCAL_PROTECTION),
        (local(0, 0), LOCAL_LENGTH),
    ] {
        let mut pair = Pair::connected(STRICT);
        for buffer in [local(DATA_BYTES - 8, 8), buffer, local(0, 8)] {
            pair.post(A, WRITE, 0, &[remote(0, KEY), buffer]);
        }
        assert_eq!(pair.statuses(A), [OK, status, FLUSHED]);
    }
}

/// A pair in which `B` has a region for fast registration, with room for four pages.
fn with_free_region() -> Pair {
    let mut pair = Pair::connected(STRICT);
    pair.region(B, OTHER, FREE, DOMAIN | FOR_FAST_REGISTRATION);
    pair.poke(
        B,
        INBOX,
        &bytes(&[0, (DATA + 0x9000) | 1, 0, (DATA + 0x5000) | 1]),
    );
    pair
}

fn register(pair: &mut Pair, key: u32, length: u32) {
    pair.post(
        B,
        FAST_REGISTER,
        0,
        &[
            [0xf << 27, key, 0, INBOX],
            [0, DATA + 0xffe, 0, length],
            [0, 12, 0, 0],
        ],
    );
}

#[test]
fn a_fast_registration_maps_its_pages_until_it_is_invalidated() {
    for remotely in [false, true] {
        let mut pair = with_free_region();
        register(&mut pair, OTHER + 1, 4);
        assert_eq!(pair.statuses(B), [OK]);
        pair.poke(A, DATA, b"abcd");
        pair.post(A, WRITE, 0, &[remote(0xffe, OTHER + 1), local(0, 4)]);
        assert_eq!(pair.statuses(A), [OK]);
        assert_eq!(
            [
                pair.peek(B, DATA + 0x9ffe, 2),
                pair.peek(B, DATA + 0x5000, 2)
            ],
            [b"ab", b"cd"]
        );

        if remotely {
            pair.post_receive(B, local(0, 8));
            pair.post(A, SEND_WITH_INVALIDATE, OTHER + 1, &[]);
        } else {
            pair.post(B, LOCAL_INVALIDATE, 0, &[[0, 0, OTHER + 1, 0], [0; 4]]);
        }
        assert_eq!(pair.statuses(B), [OK]);
        pair.post(A, WRITE, 0, &[remote(0xffe, OTHER + 1), local(0, 4)]);
        assert_eq!(pair.statuses(A).last(), Some(&REMOTE_ACCESS));
    }
}

#[test]
fn a_region_must_be_invalidated_before_it_is_registered_again() {
    let mut pair = with_free_region();
    register(&mut pair, OTHER + 1, 4);
    pair.post(B, LOCAL_INVALIDATE, 0, &[[0, 0, OTHER + 1, 0], [0; 4]]);
    register(&mut pair, OTHER + 2, 4);
    register(&mut pair, OTHER + 3, 4);
    assert_eq!(pair.statuses(B), [OK, OK, OK, MEMORY_MANAGEMENT]);
}

#[test]
fn a_registration_cannot_outgrow_its_translation_entries() {
    for (length, status) in [(3 * 4096 + 2, OK), (3 * 4096 + 3, MEMORY_MANAGEMENT)] {
        let mut pair = with_free_region();
        register(&mut pair, OTHER + 1, length);
        assert_eq!(pair.statuses(B), [status]);
    }
}

#[test]
fn two_ports_talk_only_in_one_partition_with_a_full_member() {
    for (pkeys, status) in [
        ([0x8001, 0x0001], OK),
        ([0x0001, 0x0001], RETRIES),
        ([0x8001, 0x8002], RETRIES),
    ] {
        let mut pair = Pair::connected(STRICT);
        for host in [A, B] {
            pair.must(
                host,
                0x1024,
                1,
                &[(0, 0x0101_0102), (16, 0x16 << 16), (64, pkeys[host] << 16)],
            );
        }
        pair.post(A, WRITE, 0, &[remote(0, KEY), local(0, 8)]);
        assert_eq!(pair.statuses(A), [status]);
    }
}
