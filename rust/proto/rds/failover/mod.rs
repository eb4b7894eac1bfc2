// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Carrying a connection over other ports than those that have its addresses.
//!
//! While a QP is up, its ends tell each other their ports and a key in [`Note`]s. When the path
//! fails, both probe every pair of ports. The end with the lower address, the *leader*, then claims
//! the connection on the best pair that has answered. The other end never claims, so the
//! two do not race. Nothing here needs ARP or the SA, which the same fault may have cut off.
//!
//! To `rds.ko` a change of path is a reset, after which it resends what is unacknowledged.

mod call;
mod failback;
mod partner;
mod search;

pub use call::{Call, Hash, Kind, Path, Unproven, CALL_SIZE};
pub use failback::STEADY;
pub use partner::{Pair, Pairs, Partner, Ports, PORTS};
pub use search::Millis;

use super::connect::{Ends, Terms, Version};
use super::connection::{Connection, State};
use super::connector::Connector;
use super::note::{Gid, Key, Note};
use super::reset::Cause;
use core::mem::{replace, take};
use failback::{Failback, Step};
use partner::Owner;
use search::{Blame, Search};

/// The longest time between two calls of [`Failover::poll`].
pub const POLL_INTERVAL: Millis = 250;
/// The same, while a decision is only waiting for time to pass.
pub const HASTY_INTERVAL: Millis = 20;

/// For how long an answer to a probe is waited for.
pub const PROBE_LIFETIME: Millis = 1500;

/// How long an attempt by address has to itself, if no path is known to have failed.
const HEAD_START: Millis = 500;

/// If one is, how long no such attempt is begun. It would stand in a claim's way.
const HOLD: Millis = 750;

/// How long a silent peer has to catch up, once it has answered on another path.
const LAST_CHANCE: Millis = 100;

/// How long a claim has to finish. Each that does not doubles it, so that even a host with
/// thousands of connections to move gets through them.
const PATIENCE: Millis = 1000;
const MOST_DOUBLINGS: u8 = 4;

/// A peer rejects a claim while it is shutting its end down, so a pair gets several.
const TRIES: u8 = 10;

/// After those, how long attempts by address have to themselves.
const RESPITE: Millis = 1000;

/// How the next attempt is to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// By the addresses, as any transport does.
    ByAddress,
    /// Not yet. Call [`Connector::hold`] and [`Failover::poll`].
    Hold,
    /// With a claim on this pair.
    Claim(Pair),
}

/// What to do about a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Nothing.
    #[default]
    Wait,
    /// It is held. Ask [`Failover::way`] again.
    Resume,
    /// It is down. Have `rds.ko` connect it without its usual delay.
    Hurry,
    /// Reset it, and have `rds.ko` connect it without that delay.
    Reset(Cause),
    /// Have its sender pause the operations of both ends, after which that resets it.
    Pause,
}

/// Probes to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    /// One goes on each.
    pub pairs: Pairs,
    /// Their kind.
    pub kind: Kind,
    /// Their serial number.
    pub serial: u32,
}

impl Round {
    /// What each of them says.
    pub fn call(&self, connection: &impl Connection) -> Call {
        Call {
            kind: self.kind,
            ends: connection.ends(),
            terms: Terms::plain(Version::V4_1, connection.tos()),
            serial: self.serial,
            echo: 0,
            active: 0,
        }
    }
}

/// The result of [`Failover::poll`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    /// What to do about the connection.
    pub order: Order,
    /// What to send.
    pub round: Option<Round>,
    /// Whether the next poll should come after [`HASTY_INTERVAL`].
    pub is_hasty: bool,
}

/// An attempt that is made with a claim, by either end.
#[derive(Clone, Copy, Debug)]
struct Claim {
    /// The leader's choice.
    pair: Option<Pair>,
    serial: u32,
    deadline: Millis,
}

