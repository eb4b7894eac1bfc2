// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proptest::prelude::*;
use proto::rds::liveness::{Liveness, Sign, Verdict};

/// The verdicts of so many seconds, when each probe leads to `answer`.
fn verdicts(timeout: u32, seconds: u32, answer: Option<(Sign, bool)>) -> Vec<Verdict> {
    let mut liveness = Liveness::default();
    let mut second = || {
        let verdict = liveness.tick(timeout);
        if let (Verdict::Probe, Some((sign, awaits_ack))) = (verdict, answer) {
            liveness.note(sign, awaits_ack);
        }
        verdict
    };
    (0..seconds).map(|_| second()).collect()
}

#[test]
fn a_timeout_of_0_neither_probes_nor_gives_up() {
    assert_eq!(verdicts(0, 100, None), [Verdict::Wait; 100]);
}

#[test]
fn a_refusal_leaves_the_peer_a_whole_second_and_no_more_than_two() {
    for timeout in [0, 1, 30] {
        let mut liveness = Liveness::default();
        liveness.tick(timeout);
        liveness.note_refusal();
        assert_eq!(liveness.tick(timeout), Verdict::Wait);
        liveness.note(Sign::Frame, false);
        liveness.note_refusal();
        assert_eq!(liveness.tick(timeout), Verdict::Refused);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_peer_is_probed_and_then_given_up_on_time(timeout in 1..=3600u32, has_adapter: bool) {
        let answer = has_adapter.then_some((Sign::AckTaken, true));
        let verdicts = verdicts(timeout, timeout + 2, answer);
        let end = verdicts.iter().position(|&it| it == Verdict::Silent);
        prop_assert_eq!(end, Some(timeout.max(2) as usize));
        prop_assert!(verdicts.contains(&Verdict::Probe));
    }

    #[test]
    fn a_peer_that_answers_is_kept(
        timeout in 1..=100u32,
        answer in prop::sample::select(
            vec![(Sign::AckTaken, false), (Sign::Frame, true), (Sign::Progress, true)],
        ),
    ) {
        prop_assert!(!verdicts(timeout, 5 * timeout + 5, Some(answer)).contains(&Verdict::Silent));
    }
}

#[test]
fn a_peer_that_was_never_probed_gets_the_whole_of_a_new_timeout() {
    for old in [0, 3600] {
        let mut liveness = Liveness::default();
        assert!((0..500).all(|_| liveness.tick(old) == Verdict::Wait));
        let after: Vec<_> = (0..40).map(|_| liveness.tick(30)).collect();
        assert_eq!(after, verdicts(30, 40, None));
    }
}
