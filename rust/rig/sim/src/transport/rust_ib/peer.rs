// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A connection as the state machines see it.

use super::link::{self, Link};
use crate::clock::{Clock, Work, SECOND};
use crate::model::calls::{self, Call};
use crate::model::cm::{self, Id};
use crate::model::message::{self};
use crate::model::qp::{Qp, WcError};
use crate::model::rds_ko::{self};
use crate::transport::{
    rq::{Lender, Rq},
    sq::Sq,
};
use proto::rds::connect::{Ends, Version};
use proto::rds::connection::{Connection, Delivery, Source, State};
use proto::rds::connector::{Action, Connector};
use proto::rds::counters::Counter;
use proto::rds::failover::{Failover, Millis, Partner};
use proto::rds::header::Header;
use proto::rds::note::Note;
use proto::rds::queue::SendQueue;
use proto::rds::receiver::{Receiver, Shared};
use proto::rds::remote::Remote;
use proto::rds::reset::Cause;
use proto::rds::sender::Sender;
use proto::rds::CONGESTION_MAP_SIZE;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

/// The default of the module's parameter.
pub const PEER_TIMEOUT: u32 = 30;

/// A fault planted between the state machines and the models, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Bug {
    /// Report the first frame with `rdma_notify`.
    RdmaNotify,
    /// Take no notice of who is sending.
    IgnoreGreetings,
    /// Free a message too many at each acknowledgement.
    FreeEarly,
    /// Go back to the first path without pausing the operations.
    SkipPause,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Reason {
    Protocol(Cause),
    Local(#[expect(dead_code, reason = "the trace shows it")] Call),
    Completion(#[expect(dead_code, reason = "the trace shows it")] WcError),
    Cm,
}

impl From<Call> for Reason {
    fn from(call: Call) -> Self {
        Self::Local(call)
    }
}

pub(super) type Map = Box<[u8; CONGESTION_MAP_SIZE]>;

pub struct Peer {
    pub(super) this: Weak<Self>,
    pub(super) connection: Rc<rds_ko::Connection>,
    pub(super) bug: Option<Bug>,
    pub(super) generation: u64,
    pub(super) is_in_use: Cell<bool>,
    pub(super) connector: RefCell<Connector>,
    pub(super) remote: RefCell<Remote>,
    pub(super) link: RefCell<Link>,
    pub(super) probes: RefCell<VecDeque<Rc<Id>>>,
    pub(super) steering: Work,
    pub(super) id: RefCell<Option<Rc<Id>>>,
    pub(super) qp: RefCell<Option<Rc<Qp>>>,
    pub(super) sender: RefCell<Option<Sender<Sq>>>,
    pub(super) receiver: RefCell<Option<Receiver<Rq, Vec<u8>, Map>>>,
    pub(super) is_stalled: Cell<bool>,
    pub(super) last_sent: Cell<u64>,
    pub(super) has_moved: Cell<bool>,
    /// Whether its next shutdown is for [`Cause::Requested`].
    pub(super) is_requested: Cell<bool>,
    pub(super) poll: Work,
    pub(super) poll_tick: Work,
    pub(super) first_frame: Work,
    pub(super) recv_path: Work,
}

impl Peer {
    pub fn new(connection: &Rc<rds_ko::Connection>, bug: Option<Bug>) -> Rc<Self> {
        let clock = connection.clock();
        let this = Rc::new_cyclic(|this| Self {
            this: this.clone(),
            connection: connection.clone(),
            bug,
            generation: clock.draw(1..=u64::MAX),
            is_in_use: Cell::new(false),
            connector: RefCell::default(),
            remote: RefCell::default(),
            link: RefCell::new(Link::new(&connection.machine)),
            probes: RefCell::default(),
            steering: Work::default(),
            id: RefCell::default(),
            qp: RefCell::default(),
            sender: RefCell::default(),
            receiver: RefCell::default(),
            is_stalled: Cell::new(false),
            last_sent: Cell::new(0),
            has_moved: Cell::new(false),
            is_requested: Cell::new(false),
            poll: Work::default(),
            poll_tick: Work::default(),
            first_frame: Work::default(),
            recv_path: Work::default(),
        });
        clock.after(clock.draw(1..=SECOND), &this, Self::watchdog);
        this
    }

    pub(super) fn this(&self) -> Rc<Self> {
        self.this.upgrade().expect("it is running")
    }

    pub(super) fn clock(&self) -> &Clock {
        self.connection.clock()
    }

    pub(super) fn call(&self, call: Call) -> Result<(), Call> {
        self.connection.machine.calls.make(call)
    }

    pub(super) fn id(&self) -> Rc<Id> {
        self.id.borrow().clone().expect("there is an attempt")
    }

    /// The version of a connection that is up.
    pub fn version(&self) -> Option<Version> {
        let attempt = self.connector.borrow().attempt().copied();
        Some(attempt.filter(|_| self.state() == State::Up)?.terms.version)
    }

    pub(super) fn with_link<R>(
        &self,
        step: impl FnOnce(Millis, &mut Failover, &mut Partner) -> R,
    ) -> R {
        let Link { failover, partner } = &mut *self.link.borrow_mut();
        step(link::now(self.clock()), failover, partner)
    }

    /// Whether it is on other ports than the addresses'.
    pub fn is_away(&self) -> bool {
        self.with_link(|_, failover, partner| failover.is_away(partner))
    }

    /// Whether it has MRs, or more than its initial buffers.
    pub fn has_grown(&self) -> bool {
        self.with_sender(|sender| sender.grown() != 0 || sender.queue().mrs() != 0) == Some(true)
    }

    pub(super) fn reset(&self, reason: Reason) {
        if let Reason::Protocol(cause) = reason {
            self.clock()
                .require(!cause.is_bad_input(), format_args!("a peer sent {cause}"));
            self.has_moved
                .set(self.has_moved.get() || cause == Cause::Moved);
        }
        if matches!(self.state(), State::Connecting | State::Up) {
            self.connection.trace(format_args!("reset: {reason:?}"));
            match reason {
                Reason::Protocol(Cause::Stale) => self.clock().note("a stale connection"),
                Reason::Protocol(Cause::Overtaken) => self.clock().note("an attempt that yields"),
                Reason::Protocol(Cause::Unfinished) => self.clock().note("an unfinished attempt"),
                Reason::Protocol(Cause::Silent) => self.clock().note("a silent peer"),
                Reason::Protocol(Cause::PathSilent) => self.clock().note("a silent path"),
                Reason::Protocol(Cause::PeerLeft) => self.clock().note("a plea that resets"),
                Reason::Protocol(Cause::Returning) => self.clock().note("a failback"),
                Reason::Protocol(Cause::Requested) => {
                    self.is_requested.set(true);
                    self.clock().note("a requested reset");
                }
                _ => {}
            }
            if let Reason::Protocol(cause) = reason {
                self.with_link(|now, failover, partner| failover.note_reset(now, partner, cause));
            }
            self.connection.reset();
        }
    }

    pub(super) fn check(&self, result: Result<(), impl Into<Reason>>) {
        if let Err(reason) = result {
            self.reset(reason.into());
        }
    }

    pub(super) fn act(&self, action: Action) {
        match action {
            Action::Wait => {}
            Action::Wake => self.connection.connect_if_down(),
            Action::Reset(cause) => self.reset(Reason::Protocol(cause)),
        }
    }

    pub(super) fn with_remote<R>(&self, step: impl FnOnce(&mut Remote) -> R) -> R {
        let mut remote = self.remote.borrow_mut();
        let result = step(&mut remote);
        if remote.take_stale_map() {
            self.connection.fcong.set_remote(false);
        }
        result
    }
}

impl Connection for Peer {
    fn ends(&self) -> Ends {
        self.connection.ends
    }

    fn tos(&self) -> u8 {
        0
    }

    fn state(&self) -> State {
        self.connection.state()
    }

    fn begin_accepting(&self) -> bool {
        self.connection.begin_accepting()
    }

    fn has_unsent(&self) -> bool {
        self.connection.has_unsent()
    }

    fn ping(&self) {
        self.clock().note("a ping of the transport's");
        self.connection.ping();
    }

    fn drop_acked(&self, sequence: u64) {
        let excess = u64::from(self.bug == Some(Bug::FreeEarly));
        self.connection.drop_acked(sequence + excess);
    }

    fn send_xmit(&self) -> bool {
        self.connection.resume()
    }

    fn queue_xmit(&self) {
        Work::queue(
            self.clock(),
            0,
            &self.this(),
            |it| &it.recv_path,
            Self::recv_path,
        );
    }

    fn add(&self, counter: Counter, _: usize) {
        match counter {
            Counter::ConnectRaced => self.clock().note("crossed connects"),
            Counter::SendRingFull => self.clock().note("a full send queue"),
            Counter::Gathered => self.clock().note("pages that are not copied"),
            Counter::Throttled => self.clock().note("no credits"),
            _ => {}
        }
    }

    fn note(&self, index: u8) -> Option<Note> {
        self.with_link(|_, failover, partner| failover.note(partner, index))
    }

    fn is_stalled(&self) -> bool {
        self.is_stalled.get()
    }

    fn set_stalled(&self, is_stalled: bool) {
        self.is_stalled.set(is_stalled);
    }

    fn last_sent(&self) -> u64 {
        self.last_sent.get()
    }

    fn set_last_sent(&self, sequence: u64) {
        self.last_sent.set(sequence);
    }
}

impl Delivery for Peer {
    type Incoming = Vec<u8>;
    type Lender = Lender;
    type Map = Map;

    fn identify(&self, source: Source) {
        if self.bug != Some(Bug::IgnoreGreetings) {
            let next = &self.connection.next_rx_seq;
            next.set(self.with_remote(|it| it.identify(source, next.get())));
        }
    }

    fn begin(&self, _: &Header, length: usize) -> Option<Vec<u8>> {
        self.call(calls::ALLOC_MESSAGE).ok()?;
        Some(Vec::with_capacity(length))
    }

    fn append(&self, message: &mut Vec<u8>, bytes: &[u8], lender: &mut Lender) -> bool {
        lender.has_lent |= bytes.len() >= message::PAGE_SIZE;
        let appended = self.call(calls::ALLOC_PAYLOAD);
        appended.map(|()| message.extend_from_slice(bytes)).is_ok()
    }

    fn deliver(&self, message: Vec<u8>, header: &Header) {
        self.connection.recv_incoming(header, &message);
    }

    fn report_oversized(&self, _: &Header) {
        unreachable!("no socket sends such a message");
    }

    fn hear(&self, note: Note) {
        self.with_link(|_, failover, partner| failover.hear(partner, note));
        self.with_sender(|sender| sender.hear(note));
    }

    fn new_map(&self) -> Option<Map> {
        self.clock().note("a congestion map in pieces");
        self.call(calls::ALLOC_MESSAGE).ok()?;
        Some(Box::new([0; CONGESTION_MAP_SIZE]))
    }

    fn set_congestion(&self, map: &[u8; CONGESTION_MAP_SIZE]) {
        if self.with_remote(Remote::takes_map) {
            self.connection.fcong.set_remote(message::is_congested(map));
        }
    }
}

impl Shared for Peer {
    type Queue = Sq;

    fn with_sender<R>(&self, step: impl FnOnce(&mut Sender<Sq>) -> R) -> Option<R> {
        self.sender.borrow_mut().as_mut().map(step)
    }

    fn first_frame(&self) {
        Work::queue(
            self.clock(),
            0,
            &self.this(),
            |it| &it.first_frame,
            |it| match it.bug {
                Some(Bug::RdmaNotify) => it.id().notify(),
                _ => it.check(it.cm_event(&cm::Event::Established)),
            },
        );
    }

    fn has_moved(&self) -> bool {
        self.has_moved.get()
    }

    fn leave_path(&self, cause: Cause) {
        self.reset(Reason::Protocol(cause));
    }
}
