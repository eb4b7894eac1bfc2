// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A connection as the state machines see it, and how it is reset.

use super::{
    counters::Counter,
    health::Via,
    parameters,
    partners::Known,
    payload::{Budget, Payload},
    peer::{Control, Link, Peer, Route},
    queues::Sq,
    reason::Reason,
    transport::{Connection, Registered, Transport},
};
use core::fmt;
use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use proto::rds::{
    connect::Ends,
    connection::{self, Connection as _, Delivery, Source, State},
    connector::Action,
    failover::{Failover, Millis, Pair, POLL_INTERVAL},
    header::{Header, FLAG_ACK_REQUIRED, FLAG_RETRANSMITTED},
    history::{Ended, Time},
    note::Note,
    reassembly::Violation,
    receiver::Shared,
    remote::Remote,
    reset::Cause,
    sender::{AfterTick, Sender},
    service_level, CONGESTION_MAP_SIZE, MAX_RECEIVE_SIZE,
};
use rdma::{
    cm::{Handshake, PathRecord, PathTerms},
    qp::RecvRing,
};
use rds::Incoming;

/// It displays as its name in the log.
#[derive(Clone, Copy)]
pub(super) struct Conn<'a>(pub(super) &'a Connection);

impl fmt::Display for Conn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.0.local().ip, self.0.remote().ip)?;
        match self.0.tos() {
            0 => Ok(()),
            tos => write!(f, " tos {tos}"),
        }
    }
}

