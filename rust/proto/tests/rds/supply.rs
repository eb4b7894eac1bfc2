// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proto::rds::{
    idle::IDLE_SECONDS,
    supply::{Order, Supply},
};

#[test]
fn an_mr_that_does_not_come_is_asked_for_once_a_second() {
    let mut supply = Supply::default();
    assert!(supply.note_shortage());
    assert_eq!([supply.order(), supply.order()], [Some(Order::Add), None]);
    assert!(!supply.note_shortage());
    assert!(!supply.tick(0, true, false));
    assert!(supply.note_shortage());
    supply.note_added();
    assert!(supply.note_shortage());
}

#[test]
fn mrs_go_after_a_calm_spell_or_when_memory_is_short() {
    let mut supply = Supply::default();
    for _ in 0..2 {
        assert!(!supply.tick(1, true, false));
        assert!((1..IDLE_SECONDS).all(|_| !supply.tick(1, false, false)));
    }
    assert!(supply.tick(1, false, false));
    assert_eq!(supply.order(), Some(Order::Remove));
    assert!(!supply.tick(0, false, true));
    assert!(supply.tick(1, true, true));
}
