// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Connecting, accepting, and settling the race when both ends connect at once.

use super::connect::{Terms, Version};
use super::connection::{Connection, State};
use super::counters::Counter;
use super::credit;
use super::framing::Framing;
use super::idle::Parking;
use super::reset::Cause;
use super::sizing::{Buffers, Chunk};
use core::mem::take;

/// When both ends connect at once, the one with the higher address leaves it to the other for so
/// long. `rds.ko` tries again within a second.
const YIELD_SECONDS: u32 = 3;

/// An attempt of this age, while the peer's requests get through, is waiting for a CM timeout.
const STALLED_SECONDS: u32 = 2;

/// A passive attempt of this age has sent its REP twice. The peer may have given up and parked, so
/// if messages wait we connect ourselves.
const UNCONFIRMED_SECONDS: u32 = 5;

/// For how long we try to connect from an address's own adapter, where its MRs are, before a
/// request that has reached another will do.
const STRAY_SECONDS: u32 = 5;

/// Which side of the handshake an attempt is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It sends the REQ.
    Active,
    /// It sends the REP.
    Passive,
}

/// One try at connecting. It lasts until `rds.ko` shuts the connection down.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// Our side of it.
    pub role: Role,
    /// Our terms. The version is the one proposed, and later the one agreed.
    pub terms: Terms,
    /// What its buffers are cut from.
    pub chunk: Chunk,
    /// The ticks that have found it unfinished.
    seconds: u32,
}

/// What this host would like on a new QP.
#[derive(Clone, Copy, Debug)]
pub struct Wishes {
    /// The length of the QP's receive queue.
    pub max_recv_wr: usize,
    /// Whether a request of ours asks for credits.
    pub flow_control: bool,
    /// Whether to offer packed framing.
    pub packing: bool,
    /// Whether to offer failover.
    pub failover: bool,
}

/// What happened to an attempt.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// `RDMA_CM_EVENT_ADDR_RESOLVED`
    AddrResolved,
    /// `RDMA_CM_EVENT_ROUTE_RESOLVED`
    RouteResolved,
    /// `RDMA_CM_EVENT_CONNECT_RESPONSE`, with its private data.
    Reply(&'a [u8]),
    /// The same for a claim, with its terms if it has proved to be the peer's.
    Answer(Option<Terms>),
    /// The RTU has arrived, or a frame has shown that it was sent.
    Established,
    /// The peer's transport has sent a REJ.
    Rejected,
    /// Any other end.
    Ended,
}

/// What to do about an [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Nothing.
    Wait,
    /// Call `rdma_resolve_route`.
    ResolveRoute,
    /// Make a QP, and send a REQ with [`Connector::offer`].
    Connect,
    /// Start the QP on the peer's terms, send the RTU, and go on as for [`Self::Complete`].
    Confirm(Terms),
    /// Call [`Connector::connected`], and report the connection as up.
    Complete,
    /// Reset the connection, for the event itself.
    End,
    /// Reset it for this cause.
    Reset(Cause),
}

/// What to do about a REQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Make and start a QP, and send a REP with [`Connector::offer`].
    Accept,
    /// Send a REJ, and then see that the peer's next REQ fares better.
    Reject(Action),
}

/// What to have `rds.ko` do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Nothing.
    Wait,
    /// Connect, if the connection is down.
    Wake,
    /// Shut it down and connect again.
    Reset(Cause),
}

/// The state of connecting, which outlasts attempts.
#[derive(Clone, Debug, Default)]
pub struct Connector {
    attempt: Option<Attempt>,
    is_up: bool,
    /// The version that the next request proposes, if not the newest.
    fallback: Option<Version>,
    /// For how much longer connecting is left to the peer, which has shown that it is trying.
    yield_seconds: u32,
    /// Whether `rds.ko` counts it as connecting meanwhile.
    awaits_request: bool,
    /// Whether it does so because failover is looking for a path.
    is_held: bool,
    /// For how much longer requests are rejected that reach another adapter than the address's.
    stray_seconds: Option<u32>,
    next_chunk: Chunk,
    parking: Parking,
}

impl Connector {
    /// The attempt, or the connection that it made.
    pub fn attempt(&self) -> Option<&Attempt> {
        self.attempt.as_ref()
    }

    /// Whether it has stopped trying.
    pub fn is_parked(&self) -> bool {
        self.parking.is_parked()
    }

