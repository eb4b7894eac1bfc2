// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the simulator's runs reach seldom, or not at all.

use proto::rds::connect::{Ends, Terms, Version};
use proto::rds::connection::{Connection, State};
use proto::rds::connector::{Action, Answer, Connector, Event, Step};
use proto::rds::counters::Counter;
use proto::rds::note::Note;
use proto::rds::reset::Cause;

/// One with the lower address and nothing to send.
struct Idle(State);

impl Connection for Idle {
    fn ends(&self) -> Ends {
        let [local, remote] = [1, 2].map(|host| [192, 0, 2, host].into());
        Ends { local, remote }
    }
    fn tos(&self) -> u8 {
        0
    }
    fn state(&self) -> State {
        self.0
    }
    fn begin_accepting(&self) -> bool {
        self.0 == State::Down
    }
    fn has_unsent(&self) -> bool {
        false
    }
    fn ping(&self) {}
    fn drop_acked(&self, _: u64) {}
    fn send_xmit(&self) -> bool {
        true
    }
    fn queue_xmit(&self) {}
    fn add(&self, _: Counter, _: usize) {}
    fn note(&self, _: u8) -> Option<Note> {
        None
    }
    fn is_stalled(&self) -> bool {
        false
    }
    fn set_stalled(&self, _: bool) {}
    fn last_sent(&self) -> u64 {
        0
    }
    fn set_last_sent(&self, _: u64) {}
}

fn request(connector: &mut Connector, state: State, is_stray: bool) -> Answer {
    connector.request(&Idle(state), &Terms::plain(Version::V4_1, 0), is_stray)
}

#[test]
fn the_lower_address_does_not_park_while_its_peer_may_be_yielding() {
    let (mut connector, connecting) = (Connector::default(), Idle(State::Connecting));
    assert!(connector.initiate(&connecting));
    for _ in 0..10 {
        assert_eq!(connector.tick(&connecting, 30), Action::Wait);
    }
    assert!(!connector.clone().tries(&connecting, || false));
    let mut rejected = connector.clone();
    assert_eq!(rejected.event(&connecting, Event::Rejected), Step::End);
    assert!(rejected.tries(&connecting, || false));

    let answer = request(&mut connector, State::Connecting, false);
    assert_eq!(answer, Answer::Reject(Action::Reset(Cause::Overtaken)));
    connector.shut_down();
    assert!(connector.tries(&connecting, || false));
}

#[test]
fn a_request_on_another_adapter_is_accepted_after_five_seconds() {
    let mut connector = Connector::default();
    for _ in 0..5 {
        let answer = request(&mut connector, State::Down, true);
        assert_eq!(answer, Answer::Reject(Action::Wake));
        connector.tick(&Idle(State::Down), 30);
    }
    assert_eq!(request(&mut connector, State::Down, true), Answer::Accept);
}

#[test]
fn a_request_on_another_adapter_is_accepted_while_ours_go_unanswered() {
    let (mut connector, connecting) = (Connector::default(), Idle(State::Connecting));
    assert!(connector.initiate(&connecting));
    for _ in 0..5 {
        let answer = request(&mut connector, State::Connecting, true);
        assert_eq!(answer, Answer::Reject(Action::Wake));
        connector.tick(&connecting, 30);
    }
    let answer = request(&mut connector, State::Connecting, true);
    assert_eq!(answer, Answer::Reject(Action::Reset(Cause::Overtaken)));
    connector.shut_down();
    assert!(!connector.initiate(&connecting));
    let answer = request(&mut connector, State::Connecting, true);
    assert_eq!(answer, Answer::Accept);
}
