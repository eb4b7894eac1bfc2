// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proto::rds::idle::Parking;

/// How many seconds it goes on trying, once a second, up to 100.
fn seconds_of_trying(parking: &mut Parking, has_unsent: bool) -> usize {
    let mut second = || !parking.tick(has_unsent) && parking.tries(|| has_unsent);
    (0..100).take_while(|_| second()).count()
}

#[test]
fn it_tries_for_as_long_as_a_message_waits_and_little_longer() {
    let mut parking = Parking::default();
    assert_eq!(seconds_of_trying(&mut parking, true), 100);
    assert_eq!(seconds_of_trying(&mut parking, false), 4);
    assert!(parking.is_parked());
}

#[test]
fn a_send_is_tried_for_before_its_message_is_queued() {
    let mut parking = Parking::default();
    seconds_of_trying(&mut parking, false);
    assert!(parking.tries(|| false));
    assert_eq!(seconds_of_trying(&mut parking, false), 4);
}

#[test]
fn a_message_that_is_queued_just_after_parking_wakes_it() {
    let mut parking = Parking::default();
    seconds_of_trying(&mut parking, false);
    assert!(!parking.tick(false));
    assert!(parking.tick(true));
}

#[test]
fn a_sender_that_waits_without_a_message_keeps_it_trying() {
    let mut parking = Parking::default();
    assert!((0..100).all(|_| !parking.tick(false) && parking.tries(|| true)));
}
