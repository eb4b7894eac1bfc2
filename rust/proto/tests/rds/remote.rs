// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proto::rds::connection::Source::{self, Generation, Local, Unknown};
use proto::rds::remote::{Change, Remote};

/// Where each source starts, if each then delivers ten messages.
fn starts(sources: &[Source]) -> Vec<u64> {
    let (mut remote, mut next) = (Remote::default(), 0);
    let start = |&source| {
        next = remote.identify(source, next) + 10;
        next - 10
    };
    sources.iter().map(start).collect()
}

#[test]
fn each_source_counts_for_itself() {
    let (a, b) = (Generation(1), Generation(2));
    assert_eq!(
        starts(&[a, a, b, Local, a, b, Local]),
        [0, 10, 0, 0, 20, 10, 10]
    );
}

#[test]
fn a_peer_without_a_greeting_is_taken_for_the_last_other_host() {
    assert_eq!(starts(&[Unknown, Generation(1), Unknown]), [0, 10, 20]);
    assert_eq!(starts(&[Unknown, Local, Unknown]), [0, 0, 0]);
}

#[test]
fn the_oldest_of_many_owners_is_forgotten() {
    let owners = [1, 2, 3, 4, 5, 6, 2, 1].map(Generation);
    assert_eq!(starts(&owners)[6..], [10, 0]);
}

#[test]
fn a_tentative_address_is_waited_for_but_not_for_ever() {
    let mut remote = Remote::default();
    assert!(remote.change(Change::Added, None));
    let mut tries = || !remote.tick(|| false) && remote.locate(false);
    assert_eq!(
        [(); 5].map(|()| tries()),
        [false, false, false, false, true]
    );
    assert!(remote.tick(|| true) && remote.is_local());
}

#[test]
fn an_address_that_is_removed_and_added_again_is_tentative_again() {
    let mut remote = Remote::default();
    assert!(remote.locate(true));
    assert!(!remote.change(Change::Added, None), "a second interface");
    assert!(remote.change(Change::Removed, None));
    assert!(remote.change(Change::Added, None));
    assert!(!remote.locate(false));
}

#[test]
fn only_a_neighbour_that_has_moved_away_from_the_far_end_resets() {
    let (old, new) = ([1; 16], [2; 16]);
    let mut remote = Remote::default();
    assert!(!remote.change(Change::Resolved(old), None));
    assert!(!remote.clone().change(Change::Resolved(new), Some(new)));
    assert!(remote.change(Change::Resolved(new), Some(old)));
}