    /// Answers `rds.ko`'s call to connect. Returns false if the connection is to be parked.
    ///
    /// `is_congested` is whether the peer's last map has a congested port. A sender to that has
    /// queued nothing, and only the next map frees it.
    pub fn tries(&mut self, connection: &impl Connection, is_congested: impl Fn() -> bool) -> bool {
        self.parking
            .tries(|| connection.has_unsent() || is_congested())
    }

    /// Begins an active attempt, whose first step is `rdma_resolve_addr`. Returns false if it is
    /// the peer's turn.
    pub fn initiate(&mut self, connection: &impl Connection) -> bool {
        (self.awaits_request, self.is_held) = (self.yield_seconds != 0, false);
        if !self.awaits_request {
            let version = self.fallback.unwrap_or(Version::V4_1);
            self.begin(Role::Active, Terms::plain(version, connection.tos()));
        }
        !self.awaits_request
    }

    /// Begins an active attempt with a claim, whose first step is the same.
    pub fn claim(&mut self, connection: &impl Connection) {
        self.begin(Role::Active, Terms::plain(Version::V4_1, connection.tos()));
    }

    /// Begins none yet, and accepts the peer's meanwhile.
    pub fn hold(&mut self) {
        (self.awaits_request, self.is_held) = (true, true);
    }

    /// Whether that is so.
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// Notes that the peer has lost the connection, and is looking for a path.
    pub fn note_plea(&mut self, connection: &impl Connection) -> Action {
        self.parking = Parking::default();
        let ends = connection.ends();
        let is_active = self.attempt.is_some_and(|it| it.role == Role::Active);
        match connection.state() {
            State::Up => Action::Reset(Cause::PeerLeft),
            // It would be in the way of the peer's claim.
            State::Connecting if is_active && ends.local > ends.remote => {
                Action::Reset(Cause::Rerouted)
            }
            _ => Action::Wake,
        }
    }

    fn begin(&mut self, role: Role, terms: Terms) {
        (self.awaits_request, self.is_held) = (false, false);
        self.attempt = Some(Attempt {
            role,
            terms,
            chunk: self.next_chunk,
            seconds: 0,
        });
    }

    /// Decides on a REQ with `theirs` terms.
    ///
    /// `is_stray` is whether it has reached another adapter than its address's. By default Linux
    /// answers ARP for any of its addresses on each port in the subnet.
    pub fn request(
        &mut self,
        connection: &impl Connection,
        theirs: &Terms,
        is_stray: bool,
    ) -> Answer {
        if is_stray && *self.stray_seconds.get_or_insert(STRAY_SECONDS) != 0 {
            self.yield_seconds = 0;
            return Answer::Reject(match connection.state() {
                State::Up => Action::Reset(Cause::Stale),
                _ => Action::Wake,
            });
        }
        let is_awaited = connection.state() == State::Connecting && take(&mut self.awaits_request);
        if !is_awaited && !connection.begin_accepting() {
            return Answer::Reject(self.make_way(connection, is_stray));
        }
        self.begin(Role::Passive, Terms::plain(theirs.version, theirs.tos));
        Answer::Accept
    }

    fn make_way(&mut self, connection: &impl Connection, is_stray: bool) -> Action {
        // The peer may now leave connecting to us, so this is no time to park.
        self.parking = Parking::default();
        let ends = connection.ends();
        let is_stalled = self.attempt.is_some_and(|it| it.seconds >= STALLED_SECONDS);
        // Our own adapter has had its time, and another try on it would keep the peer out again.
        let yields = ends.local > ends.remote || (is_stray && is_stalled);
        if yields {
            self.yield_seconds = YIELD_SECONDS;
        }
        match (connection.state(), &self.attempt) {
            (State::Connecting, Some(ours)) if ours.role == Role::Active => {
                connection.count(Counter::ConnectRaced);
                match yields || is_stalled {
                    true => Action::Reset(Cause::Overtaken),
                    false => Action::Wait,
                }
            }
            // A peer that asks again has given up what it asked for before.
            (State::Connecting, Some(_)) | (State::Up, _) => Action::Reset(Cause::Stale),
            (State::Connecting, None) | (State::Down | State::Closing, _) => Action::Wait,
        }
    }

