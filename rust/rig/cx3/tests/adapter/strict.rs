// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What hardware is allowed to do to a careless driver, and strict mode therefore does.

use crate::driver::*;
use crate::verbs::{opcode::*, status::*, *};

const LAX: Settings = Settings {
    seed: None,
    ..STRICT
};

#[test]
fn a_send_buffer_is_read_after_its_doorbell() {
    for (settings, delivered) in [(LAX, b"early"), (STRICT, b"later")] {
        let mut pair = Pair::connected(settings);
        pair.poke(A, DATA, b"early");
        pair.post(A, WRITE, 0, &[remote(0, KEY), local(0, 5)]);
        pair.poke(A, DATA, b"later");
        assert_eq!(pair.statuses(A), [OK]);
        assert_eq!(pair.peek(B, DATA, 5), delivered);
    }
}

/// When the data of a SEND land, and when its receive completes.
fn timeline(settings: Settings) -> [u128; 2] {
    let mut pair = Pair::connected(settings);
    pair.poke(A, DATA, &[1]);
    pair.post_receive(B, local(0, 1));
    pair.post(A, SEND, 0, &[local(0, 1)]);
    let mut wait_until = |happened: fn(&mut Pair) -> bool| {
        while !happened(&mut pair) {
            pair.now = pair.model.next_due().unwrap();
            pair.model.advance(pair.now);
        }
        pair.now.as_micros()
    };
    [
        wait_until(|pair| pair.peek(B, DATA, 1) == [1]),
        wait_until(|pair| !pair.poll(B).is_empty()),
    ]
}

#[test]
fn completions_are_delayed_as_the_seed_decides() {
    let [landed, completed] = timeline(STRICT);
    assert!(0 < landed && landed < completed);
    assert_eq!(timeline(STRICT), [landed, completed]);
    assert_ne!(
        timeline(Settings {
            seed: Some(2),
            ..STRICT
        }),
        [landed, completed]
    );
    assert_eq!(timeline(LAX), [0, 0]);
}

#[test]
fn only_a_fence_keeps_a_write_behind_a_read() {
    let overtaken = |fence| {
        let seeds = (0..20).filter(|&seed| {
            let mut pair = Pair::connected(Settings {
                seed: Some(seed),
                ..STRICT
            });
            pair.poke(B, DATA, b"old");
            pair.poke(A, DATA + 8, b"new");
            pair.post(A, READ, 0, &[remote(0, KEY), local(0, 3)]);
            pair.post(A, WRITE | fence, 0, &[remote(0, KEY), local(8, 3)]);
            assert_eq!(pair.statuses(A), [OK, OK]);
            pair.peek(A, DATA, 3) == b"new"
        });
        seeds.count()
    };
    assert!(overtaken(0) > 10);
    assert_eq!(overtaken(FENCED), 0);
}

#[test]
fn more_reads_than_the_responder_allows_end_the_connection() {
    for (log_requester_depth, fails) in [(1, false), (3, true)] {
        let mut pair = Pair::connected(Settings {
            log_requester_depth,
            log_responder_depth: 1,
            ..STRICT
        });
        (0..8).for_each(|_| pair.post(A, READ, 0, &[remote(0, KEY), local(0, 8)]));
        assert_eq!(pair.statuses(A).contains(&REMOTE_INVALID), fails);
        assert_eq!(pair.events(B).contains(&0x10), fails);
    }
}

#[test]
fn one_completion_too_many_fails_the_cq_and_its_qps() {
    let mut pair = Pair::connected(Settings {
        log_cq_entries: 2,
        ..STRICT
    });
    (0..4).for_each(|_| pair.post(A, WRITE, 0, &[remote(0, KEY), local(0, 8)]));
    pair.run(10);
    assert!(pair.events(A).is_empty());
    pair.post(A, WRITE, 0, &[remote(0, KEY), local(0, 8)]);
    assert_eq!(pair.statuses(A), [OK; 4]);
    assert_eq!(pair.events(A), [0x04, 0x05]);
}

#[test]
fn no_completion_follows_the_reset_of_its_qp() {
    let mut pair = Pair::connected(STRICT);
    pair.post_receive(A, local(0, 8));
    pair.must(A, 0x1e, QP, &[]);
    assert!(pair.poll(A).is_empty());
    pair.must(A, 0x2021, QP, &[]);
    assert_eq!(pair.poll(A).len(), 1);
}
