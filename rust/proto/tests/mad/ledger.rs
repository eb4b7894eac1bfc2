// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use crate::common::seeded;
use proptest::{collection::vec, prelude::*};
use proto::mad::{
    counters::Counters,
    ledger::{Charge, Ledger, Queue, Turns},
    Qp,
};
use std::collections::VecDeque;

fn charge(queue: Queue, segments: usize) -> Charge {
    match queue {
        Queue::Send(qp) => Charge::send(qp, 256 + (segments - 1) * 200),
        Queue::Receive(_) => Charge::received(queue, segments, 256),
    }
}

/// How many messages of one packet it takes.
fn capacity(mut ledger: Ledger, queue: Queue) -> usize {
    while !ledger.is_full(queue) {
        ledger.enter(charge(queue, 1));
    }
    ledger.level(queue).messages
}

#[test]
fn the_defaults_hold_the_burst_of_5000_nodes() {
    let [_, traps, answers, queries] = Queue::ALL.map(|it| capacity(Ledger::default(), it));
    assert!(traps >= 5000 && queries >= 50_000 && answers >= 50_000);
}

#[test]
fn a_size_holds_exactly_that_many_and_0_restores_the_default() {
    let mut ledger = Ledger::default();
    let capacities = |ledger: &Ledger| Queue::ALL.map(|queue| capacity(ledger.clone(), queue));
    let defaults = capacities(&ledger);
    ledger.resize([1, 256, 262_144, 100_000]);
    assert_eq!(capacities(&ledger), [1, 256, 262_144, 100_000]);
    ledger.resize([0; 4]);
    assert_eq!(capacities(&ledger), defaults);
}

#[test]
fn a_port_adds_totals_and_keeps_the_highest_mark() {
    let file = |sent, peak_bytes| Counters {
        sent,
        peak_bytes,
        ..Counters::default()
    };
    let mut port = file(2, 70);
    port.merge(&file(3, 50));
    let shown: Vec<_> = port.named().filter(|&(_, value)| value != 0).collect();
    assert_eq!(shown, [(c"sent", 5), (c"peak_bytes", 70)]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn queues_are_bounded_and_independent(
        sizes in [0..6u32, 0..6, 0..6, 0..6],
        steps in vec((0..4usize, prop_oneof![Just(0), Just(1), 1..60_000usize]), 0..300),
    ) {
        let mut ledger = Ledger::default();
        ledger.resize(sizes);
        let mut held: [VecDeque<Charge>; 4] = Default::default();
        let (mut peaks, mut peak_bytes) = ([0; 4], 0);
        let bytes = |held: &VecDeque<Charge>|
            held.iter().map(|it| it.bytes as usize).sum::<usize>();

        for (at, segments) in steps {
            let queue = Queue::ALL[at];
            let is_full = |held: &VecDeque<Charge>| {
                (sizes[at] != 0 && held.len() == sizes[at] as usize)
                    || bytes(held) >= queue.default_bytes()
            };
            let was_full = is_full(&held[at]);
            prop_assert_eq!(ledger.is_full(queue), was_full);
            if segments == 0 {
                if let Some(oldest) = held[at].pop_front() {
                    let frees_a_writer = at % 2 == 0 && was_full && !is_full(&held[at]);
                    prop_assert_eq!(ledger.leave(oldest), frees_a_writer);
                }
            } else if !was_full {
                held[at].push_back(charge(queue, segments));
                ledger.enter(charge(queue, segments));
            }
            prop_assert_eq!(ledger.level(queue).bytes, bytes(&held[at]));
            peaks[at] = peaks[at].max(held[at].len() as u64);
            peak_bytes = peak_bytes.max(held.iter().map(bytes).sum::<usize>() as u64);
        }
        let it = ledger.with_peaks(Counters::default());
        let marks = [it.peak_qp0_send, it.peak_qp0_receive, it.peak_qp1_send, it.peak_qp1_receive];
        prop_assert_eq!((marks, it.peak_bytes), (peaks, peak_bytes));
    }

    #[test]
    fn a_charge_covers_the_message(length in 0..=i32::MAX as usize) {
        prop_assert!(Charge::send(Qp::Gsi, length).bytes as usize > length);
    }

    #[test]
    fn neither_receive_queue_waits_for_two_of_the_other(waiting in vec(any::<[bool; 2]>(), 0..50)) {
        let mut turns = Turns::default();
        let mut last = None;
        for [subnet, general] in waiting {
            let has = |qp| if qp == Qp::Smi { subnet } else { general };
            let served = turns.next(|qp| has(qp).then_some(qp));
            prop_assert_eq!(served.is_some(), subnet || general);
            prop_assert!(!(subnet && general) || served != last);
            last = served.or(last);
        }
    }
}