impl<'a> Conn<'a> {
    #[inline]
    pub(super) fn peer(self) -> &'a Peer {
        self.0.peer()
    }

    #[inline]
    pub(super) fn transport(self) -> &'a Registered {
        self.0.transport()
    }

    /// What its messages are charged to.
    #[inline]
    pub(super) fn budgets(self) -> [&'a Budget; 2] {
        [&self.transport().unread, &self.peer().unread]
    }

    pub(super) fn with_remote<R>(self, step: impl FnOnce(&mut Remote) -> R) -> R {
        static UNCONGESTED: [u8; CONGESTION_MAP_SIZE] = [0; CONGESTION_MAP_SIZE];

        let mut remote = self.peer().remote.lock();
        let result = step(&mut remote);
        if remote.take_stale_map() {
            self.0.set_remote_congestion(&UNCONGESTED);
        }
        result
    }

    /// The SL for the path of `handshake`.
    pub(super) fn service_level(self, handshake: &Handshake<'_>) -> u8 {
        service_level::choose(handshake.service_level(), self.tos())
    }

    /// The path between two ports, as far as that is known without the SA.
    pub(super) fn record(self, pair: Pair) -> Option<PathRecord> {
        let link = self.peer().link.lock();
        let Link { known, sl, .. } = Option::as_ref(&link)?;
        let mut record = known.lock().record(pair)?;
        record.terms.sl = sl.unwrap_or(record.terms.sl);
        Some(record)
    }

    /// Keeps the terms of a path that was found by address, for [`Self::record`].
    pub(super) fn note_terms(self, terms: PathTerms) {
        if let Some(link) = &mut *self.peer().link.lock() {
            link.sl = Some(terms.sl);
            let sl = service_level::assigned(terms.sl, self.tos());
            link.known.lock().terms = Some(PathTerms { sl, ..terms });
        }
    }

    /// Calls `step` with the time, if it has failover. Context: a task or a softirq.
    pub(super) fn with_link<R>(
        self,
        step: impl FnOnce(Millis, &mut Failover, &mut Known) -> R,
    ) -> Option<R> {
        let mut link = self.peer().link.lock();
        let Link {
            failover, known, ..
        } = Option::as_mut(&mut link)?;
        let result = step(os::millis(), failover, &mut known.lock());
        Some(result)
    }

    /// Gives it failover, with what is known of its addresses where they are now. The caller holds
    /// `control`.
    pub(super) fn link_up(self) -> Result {
        let (transport, peer) = (self.transport(), self.peer());
        if !parameters::failover() || peer.remote.lock().is_local() {
            *peer.link.lock() = None;
        } else if let Some(known) = transport
            .partners
            .refresh(self.0.local(), self.0.remote().ip)?
        {
            let mut link = peer.link.lock();
            if Option::as_ref(&link).is_none_or(|it| !Arc::ptr_eq(&it.known, &known)) {
                *link = Some(Link {
                    failover: Failover::default(),
                    known,
                    sl: None,
                });
            }
        }
        Ok(())
    }

    /// Tells the peer of this host's ports, if it has yet to hear the latest.
    pub(super) fn advertise(self) {
        if self.with_link(|_, failover, known| failover.take_news(&known.partner)) == Some(true) {
            self.check(self.with_sender(|it| it.advertise(&self)).unwrap_or(Ok(())));
        }
    }

    /// Reports it as up.
    pub(super) fn connected(self, control: &mut Control, via: Via) {
        let mut health = self.peer().health.lock();
        health.history.connected(os::millis());
        health.via = Some(via);
        drop(health);
        control.connector.connected();
        self.transport()
            .admission
            .set_active(&self.peer().charge, true);
        self.0.connected();
    }

    pub(super) fn act(self, action: Action) {
        match action {
            Action::Wait => {}
            Action::Wake => self.0.wake(),
            Action::Reset(cause) => self.reset(cause),
        }
    }

    /// Resets it if `result` is an error.
    #[inline]
    pub(super) fn check(self, result: Result<(), impl Into<Reason>>) {
        if let Err(reason) = result {
            self.reset(reason);
        }
    }

    /// Counts, logs and resets. `rds.ko` then reconnects, and resends what is unacknowledged.
    ///
    /// Context: a task or a softirq.
    #[cold]
    pub(super) fn reset(self, reason: impl Into<Reason>) {
        if self.report(reason.into()) {
            self.0.reset();
        }
    }

    /// The same without the delay before the next try, which has better prospects than the last.
    pub(super) fn restart(self, cause: Cause) {
        let is_open = self.report(cause.into());
        self.0.hurry();
        if is_open {
            self.0.reset();
        }
    }

    /// Counts and logs. Returns whether the connection has yet to be reset.
    pub(super) fn report(self, reason: Reason) -> bool {
        let (transport, peer) = (self.transport(), self.peer());
        if let Some(counter) = reason.counter() {
            self.count(counter);
        }
        match reason.cause() {
            Some(Cause::BadFrame(Violation::Checksum)) => rds::count::bad_checksum(),
            Some(Cause::Moved) => peer.has_moved.store(true, Relaxed),
            _ => {}
        }

        let is_open = matches!(self.state(), State::Connecting | State::Up);
        let ended = is_open.then(|| self.remember(reason)).flatten();
        if reason.cause().is_some_and(Cause::is_bad_input) {
            transport.warn(format_args!("{self}: reset: {reason}"));
        } else if ended == Some(Ended::Connection) {
            // A failed attempt is not logged, since they repeat for as long as a peer is away.
            transport.notice(format_args!("{self}: reset: {reason}"));
        }
        if let Some(cause) = reason.cause().filter(|_| is_open) {
            self.with_link(|now, failover, known| failover.note_reset(now, &known.partner, cause));
        }
        is_open
    }

    /// Enters it in the history, and traces it, unless it is the echo of an earlier one.
    pub(super) fn remember(self, reason: Reason) -> Option<Ended> {
        let time = Time {
            monotonic: os::millis(),
            real: os::real_millis(),
        };
        let ended = self.peer().health.lock().history.end(time, reason)?;
        self.0
            .trace_reset(ended == Ended::Connection, &reason.text());
        Some(ended)
    }

    /// Does what the sender has left to do after a tick, or after a request to reset.
    pub(super) fn follow(self, after: Result<AfterTick>) {
        match after {
            Ok(AfterTick::Wait) => {}
            Ok(AfterTick::Ping) => self.0.ping(),
            Ok(AfterTick::Silent) => self.reset(Cause::Silent),
            Ok(AfterTick::Refused) => self.0.reset(),
            Ok(AfterTick::Requested) => self.reset(Cause::Requested),
            Err(error) => self.reset(error),
        }
    }
}

