// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proto::rds::history::{Ended, History, Time, KEPT_RESETS};

fn at(monotonic: u64) -> Time {
    // The real clock may be set back.
    let real = 1_000_000 - monotonic;
    Time { monotonic, real }
}

#[test]
fn neither_echoes_nor_failed_attempts_hide_the_cause_of_a_reset() {
    let mut history = History::default();
    history.connected(10);
    assert_eq!(history.end(at(100), "port down"), Some(Ended::Connection));
    assert_eq!(history.end(at(101), "flushed"), None);
    assert_eq!(
        (history.pending(), history.up_since()),
        (Some("port down"), None)
    );
    for time in [110, 120] {
        history.shut_down();
        assert_eq!(history.end(at(time), "rejected"), Some(Ended::Attempt));
    }
    history.shut_down();
    assert_eq!(history.recent_resets().next().unwrap().outage, None);
    history.connected(160);

    let resets = history
        .recent_resets()
        .map(|it| (it.time, it.reason, it.outage));
    assert_eq!(Vec::from_iter(resets), [(at(100), "port down", Some(60))]);
    assert_eq!((history.resets(), history.failures()), (1, 2));
    assert_eq!(history.last_failure().unwrap().time, at(120));
    assert_eq!(history.up_since(), Some(160));
}

#[test]
fn an_attempt_that_has_been_given_up_does_not_come_up() {
    let mut history = History::default();
    history.end(at(1), "overtaken");
    history.connected(2);
    assert_eq!((history.up_since(), history.resets()), (None, 0));
}

#[test]
fn the_newest_resets_are_kept_and_all_are_counted() {
    let mut history = History::default();
    for number in 0..20 {
        history.connected(number);
        history.end(at(number), number);
        history.shut_down();
    }
    let kept = history.recent_resets().map(|it| it.reason);
    assert!(kept.eq((0..20).rev().take(KEPT_RESETS)));
    assert_eq!(history.resets(), 20);
}
