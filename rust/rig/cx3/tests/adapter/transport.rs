// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Reliable connections: delivery, loss, retry counts and the error state.

use crate::driver::*;
use crate::verbs::{opcode::*, status::*, *};

#[test]
fn every_operation_happens_once_and_in_order_on_a_lossy_link() {
    const ROUNDS: u32 = 12;
    const SLOT: u32 = 0x4000;
    let mut retransmissions = 0;
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut pair = Pair::connected(Settings {
            seed: (seed % 4 != 0).then_some(seed),
            ..STRICT
        });
        pair.control("drop a 1 4");
        pair.control("drop b 1 4");
        pair.control(&format!("delay b 1 {}", rng.u32(..500)));
        let mut expected = Vec::new();
        for round in 0..ROUNDS {
            let [sent, written, read, sum] = [1, 2, 3, 4].map(|nth| (4 * round + nth) * SLOT);
            for (from, to, offset) in [(A, B, sent), (A, B, written), (B, A, read)] {
                let data: Vec<u8> = (0..rng.usize(1..9000)).map(|_| rng.u8(..)).collect();
                pair.poke(from, DATA + offset, &data);
                expected.push((to, offset, data));
            }
            let length = |back: usize| expected[expected.len() - back].2.len() as u32;
            pair.post_receive(B, local(sent, SLOT));
            pair.post(A, SEND, 0, &[local(sent, length(3))]);
            pair.post(
                A,
                WRITE,
                0,
                &[remote(written, KEY), local(written, length(2))],
            );
            pair.post(A, READ, 0, &[remote(read, KEY), local(read, length(1))]);
            pair.post(
                A,
                FETCH_ADD,
                0,
                &[remote(0, KEY), [0, 1, 0, 0], local(sum, 8)],
            );
            expected.push((A, sum, u64::from(round).to_le_bytes().to_vec()));
        }
        assert_eq!(pair.statuses(A), [OK; 4 * ROUNDS as usize], "seed {seed}");
        assert_eq!(pair.statuses(B), [OK; ROUNDS as usize], "seed {seed}");
        for (host, offset, data) in expected {
            assert!(
                pair.peek(host, DATA + offset, data.len()) == data,
                "seed {seed}, offset {offset:#x}"
            );
        }
        retransmissions += pair.counter(A, "retransmissions");
    }
    assert!(retransmissions > 400);
}

#[test]
fn messages_longer_than_the_window_arrive_whole() {
    let mut pair = Pair::connected(STRICT);
    let half = DATA_BYTES / 2;
    let data: Vec<u8> = (0..half).map(|at| (at % 251) as u8).collect();
    pair.poke(A, DATA, &data);
    pair.post(
        A,
        WRITE,
        0,
        &[remote(0, KEY), local(0, 5), local(5, half - 5)],
    );
    pair.post(A, READ, 0, &[remote(0, KEY), local(half, half)]);
    assert_eq!(pair.statuses(A), [OK, OK]);
    assert!(pair.peek(A, DATA + half, data.len()) == data);
    assert_eq!(pair.counter(A, "largest_send_list"), 2);
}

#[test]
fn the_retry_count_is_exact() {
    for retries in [0, 3, 7] {
        for (lost, outcome) in [(retries, OK), (retries + 1, RETRIES)] {
            let mut pair = Pair::connected(Settings { retries, ..STRICT });
            pair.control(&format!("drop a 1 100 --count {lost}"));
            pair.post(A, WRITE, 0, &[remote(0, KEY), local(0, 8)]);
            assert_eq!(pair.statuses(A), [outcome]);
        }
    }
}

#[test]
fn the_rnr_retry_count_is_exact() {
    for rnr_retries in [0, 1, 6] {
        let mut pair = Pair::connected(Settings {
            rnr_retries,
            ..STRICT
        });
        pair.post(A, SEND, 0, &[local(0, 8)]);
        pair.post(A, SEND, 0, &[local(0, 8)]);
        assert_eq!(pair.statuses(A), [RNR_RETRIES, FLUSHED]);
        assert_eq!(pair.counter(B, "rnr_naks_sent"), u64::from(rnr_retries) + 1);
    }
}

