// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proptest::prelude::*;
use proto::rds::{
    ack::{Acknowledger, Decision, Need, Requests},
    header::{Header, FLAG_ACK_REQUIRED, FLAG_RETRANSMITTED},
    pacing::Pacer,
};

#[test]
fn a_long_ring_signals_once_an_interval() {
    let mut pacer = Pacer::new(16, 256);
    assert_eq!((0..160).filter(|_| pacer.next(true).signaled).count(), 10);
}

#[test]
fn messages_of_one_size_come_to_fit_between_signals() {
    for frames in 1..=16 {
        let mut pacer = Pacer::new(16, 256);
        pacer.keep_room(frames);
        pacer.next(true);
        let mut signals = 0;
        for _ in 0..160 {
            assert!(pacer.room() >= frames, "{frames} frames would be divided");
            pacer.pass(frames - 1);
            pacer.keep_room(frames);
            signals += usize::from(pacer.next(true).signaled);
        }
        assert!(signals <= 160_usize.div_ceil(16 / frames));
    }
}

#[test]
fn a_request_is_urgent_if_the_sender_may_be_out_of_room() {
    let need = |messages: &[(u8, u32)]| {
        let mut requests = Requests::default();
        for &(flags, length) in messages {
            let mut header = Header::ack_only();
            (header.flags, header.length) = (flags, length.into());
            requests.note(&header);
        }
        requests.take()
    };
    let ask = FLAG_ACK_REQUIRED;
    assert_eq!(need(&[(0, 5000)]), Need::None);
    assert_eq!(need(&[(ask, 1024), (0, 1), (ask, 1)]), Need::Routine);
    assert_eq!(need(&[(ask, 1025), (0, 1), (ask, 1)]), Need::Urgent);
    assert_eq!(need(&[(ask, 1), (ask, 1)]), Need::Urgent);
    assert_eq!(need(&[(ask | FLAG_RETRANSMITTED, 1)]), Need::Urgent);
}

#[test]
fn a_request_is_urgent_if_a_notice_waits_for_it() {
    let (mut requests, mut header) = (Requests::default(), Header::ack_only());
    header.set_rdma_operation(1, 8, true);
    header.flags |= FLAG_ACK_REQUIRED;
    requests.note(&header);
    assert_eq!(requests.take(), Need::Urgent);
}

#[test]
fn a_stream_is_acknowledged_once_for_each_completed_ack() {
    let mut acks = Acknowledger::default();
    acks.delivered(1, Need::None);
    assert_eq!(acks.decide(false), Decision::No);
    acks.delivered(2, Need::Routine);
    assert_eq!((acks.decide(false), acks.take()), (Decision::Now, 2));
    acks.delivered(3, Need::Urgent);
    acks.delivered(4, Need::None);
    assert_eq!(acks.decide(true), Decision::AfterCompletion);
    assert_eq!((acks.decide(false), acks.take()), (Decision::Now, 4));
    assert_eq!(acks.decide(false), Decision::No);
}

#[test]
fn a_conversation_needs_no_ack_only_frame() {
    let mut acks = Acknowledger::default();
    assert_eq!(acks.take_for_message(), 0);
    acks.delivered(1, Need::Routine);
    assert_eq!(acks.decide(false), Decision::AfterPause);
    assert_eq!(acks.take_for_message(), 1);
    assert_eq!(acks.decide(false), Decision::No);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_is_owed_is_sent_after_one_pause_at_most(
        events in prop::collection::vec(
            (prop::sample::select(vec![Need::None, Need::Routine, Need::Urgent]), any::<bool>()),
            1..20,
        ),
    ) {
        let (mut acks, mut asked) = (Acknowledger::default(), false);
        for (sequence, (need, replies)) in (1..).zip(events) {
            acks.delivered(sequence, need);
            asked |= need != Need::None;
            let mut idle = acks.clone();
            let decisions = [idle.decide(false), idle.decide(false)];
            prop_assert_eq!(decisions[1], if asked { Decision::Now } else { Decision::No });
            prop_assert!(need != Need::Urgent || decisions[0] == Decision::Now);
            if replies {
                prop_assert_eq!(acks.take_for_message(), sequence);
                asked = false;
            }
        }
    }

    /// Otherwise no completion would ever free the ring, or the peer might never look at it.
    #[test]
    fn a_full_ring_holds_a_signaled_and_a_solicited_send(
        interval in 1..=64usize,
        ring in 1..100usize,
        ends in prop::collection::vec(prop::bool::weighted(0.05), 300),
    ) {
        let mut pacer = Pacer::new(interval, ring);
        let marks: Vec<_> = ends.iter().map(|&ends| pacer.next(ends)).collect();
        for window in marks.windows(ring.min(interval)) {
            prop_assert!(window.iter().any(|mark| mark.signaled && mark.solicited));
        }
        prop_assert!(ends.iter().zip(&marks).all(|(&ends, mark)| mark.solicited || !ends));
    }
}
