// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Keeping packets back, by which a test forces an order.

use cx3::fabric::mad::{class, Mad};
use cx3::fabric::traffic::Traffic;

use crate::driver::*;
use crate::verbs::{opcode::*, status::*, *};

#[test]
fn a_held_refusal_ends_the_request_only_once_it_is_released() {
    let mut pair = Pair::connected(STRICT);
    pair.control("hold b 1 refusal");
    pair.post(A, WRITE, 0, &[remote(0, KEY), local(0, 8)]);
    assert_eq!(pair.statuses(A), [OK], "other packets pass");
    assert_eq!(pair.model.control("held b 1"), "ok held=0");

    pair.post(A, WRITE, 0, &[remote(0, KEY + 1), local(0, 8)]);
    pair.run(2);
    assert!(pair.poll(A).is_empty());
    assert_eq!(pair.model.control("release b 1"), "ok held=1");
    assert_eq!(pair.statuses(A), [REMOTE_ACCESS]);
}

#[test]
fn a_hold_takes_only_the_next_packet_unless_it_is_for_all() {
    for (option, outcome) in [("", OK), ("--all", RETRIES)] {
        let mut pair = Pair::connected(STRICT);
        pair.control(&format!("hold a 1 write {option}"));
        pair.post(A, WRITE, 0, &[remote(0, KEY), local(0, 8)]);
        assert_eq!(pair.statuses(A), [outcome]);
        let tries = if outcome == OK { 1 } else { 1 + STRICT.retries };
        assert_eq!(pair.model.control("held a 1"), format!("ok held={tries}"));
    }
}

#[test]
fn released_packets_keep_their_order_and_discarded_ones_are_lost() {
    for (option, resends) in [("", false), ("--discard", true)] {
        let mut pair = Pair::connected(STRICT);
        pair.control("hold a 1 data --all");
        for _ in 0..3 {
            pair.post(A, WRITE, 0, &[remote(0, KEY), local(0, 8)]);
        }
        pair.run(2);
        let answer = pair.model.control(&format!("release a 1 {option}"));
        assert_eq!(answer, "ok held=3");
        assert_eq!(pair.statuses(A), [OK; 3]);
        assert_eq!(pair.counter(A, "retransmissions") != 0, resends);
    }
}

#[test]
fn a_port_has_one_hold_at_a_time() {
    let mut pair = Pair::connected(STRICT);
    for line in ["held a 1", "release a 1"] {
        assert_eq!(pair.model.control(line), "error the port has no hold");
    }
    pair.control("hold a 1 cm-req");
    let second = pair.model.control("hold a 1 write");
    assert_eq!(second, "error the port has a hold already");
}

#[test]
fn a_step_of_connecting_is_known_by_class_and_attribute() {
    let steps = [
        (0x10, Traffic::CmReq),
        (0x12, Traffic::CmRej),
        (0x13, Traffic::CmRep),
        (0x14, Traffic::CmRtu),
        (0x15, Traffic::CmDreq),
    ];
    for (attribute, step) in steps {
        let packet = |class| Mad::new(class, 3, attribute, &[0u8; 64]).packet(1, 2);
        for (_, kind) in steps {
            assert_eq!(kind.includes(&packet(class::CONNECTION)), kind == step);
            assert!(!kind.includes(&packet(class::PERFORMANCE)));
        }
    }
}