    /// Completes our terms, for a REQ or for the REP to `theirs`. A REP offers only what the REQ
    /// did. Credits count frames, and so rule out packing.
    pub fn offer(&mut self, wishes: Wishes, theirs: Option<&Terms>) -> Option<Attempt> {
        let attempt = self.attempt.as_mut()?;
        let buffers = Buffers::to_receive(Framing::Single, attempt.chunk, wishes.max_recv_wr);
        let credits = buffers.first_posted() as u32;
        let with_credits = theirs.map_or(wishes.flow_control, |it| it.credit != 0);
        if with_credits && credits >= credit::FEWEST_BUFFERS {
            attempt.terms.credit = credits;
        } else if wishes.packing && theirs.is_none_or(|it| it.packed_frame.is_some()) {
            attempt.terms.packed_frame = Some(attempt.chunk.bytes());
            attempt.terms.takes_pages = theirs.is_none_or(|it| it.takes_pages);
        }
        attempt.terms.fails_over = wishes.failover && theirs.is_none_or(|it| it.fails_over);
        Some(*attempt)
    }

    /// Notes that the attempt's buffers could not be allocated.
    pub fn note_no_memory(&mut self) {
        self.next_chunk = Chunk::Small;
    }

    /// Takes an event of the attempt.
    pub fn event(&mut self, connection: &impl Connection, event: Event<'_>) -> Step {
        // Without an attempt the CM id is being destroyed.
        let Some(attempt) = &mut self.attempt else {
            return Step::Wait;
        };
        let is_connecting = connection.state() == State::Connecting;
        match event {
            Event::Rejected if is_connecting && attempt.role == Role::Active => {
                self.fallback = Some(attempt.terms.version.after_rejection(connection.tos()));
                // The peer is back, and may be yielding. One that always rejects does so at once.
                if attempt.seconds >= STALLED_SECONDS {
                    self.parking = Parking::default();
                }
                Step::End
            }
            Event::Rejected | Event::Ended => Step::End,
            _ if !is_connecting => Step::Wait,
            Event::AddrResolved => Step::ResolveRoute,
            Event::RouteResolved => Step::Connect,
            Event::Reply(data) => match connection.ends().conclude(data) {
                Ok(theirs) => {
                    attempt.terms.version = theirs.version;
                    Step::Confirm(theirs)
                }
                Err(refusal) => Step::Reset(Cause::BadReply(refusal)),
            },
            Event::Answer(theirs) => theirs.map_or(Step::Reset(Cause::Unproven), Step::Confirm),
            Event::Established => Step::Complete,
        }
    }

    /// Notes that the connection is up, which ends all that failures have left behind.
    pub fn connected(&mut self) {
        *self = Self {
            attempt: self.attempt,
            is_up: true,
            ..Self::default()
        };
    }

    /// Leaves reconnecting to the peer after [`Cause::Requested`], if the connection was up.
    ///
    /// If both ends tried, the loser's REQ could come late, reset the new QP, and fail operations.
    pub fn note_request(&mut self, connection: &impl Connection) {
        let ends = connection.ends();
        if self.is_up && ends.local != ends.remote {
            self.yield_seconds = YIELD_SECONDS;
        }
    }

    /// Notes that `rds.ko` is shutting the connection down.
    pub fn shut_down(&mut self) {
        (self.attempt, self.is_up) = (None, false);
        (self.awaits_request, self.is_held) = (false, false);
    }

    /// Counts a second. An attempt is given up after `timeout` of them, unless that is 0.
    pub fn tick(&mut self, connection: &impl Connection, timeout: u32) -> Action {
        self.yield_seconds = self.yield_seconds.saturating_sub(1);
        self.stray_seconds = self.stray_seconds.map(|left| left.saturating_sub(1));
        let state = connection.state();
        let wakes = state != State::Up && self.parking.tick(connection.has_unsent());
        if state != State::Connecting {
            return if wakes { Action::Wake } else { Action::Wait };
        }
        let is_overdue = match &mut self.attempt {
            Some(attempt) => {
                attempt.seconds = attempt.seconds.saturating_add(1);
                let limit = match attempt.role {
                    Role::Passive if connection.has_unsent() => timeout.min(UNCONFIRMED_SECONDS),
                    _ => timeout,
                };
                limit != 0 && attempt.seconds > limit
            }
            None => self.awaits_request && !self.is_held && self.yield_seconds == 0,
        };
        match is_overdue {
            true => Action::Reset(Cause::Unfinished),
            false => Action::Wait,
        }
    }
}