#[test]
fn seven_rnr_retries_mean_for_ever() {
    let mut pair = Pair::connected(STRICT);
    pair.post(A, SEND, 0, &[local(0, 8)]);
    assert!(pair.statuses(A).is_empty());
    pair.post_receive(B, local(0, 8));
    assert_eq!(pair.statuses(A), [OK]);
}

#[test]
fn the_error_state_flushes_what_was_posted_before_and_after() {
    let mut pair = Pair::connected(STRICT);
    pair.post_receive(A, local(0, 8));
    pair.post(A, SEND, 0, &[local(0, 8)]);
    pair.must(A, 0x1e, QP, &[]);
    assert_eq!(pair.statuses(A), [FLUSHED; 2]);
    pair.post_receive(A, local(0, 8));
    assert_eq!(pair.statuses(A), [FLUSHED]);
    pair.post(A, SEND, 0, &[local(0, 8)]);
    assert_eq!(pair.statuses(A), [FLUSHED]);
}

#[test]
fn a_short_receive_fails_at_both_ends() {
    let mut pair = Pair::connected(STRICT);
    pair.post_receive(B, local(0, 7));
    pair.post(A, SEND, 0, &[local(0, 8)]);
    assert_eq!(
        (pair.statuses(A), pair.statuses(B)),
        (vec![REMOTE_INVALID], vec![LOCAL_LENGTH])
    );
}

#[test]
fn masked_atomics_honour_their_masks() {
    let mut pair = Pair::connected(STRICT);
    pair.poke(B, DATA, &0x12ff_u64.to_le_bytes());
    pair.post(
        A,
        MASKED_FETCH_ADD,
        0,
        &[remote(0, KEY), [0, 2, 0, 0x80], local(0, 8)],
    );
    pair.post(
        A,
        MASKED_COMPARE_SWAP,
        0,
        &[
            remote(0, KEY),
            [0, 0x5678, 0, 0x9901],
            [0, 0xff00, 0, 0xff],
            local(8, 8),
        ],
    );
    assert_eq!(pair.statuses(A), [OK, OK]);
    assert_eq!(
        pair.peek(A, DATA, 16),
        [0x12ff_u64.to_le_bytes(), 0x1201_u64.to_le_bytes()].concat()
    );
    assert_eq!(pair.peek(B, DATA, 8), 0x5601_u64.to_le_bytes());
}

#[test]
fn a_message_goes_inline_only_if_it_fits_the_descriptor() {
    let mut pair = Pair::connected(Settings {
        inline_receive: true,
        ..STRICT
    });
    pair.poke(A, DATA, &[7; 65]);
    for length in [RECEIVE_STRIDE, RECEIVE_STRIDE + 1] {
        pair.post_receive(B, local(length << 8, 100));
        pair.post(A, SEND, 0, &[local(0, length)]);
    }
    pair.run(10);
    assert_eq!(
        pair.poll(B)
            .iter()
            .map(|entry| entry[31] & 0x20)
            .collect::<Vec<_>>(),
        [0x20, 0]
    );
    assert_eq!(pair.peek(B, RECEIVE_RING, 64), [7; 64]);
    assert_eq!(pair.peek(B, DATA + (64 << 8), 64), [0; 64]);
    assert_eq!(pair.peek(B, DATA + (65 << 8), 65), [7; 65]);
}

#[test]
fn a_delayed_link_holds_packets_for_that_long() {
    let mut pair = Pair::connected(STRICT);
    pair.control("delay a 1 3000");
    pair.post(A, WRITE, 0, &[remote(0, KEY), local(0, 8)]);
    let writes = [3, 1].map(|milliseconds| {
        pair.run(milliseconds);
        pair.counter(B, "writes")
    });
    assert_eq!(writes, [0, 1]);
}
