// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proptest::prelude::*;
use proto::rds::credit::{Credits, FEWEST_BUFFERS};
use std::collections::VecDeque;

/// One side, which posts its buffers again in batches as the receive queue does.
struct Side {
    credits: Credits,
    buffers: u64,
    posted: u64,
    consumed: u64,
    /// The grants of the frames on their way here.
    arriving: VecDeque<u8>,
    messages: u32,
}

impl Side {
    fn new(ours: u32, theirs: u32, messages: u32) -> Self {
        Self {
            credits: Credits::new(ours, theirs),
            buffers: ours.into(),
            posted: ours.into(),
            consumed: 0,
            arriving: VecDeque::new(),
            messages,
        }
    }

    /// Takes or sends one frame, and returns whether it could.
    fn step(&mut self, other: &mut Self, takes: bool) -> bool {
        if let Some(grant) = takes.then(|| self.arriving.pop_front()).flatten() {
            self.consumed += 1;
            if self.consumed + self.buffers - self.posted >= (self.buffers / 4).min(16) {
                self.posted = self.consumed + self.buffers;
            }
            self.credits.update(self.posted, grant.into());
            return true;
        }
        let sends =
            (self.messages != 0 || self.credits.grant_is_due()) && self.credits.allow_frame();
        if sends {
            self.messages = self.messages.saturating_sub(1);
            other.arriving.push_back(self.credits.spend());
            assert!(
                other.consumed + other.arriving.len() as u64 <= other.posted,
                "no buffer"
            );
        }
        sends
    }
}

#[test]
fn without_an_offer_nothing_is_granted_or_obeyed() {
    let mut credits = Credits::new(0, 5);
    credits.update(1000, 0);
    assert!((0..10).all(|_| credits.allow_frame() && credits.spend() == 0));
}

#[test]
fn a_peer_that_offered_none_is_granted_to_but_not_obeyed() {
    let mut credits = Credits::new(16, 0);
    credits.update(316, 0);
    assert_eq!(
        [credits.spend(), credits.spend(), credits.spend()],
        [255, 45, 0]
    );
    assert!(credits.allow_frame());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_frame_finds_a_buffer_and_all_get_through(
        buffers in [FEWEST_BUFFERS..80, FEWEST_BUFFERS..80],
        messages in [0..300u32, 0..300u32],
        schedule in prop::collection::vec(any::<(bool, bool)>(), 0..1000),
    ) {
        let mut a = Side::new(buffers[0], buffers[1], messages[0]);
        let mut b = Side::new(buffers[1], buffers[0], messages[1]);
        for (is_a, takes) in schedule {
            if is_a { a.step(&mut b, takes) } else { b.step(&mut a, takes) };
        }
        let comes_to_rest = (0..10_000).any(|_| !(a.step(&mut b, true) | b.step(&mut a, true)));
        prop_assert!(comes_to_rest, "grants answer grants for ever");
        prop_assert_eq!((a.messages, b.messages), (0, 0));
    }
}
