// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! When an armed completion queue raises its event.

use cx3::hca::registers::Bar;

use crate::driver::*;
use crate::verbs::{opcode::*, status::*, *};

const SOLICITED: u32 = 1;
const ANY: u32 = 2;

fn arm(pair: &mut Pair, command: u32, sequence: u32) {
    let words = [
        (sequence << 28) | (command << 24) | CQ,
        pair.progress[A].completions,
    ];
    pair.write(A, Bar::Doorbells, DOORBELL_PAGE * 4096 + 0x20, &words);
}

/// How many events there are a millisecond after some WRITEs were posted.
fn events_after(pair: &mut Pair, writes: usize, key: u32) -> usize {
    (0..writes).for_each(|_| pair.post(A, WRITE, 0, &[remote(0, key), local(0, 8)]));
    pair.run(1);
    pair.events(A).len()
}

#[test]
fn each_arm_gives_one_event_even_for_older_completions() {
    let pair = &mut Pair::connected(STRICT);
    assert_eq!(events_after(pair, 1, KEY), 0);
    arm(pair, ANY, 1);
    assert_eq!(events_after(pair, 0, KEY), 1);
    arm(pair, ANY, 1);
    assert_eq!(events_after(pair, 1, KEY), 0, "that arm crossed the event");

    assert_eq!(pair.statuses(A), [OK, OK]);
    arm(pair, ANY, 2);
    assert_eq!(events_after(pair, 0, KEY), 0);
    assert_eq!(events_after(pair, 3, KEY), 1);
}

#[test]
fn an_arm_for_solicited_completions_wakes_for_errors_too() {
    let pair = &mut Pair::connected(STRICT);
    arm(pair, SOLICITED, 1);
    assert_eq!(events_after(pair, 2, KEY), 0);
    assert_eq!(events_after(pair, 1, KEY + 1), 1);
}

#[test]
fn moderation_waits_for_its_count_or_its_period() {
    let pair = &mut Pair::connected(STRICT);
    pair.must(A, 0x102c, CQ, &[(16, (10_000 << 16) | 3)]);
    arm(pair, ANY, 1);
    assert_eq!(events_after(pair, 2, KEY), 0);
    assert_eq!(events_after(pair, 1, KEY), 1);

    pair.poll(A);
    arm(pair, ANY, 2);
    assert_eq!(events_after(pair, 1, KEY), 0);
    pair.run(10);
    assert_eq!(pair.events(A).len(), 1);
}