/// Which path one connection is on, and how it gets to another.
#[derive(Clone, Debug, Default)]
pub struct Failover {
    /// Whom the QP leads to, if its ends have agreed on failover.
    owner: Option<Owner>,
    /// [`Partner::our_changes`] when the peer was last told of our ports on this QP.
    told: Option<u32>,
    /// The GIDs of the last QP that has been up, ours first.
    path: Option<[Gid; 2]>,
    /// Whether a claim has made that QP, until it is shut down.
    is_claimed: bool,
    search: Option<Search>,
    /// Set from when a path is known to have failed until the connection is up.
    held_until: Option<Millis>,
    /// Whether that is `path`.
    has_lost_path: bool,
    claim: Option<Claim>,
    failed_claims: u8,
    overdue_claims: u8,
    blame: Blame,
    failback: Failback,
    /// Whether the next poll is to probe the spare.
    checks_spare: bool,
    /// The last answer to a probe on what was then the spare, and its time.
    spare_answer: Option<(Pair, Millis)>,
    /// That of our last call.
    serial: u32,
    /// That of the peer's last, under this key of the peer's.
    their_serial: (Option<Key>, u32),
}

fn leads(connection: &impl Connection) -> bool {
    let ends = connection.ends();
    ends.local < ends.remote
}

fn open_answer(partner: &Partner, data: &[u8], path: Path) -> Option<Call> {
    let call = partner.open(&Unproven::of(data)?, path);
    call.filter(|it| it.kind == Kind::Answer)
}

impl Failover {
    /// Notes a new QP, before its first frame. `peer` is the GID of its far end, if both ends have
    /// offered failover. `key` makes a random one.
    pub fn meet(&mut self, partner: &mut Partner, peer: Option<Gid>, key: impl FnOnce() -> Key) {
        match peer {
            Some(gid) => partner.locate(gid, key),
            None => partner.forget(key()),
        }
        (self.owner, self.told) = (peer.map(|_| partner.owner()), None);
    }

    /// Whether the ends of the QP have agreed on failover, and it is still `partner` at the far one.
    pub fn is_agreed(&self, partner: &Partner) -> bool {
        self.owner == Some(partner.owner())
    }

    /// Whether the peer must be told of our ports, from the first note on.
    pub fn take_news(&mut self, partner: &Partner) -> bool {
        let changes = Some(partner.our_changes());
        self.is_agreed(partner) && replace(&mut self.told, changes) != changes
    }

    /// The note at `index` of those that tell the peer of our ports.
    pub fn note(&self, partner: &Partner, index: u8) -> Option<Note> {
        partner
            .note(index, self.serial)
            .filter(|_| self.is_agreed(partner))
    }

    /// Takes a note of the peer's.
    pub fn hear(&mut self, partner: &mut Partner, note: Note) {
        if self.is_agreed(partner) {
            partner.hear(note);
            if let Note::Key(_, serial) = note {
                self.is_new(partner, serial);
            }
        }
    }

    /// Whether `serial` is above all that the peer has used so far, as it no longer is afterwards.
    fn is_new(&mut self, partner: &Partner, serial: u32) -> bool {
        let (key, last) = self.their_serial;
        let last = if key == partner.their_key() { last } else { 0 };
        self.their_serial = (partner.their_key(), last.max(serial));
        serial > last
    }

    fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.saturating_add(1);
        self.serial
    }

    /// Whether it is up on other ports than those that have its addresses, after a failover.
    pub fn is_away(&self, partner: &Partner) -> bool {
        self.is_claimed && self.pair(partner) != Some(Pair::HOME)
    }

    fn pair(&self, partner: &Partner) -> Option<Pair> {
        partner.pair_of(self.path?)
    }

    /// The pair that it would try first if its path failed now.
    pub fn spare(&self, partner: &Partner) -> Option<Pair> {
        let (mut blame, in_use) = (self.blame, self.pair(partner));
        in_use.inspect(|&pair| blame.add(pair, partner));
        let others = partner.usable().filter(|&it| Some(it) != in_use);
        blame.best(others, partner).filter(|_| partner.has_choice())
    }

    /// Has the next poll that finds the connection up send a probe on [`Self::spare`].
    pub fn check_spare(&mut self) {
        self.checks_spare = true;
    }

    /// When the peer last answered a probe on [`Self::spare`].
    pub fn spare_answered_at(&self, partner: &Partner) -> Option<Millis> {
        let (pair, time) = self.spare_answer?;
        (self.spare(partner) == Some(pair)).then_some(time)
    }

    /// Begins to search at once, unless that has been done since the connection was last up.
    fn hold(&mut self, now: Millis) {
        if self.held_until.is_none() {
            self.held_until = Some(now.saturating_add(HOLD));
            self.search = Some(Search::new(now, self.serial));
        }
    }

    fn accuse(&mut self, now: Millis, pair: Pair, partner: &Partner) {
        self.blame.add(pair, partner);
        if pair == Pair::HOME {
            self.failback.note_fault(now);
        }
    }

    /// Notes why the connection is being reset.
    pub fn note_reset(&mut self, now: Millis, partner: &Partner, cause: Cause) {
        if cause == Cause::Returning {
            self.failback.note_down(now, true);
            self.blame = Blame::default();
            self.hold(now);
            self.search
                .iter_mut()
                .for_each(|it| it.settle_on(Pair::HOME));
        } else if cause.is_of_path() {
            self.lose_path(now, partner);
        }
    }

    fn lose_path(&mut self, now: Millis, partner: &Partner) {
        if !replace(&mut self.has_lost_path, true) {
            self.pair(partner)
                .inspect(|&pair| self.accuse(now, pair, partner));
        }
        self.hold(now);
    }

    /// Whether to reject a REQ by address between these GIDs, since their path has just failed.
    ///
    /// It may drop only data. The peer then has our DREQ, and tries again before it hears why.
    pub fn refuses(&self, now: Millis, partner: &Partner, gids: [Gid; 2]) -> bool {
        partner.has_choice() && self.is_holding(now) && self.blame.is_last(partner.pair_of(gids))
    }

    /// Notes that `rds.ko` is shutting the connection down.
    pub fn shut_down(&mut self, now: Millis, partner: &Partner) {
        if self.is_away(partner) {
            self.hold(now);
        } else if self.owner.is_some() && self.held_until.is_none() && self.claim.is_none() {
            // What answered while the path was only silent must not be taken for a choice.
            self.search = None;
        }
        self.failback.note_down(now, false);
        (self.owner, self.is_claimed) = (None, false);
        let Some(claim) = self.claim.take() else {
            return;
        };
        let is_overdue = now >= claim.deadline;
        self.overdue_claims = self.overdue_claims.saturating_add(is_overdue.into());
        self.failed_claims = self.failed_claims.saturating_add(1);
        if is_overdue || self.failed_claims >= TRIES {
            claim.pair.inspect(|&pair| self.accuse(now, pair, partner));
            let respite = if is_overdue { 0 } else { RESPITE };
            self.search = Some(Search::new(now.saturating_add(respite), self.serial));
            self.failed_claims = 0;
        }
    }

    /// Notes that the connection is up between these GIDs, ours first.
    pub fn connected(&mut self, gids: [Gid; 2], partner: &Partner) {
        (self.path, self.is_claimed) = (Some(gids), self.claim.take().is_some());
        self.end_search();
        (self.failed_claims, self.overdue_claims) = (0, 0);
        if !self.is_away(partner) {
            self.blame = Blame::default();
        }
    }

    fn deadline(&self, now: Millis) -> Millis {
        now.saturating_add(PATIENCE << self.overdue_claims.min(MOST_DOUBLINGS))
    }

    fn begin_claim(&mut self, now: Millis, pair: Option<Pair>, serial: u32) {
        let deadline = self.deadline(now);
        self.claim = Some(Claim {
            pair,
            serial,
            deadline,
        });
    }

    /// The leader's choice, if it has one.
    fn choice(&self, now: Millis, connection: &impl Connection, partner: &Partner) -> Option<Pair> {
        let search = self.search.as_ref().filter(|_| leads(connection))?;
        search.choice(now, self.blame, partner)
    }

    fn is_holding(&self, now: Millis) -> bool {
        self.held_until.is_some_and(|until| now < until)
    }

    /// Decides how to make an attempt of our own.
    pub fn way(&mut self, now: Millis, connection: &impl Connection, partner: &Partner) -> Way {
        if !partner.has_choice() {
            return Way::ByAddress;
        }
        if !partner.is_active(Pair::HOME) {
            self.hold(now);
        }
        match self.choice(now, connection, partner) {
            Some(pair) => {
                let serial = self.next_serial();
                self.begin_claim(now, Some(pair), serial);
                Way::Claim(pair)
            }
            None if self.is_holding(now) => Way::Hold,
            None => Way::ByAddress,
        }
    }

    /// Takes a proven plea or claim. Returns false if it is outdated, or came on another pair first.
    pub fn admit(&mut self, now: Millis, partner: &mut Partner, call: &Call, path: Path) -> bool {
        if !self.is_new(partner, call.serial) {
            return false;
        }
        partner.learn(call, path);
        match call.kind {
            Kind::Complaint => self.lose_path(now, partner),
            _ => self.hold(now),
        }
        true
    }

    /// Notes that the peer's claim is being accepted.
    pub fn accept(&mut self, now: Millis, claim: &Call) {
        self.begin_claim(now, None, claim.serial);
    }

    /// Whether the attempt is made with a claim, by either end.
    pub fn is_claiming(&self) -> bool {
        self.claim.is_some()
    }

    /// The same, or whether the connection has been made so.
    pub fn is_claimed(&self) -> bool {
        self.is_claimed || self.is_claiming()
    }

    /// What the REQ or the REP of such an attempt says. Its time starts anew, since rdma_cm may
    /// have kept it waiting behind others.
    pub fn offer(&mut self, now: Millis, ends: Ends, terms: Terms) -> Option<Call> {
        let deadline = self.deadline(now);
        let claim = self.claim.as_mut()?;
        claim.deadline = deadline;
        let (kind, serial, echo) = match claim.pair {
            Some(_) => (Kind::Claim, claim.serial, 0),
            None => (Kind::Answer, self.serial, claim.serial),
        };
        Some(Call {
            kind,
            ends,
            terms,
            serial,
            echo,
            active: 0,
        })
    }

    /// Takes the data of the REJ to a probe on `path`.
    pub fn note_answer(&mut self, now: Millis, partner: &mut Partner, data: &[u8], path: Path) {
        let Some((answer, pair)) = open_answer(partner, data, path).zip(partner.pair_of(path.gids))
        else {
            return;
        };
        self.failback.note_answer(now, answer.echo);
        if self.spare(partner) == Some(pair) {
            self.spare_answer = Some((pair, now));
        }
        if self
            .search
            .as_mut()
            .is_some_and(|it| it.note_answer(now, pair, answer.echo))
        {
            partner.learn(&answer, path);
        }
    }

    /// Takes the data of the REP to our claim on `path`. Returns its terms, if it is the peer's.
    pub fn conclude(&mut self, partner: &Partner, data: &[u8], path: Path) -> Option<Terms> {
        let serial = self.claim?.serial;
        let answer = open_answer(partner, data, path).filter(|it| it.echo == serial)?;
        // The pleas that are still on their way are for this very claim.
        self.is_new(partner, answer.serial);
        Some(answer.terms)
    }

    /// Decides what to do now. `is_silent` is the sender's verdict on a connection that is up.
    ///
    /// It is of use only while [`Partner::has_choice`].
    pub fn poll(
        &mut self,
        now: Millis,
        (connection, connector): (&impl Connection, &Connector),
        partner: &Partner,
        is_silent: bool,
    ) -> Orders {
        match connection.state() {
            // Its reset is on the way.
            State::Up if self.held_until.is_some() => Orders::default(),
            State::Up if is_silent => self.scout(now, partner),
            State::Up => {
                self.search = None;
                let mut orders = match leads(connection) && self.is_away(partner) {
                    true => self.watch_home(now, partner),
                    false => Orders::default(),
                };
                if orders.round.is_none() && take(&mut self.checks_spare) {
                    let pairs = self.spare(partner).map(|it| Pairs::default().with(it));
                    orders.round = pairs.and_then(|it| self.round(it, Kind::Probe));
                }
                orders
            }
            _ if connector.is_parked() => Orders::default(),
            state => self.recover(now, (connection, state, connector), partner),
        }
    }

    /// Notes that no path is needed, as when the connection is parked.
    pub fn end_search(&mut self) {
        (self.search, self.held_until, self.has_lost_path) = (None, None, false);
    }

    fn round(&mut self, pairs: Pairs, kind: Kind) -> Option<Round> {
        let serial = self.next_serial();
        Some(Round {
            pairs,
            kind,
            serial,
        })
    }

    /// A reset ends the operations in progress, so it waits until another path is known to work.
    fn scout(&mut self, now: Millis, partner: &Partner) -> Orders {
        let in_use = self.pair(partner);
        let search = self.search.get_or_insert(Search::new(now, self.serial));
        let mut orders = Orders {
            is_hasty: search.has_settled(now, 0),
            ..Orders::default()
        };
        if search.has_settled(now, LAST_CHANCE) {
            orders.order = Order::Reset(Cause::PathSilent);
        } else if search.take_round(now, partner) {
            let others = partner.callable().each().filter(|&it| Some(it) != in_use);
            orders.round = self.round(others.fold(Pairs::default(), Pairs::with), Kind::Probe);
        }
        orders
    }

    fn watch_home(&mut self, now: Millis, partner: &Partner) -> Orders {
        let mut orders = Orders::default();
        match self
            .failback
            .poll(now, partner, self.serial.saturating_add(1))
        {
            Step::Wait => {}
            Step::Probe => {
                orders.round = self.round(Pairs::default().with(Pair::HOME), Kind::Probe)
            }
            Step::Return => orders.order = Order::Pause,
        }
        orders
    }

    fn recover(
        &mut self,
        now: Millis,
        (connection, state, connector): (&impl Connection, State, &Connector),
        partner: &Partner,
    ) -> Orders {
        if !partner.is_active(Pair::HOME) {
            self.hold(now);
        }
        let has_choice = self.choice(now, connection, partner).is_some();
        let order = match (state, self.claim) {
            (State::Connecting, Some(claim)) if now >= claim.deadline => {
                Order::Reset(Cause::Unfinished)
            }
            (
                State::Connecting,
                Some(Claim {
                    pair: Some(pair), ..
                }),
            ) if !partner.is_active(pair) => Order::Reset(Cause::Rerouted),
            (_, Some(_)) => Order::Wait,
            (State::Connecting, None) if connector.is_held() => {
                match has_choice || !self.is_holding(now) {
                    true => Order::Resume,
                    false => Order::Wait,
                }
            }
            (State::Connecting, None) if has_choice => Order::Reset(Cause::Rerouted),
            _ if has_choice && self.failed_claims == 0 => Order::Hurry,
            _ => Order::Wait,
        };
        // During a claim a plea would reset what that makes. The answers to a probe tell the leader
        // whether the far port has gone meanwhile.
        let kind = match self.claim {
            Some(claim) => claim.pair.map(|_| Kind::Probe),
            None if has_choice => None,
            None if self.has_lost_path => Some(Kind::Complaint),
            None => Some(Kind::Plea),
        };
        let first_round = now.saturating_add(HEAD_START);
        let search = self
            .search
            .get_or_insert(Search::new(first_round, self.serial));
        let kind = kind.filter(|_| search.take_round(now, partner));
        Orders {
            order,
            is_hasty: search.is_hasty(now),
            round: kind.and_then(|kind| self.round(partner.callable(), kind)),
        }
    }
}
