// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proptest::prelude::*;
use proto::rds::{ack::Acknowledger, pacing::Pacer};

#[test]
fn a_long_ring_signals_once_an_interval() {
    let mut pacer = Pacer::new(16, 256);
    assert_eq!((0..160).filter(|_| pacer.next(true).signalled).count(), 10);
}

#[test]
fn an_ack_is_owed_until_a_frame_takes_it() {
    let mut acks = Acknowledger::default();
    assert_eq!(acks.take(), 0);
    acks.delivered(1, false);
    assert!(!acks.is_owed());
    acks.delivered(2, true);
    acks.delivered(3, false);
    assert!(acks.is_owed());
    assert_eq!(acks.take(), 3);
    assert!(!acks.is_owed());
    assert_eq!(acks.take(), 3);
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Otherwise no completion would ever free the ring, or the peer might never look at it.
    #[test]
    fn a_full_ring_holds_a_signalled_and_a_solicited_send(
        interval in 1..=64usize,
        ring in 1..100usize,
        ends in prop::collection::vec(prop::bool::weighted(0.05), 300),
    ) {
        let mut pacer = Pacer::new(interval, ring);
        let marks: Vec<_> = ends.iter().map(|&ends| pacer.next(ends)).collect();
        for window in marks.windows(ring.min(interval)) {
            prop_assert!(window.iter().any(|mark| mark.signalled && mark.solicited));
        }
        prop_assert!(ends.iter().zip(&marks).all(|(&ends, mark)| mark.solicited || !ends));
    }
}
