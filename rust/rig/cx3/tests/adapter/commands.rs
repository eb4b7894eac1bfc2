// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Commands, descriptors and control lines that are wrong.

use cx3::hca::capabilities::Profile;
use cx3::hca::registers::Bar;

use crate::driver::*;
use crate::verbs::{opcode::*, status::*, *};

#[test]
fn a_wrong_command_gets_the_status_that_firmware_gives() {
    let mut pair = Pair::powered(Profile::Full, None);
    assert_eq!(
        pair.command(A, 0xff6, 0, &[]),
        0x04,
        "RUN_FW without a firmware area"
    );
    assert_eq!(
        pair.command(A, 0x16, CQ, &[]),
        0x04,
        "SW2HW_CQ before INIT_HCA"
    );

    let mut pair = Pair::connected(STRICT);
    let cases = [
        ("an unknown opcode", 0x65, 0, 0x02),
        ("an unknown variant", 0x7031, 0, 0x02),
        ("a port that is not there", 0x09, 2, 0x03),
        ("a QP without CQs", 0x19, QP + 1, 0x05),
        ("a CQ in use", 0x1017, CQ, 0x06),
        ("a region in use", 0x0d, KEY >> 8, 0x09),
        ("a QP beyond its table", 0x19, 256, 0x0a),
        ("a region without context memory", 0x0d, 0x3fff, 0x0c),
        ("RTR2RTS on a QP in RTS", 0x1b, QP, 0x10),
    ];
    for (what, opcode, modifier, status) in cases {
        assert_eq!(pair.command(A, opcode, modifier, &[]), status, "{what}");
    }
    assert_eq!(pair.counter(A, "commands_refused"), cases.len() as u64);
}

#[test]
fn a_wrong_descriptor_completes_in_error() {
    let too_much_inline = [(1 << 31) | 45, 0, 0, 0];
    let cases: [(u32, &[[u32; 4]]); 3] = [
        (0x18, &[]),
        (WRITE, &[]),
        (SEND, &[too_much_inline, [0; 4], [0; 4], [0; 4]]),
    ];
    for (opcode, segments) in cases {
        let mut pair = Pair::connected(STRICT);
        pair.post(A, opcode, 0, segments);
        assert_eq!(pair.statuses(A), [LOCAL_OPERATION]);
    }
}

#[test]
fn a_capability_that_is_off_does_not_work() {
    for (profile, status, ticks) in [
        (Profile::Full, OK, 427_000_000),
        (Profile::Basic, LOCAL_OPERATION, 0),
    ] {
        let mut pair = Pair::connected(Settings { profile, ..STRICT });
        pair.post(
            A,
            FETCH_ADD,
            0,
            &[remote(0, KEY), [0, 1, 0, 0], local(0, 8)],
        );
        assert_eq!(pair.statuses(A), [status]);
        assert_eq!(pair.register(A, 0x78f0c), ticks);
    }
}

#[test]
fn a_doorbell_counts_only_on_the_page_of_its_queue() {
    let mut pair = Pair::connected(STRICT);
    pair.poke(A, SEND_RING, &bytes(&[WRITE, 2, 0xc, 0, 0, 0, 0, 0]));
    for (page, completions) in [(DOORBELL_PAGE + 1, 0), (DOORBELL_PAGE, 1)] {
        pair.write(A, Bar::Doorbells, page * 4096 + 0x14, &[QP << 8]);
        assert_eq!(pair.statuses(A).len(), completions);
    }
    assert_eq!(pair.counter(A, "accesses_ignored"), 1);
}

#[test]
fn a_catastrophic_error_stops_the_adapter_until_it_is_reset() {
    const ERROR_BUFFER: u32 = 0x1f020;
    let mut pair = Pair::connected(STRICT);
    assert_eq!(pair.register(B, ERROR_BUFFER), 0);
    pair.control("catastrophe b");
    pair.post(A, WRITE, 0, &[remote(0, KEY), local(0, 8)]);
    assert_eq!(pair.statuses(A), [RETRIES]);
    assert_ne!(pair.register(B, ERROR_BUFFER), 0);
    assert_eq!(pair.command(B, 0x31, 0, &[]), 0x01);
    pair.write(B, Bar::Control, 0xf0010, &[1]);
    assert_eq!(
        (
            pair.register(B, ERROR_BUFFER),
            pair.command(B, 0x31, 0, &[])
        ),
        (0, 0)
    );
}

#[test]
fn a_wrong_control_line_is_explained() {
    let mut pair = Pair::connected(STRICT);
    for (line, complaint) in [
        ("", "the line is empty"),
        ("explode", "unrecognized subcommand 'explode'"),
        (
            "link a",
            "required arguments were not provided: <PORT> <STATE>",
        ),
        ("link 'a 1 down", "a quote is not closed"),
        ("link c 1 down", "there is no node \"c\""),
        ("link a 2 down", "\"a\" has no linked port 2"),
        ("drop a 1 101", "101 is not in 0..=100"),
        ("delay a 1 18446744073709551615", "is not in 0..=3600000000"),
        ("trap a 1 64", "possible values: 128, 129, 130, 131, 144"),
        ("trap a 1 144", "no subnet manager has configured \"a\""),
        ("query a 1", "\"a\" is not a passive node"),
    ] {
        let answer = pair.model.control(line);
        assert!(
            answer.starts_with("error ") && answer.contains(complaint),
            "{line}: {answer}"
        );
    }
}

/// Words that reach the interesting cases more often than random ones would.
fn plausible(rng: &mut fastrand::Rng) -> u32 {
    let known = [
        0,
        0,
        0,
        1,
        8,
        QP,
        CQ,
        EQ,
        KEY,
        DOMAIN,
        DATA,
        mtt_of(DATA),
        !0,
        1 << 31,
    ];
    match rng.u8(..8) {
        0 => rng.u32(..),
        1 => rng.u32(..64) << rng.u32(..32),
        _ => known[rng.usize(..known.len())],
    }
}

#[test]
fn nonsense_from_one_guest_leaves_the_other_adapter_working() {
    let mut refused = 0;
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut pair = Pair::connected(Settings {
            seed: Some(seed),
            ..STRICT
        });
        (0..16).for_each(|_| pair.post_receive(B, local(0, 64)));
        for _ in 0..60 {
            let words: Vec<_> = (0..128).map(|at| (4 * at, plausible(rng))).collect();
            let segments: Vec<_> = (0..rng.usize(..8))
                .map(|_| [(); 4].map(|()| plausible(rng)))
                .collect();
            match rng.u8(..8) {
                0 => pair.post(A, rng.u32(..0x80), plausible(rng), &segments),
                1 => pair.write(
                    A,
                    Bar::Doorbells,
                    (rng.u32(..130) << 12) | (rng.u32(..10) * 4),
                    &[plausible(rng)],
                ),
                2 => pair.poke(
                    A,
                    ICM + 0x2_4000 + rng.u32(..16) * 4,
                    &bytes(&[plausible(rng)]),
                ),
                3 => pair.run(1),
                _ => {
                    _ = pair.command(
                        A,
                        (rng.u32(..3) << 12) | rng.u32(9..0x45),
                        plausible(rng),
                        &words,
                    )
                }
            }
        }
        refused += pair.counter(A, "commands_refused");
        assert_eq!(pair.command(B, 0x22, QP, &[]), 0, "seed {seed}");
    }
    assert!(refused > 1000);
}