impl connection::Connection for Conn<'_> {
    fn ends(&self) -> Ends {
        Ends {
            local: self.0.local().ip,
            remote: self.0.remote().ip,
        }
    }

    fn tos(&self) -> u8 {
        self.0.tos()
    }

    #[inline]
    fn state(&self) -> State {
        match self.0.state() {
            rds::State::Down => State::Down,
            rds::State::Connecting => State::Connecting,
            rds::State::Up => State::Up,
            rds::State::Closing => State::Closing,
        }
    }

    fn begin_accepting(&self) -> bool {
        self.0.begin_accepting()
    }

    fn has_unsent(&self) -> bool {
        self.0.has_unsent()
    }

    fn ping(&self) {
        self.0.ping();
    }

    #[inline]
    fn drop_acked(&self, sequence: u64) {
        self.0.acknowledged(sequence);
    }

    #[inline]
    fn send_xmit(&self) -> bool {
        self.0.resume()
    }

    fn queue_xmit(&self) {
        self.0.queue_recv_path();
    }

    #[inline]
    fn add(&self, counter: Counter, amount: usize) {
        self.transport().counters.add(counter, amount);
    }

    fn note(&self, index: u8) -> Option<Note> {
        self.with_link(|_, failover, known| failover.note(&known.partner, index))?
    }

    #[inline]
    fn is_stalled(&self) -> bool {
        self.peer().is_stalled.load(Relaxed)
    }

    #[inline]
    fn set_stalled(&self, is_stalled: bool) {
        self.peer().is_stalled.store(is_stalled, Relaxed);
    }

    #[inline]
    fn last_sent(&self) -> u64 {
        self.peer().last_sent.get()
    }

    #[inline]
    fn set_last_sent(&self, sequence: u64) {
        self.peer().last_sent.set(sequence);
    }
}

impl Delivery for Conn<'_> {
    type Incoming = Incoming<Transport>;
    type Lender = RecvRing;
    type Map = KVBox<[u8; CONGESTION_MAP_SIZE]>;

    fn identify(&self, source: Source) {
        self.with_remote(|remote| {
            self.0
                .update_next_rx_seq(|next| remote.identify(source, next))
        });
    }

    #[inline]
    fn begin(&self, header: &Header, length: usize) -> Option<Self::Incoming> {
        if !self.transport().admits_message(&self.peer().unread) {
            return None;
        }
        let message = Incoming::new(self.0, header.to_bytes(), || Payload::new(length));
        let mut message = message
            .inspect_err(|_| self.count(Counter::ReceiveNoMemory))
            .ok()?;
        message.payload().charge(self.budgets());
        Some(message)
    }

    #[inline]
    fn append(&self, message: &mut Self::Incoming, bytes: &[u8], ring: &mut RecvRing) -> bool {
        let appended = message.payload().keep_or_append(bytes, || ring.lend(bytes));
        if appended == Ok(true) {
            self.count(Counter::HandedOver);
        }
        appended
            .inspect_err(|_| self.count(Counter::ReceiveNoMemory))
            .is_ok()
    }

    #[inline]
    fn deliver(&self, mut message: Self::Incoming, header: &Header) {
        message.payload().charge(self.budgets());
        if !header.has(FLAG_RETRANSMITTED) || header.sequence.get() >= self.0.next_rx_seq() {
            self.peer().traffic.received(header);
        }
        message.deliver();
        if header.has(FLAG_ACK_REQUIRED) {
            rds::count::ack_required();
        }
    }

    fn report_oversized(&self, header: &Header) {
        self.transport().warn(format_args!(
            "{self}: dropped a message of {} bytes for port {}: the limit is {MAX_RECEIVE_SIZE}",
            header.length.get(),
            header.destination_port.get()
        ));
    }

    #[cold]
    fn hear(&self, note: Note) {
        self.with_link(|_, failover, known| failover.hear(&mut known.partner, note));
        self.with_sender(|sender| sender.hear(note));
        self.transport().steering.within(POLL_INTERVAL);
    }

    #[cold]
    fn new_map(&self) -> Option<Self::Map> {
        // With these flags it does not fall back on vmalloc.
        let map = KVBox::init(pin_init::init_zeroed(), GFP_ATOMIC | __GFP_NOWARN);
        map.inspect_err(|_: &Error| self.count(Counter::ReceiveNoMemory))
            .ok()
    }

    fn set_congestion(&self, map: &[u8; CONGESTION_MAP_SIZE]) {
        self.with_remote(|remote| {
            if remote.takes_map() {
                self.0.set_remote_congestion(map);
            }
        });
    }
}

impl Shared for Conn<'_> {
    type Queue = Sq;

    #[inline]
    fn with_sender<R>(&self, step: impl FnOnce(&mut Sender<Sq>) -> R) -> Option<R> {
        match &mut *self.peer().route.lock() {
            Some(Route::Wire(sender)) => Some(step(sender)),
            _ => None,
        }
    }

    #[cold]
    fn first_frame(&self) {
        if let Some(call) = &*self.peer().on_first_frame.lock() {
            call.run_now();
        }
    }

    fn has_moved(&self) -> bool {
        self.peer().has_moved.load(Relaxed)
    }

    #[cold]
    fn leave_path(&self, cause: Cause) {
        if self.state() == State::Up {
            self.reset(cause);
        }
    }
}
