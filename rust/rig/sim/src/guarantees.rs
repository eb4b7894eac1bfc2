// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The guarantees of `Documentation/faults.rst` about messages and operations.

use crate::clock::{Clock, Time};
use crate::model::message::{payload_of, Kind, Message, Status};
use proto::rds::header::Header;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A message that `sendmsg` accepted.
struct Record {
    message: Rc<Message>,
    accepted_at: Time,
    has_arrived: bool,
    /// Whether the receiver's `rds.ko` has taken it for a duplicate.
    was_dropped: bool,
}

/// All that sockets have sent and received. A socket is known by its source port.
pub struct Guarantees {
    clock: Rc<Clock>,
    records: RefCell<BTreeMap<(u16, u64), Record>>,
    /// The last message that each socket has had from each other.
    last_received: RefCell<BTreeMap<[u16; 2], u64>>,
    /// Whether every QP begins with a greeting.
    has_greetings: bool,
    /// Whether an address has had more than one sender, by a reboot or a move.
    pub has_new_senders: Cell<bool>,
    pub last_move: Cell<Option<Time>>,
    /// The time of the last fault, and how long after it or its sending a message may arrive.
    gap: Cell<Option<(Time, Time)>>,
}

fn key_of(header: &Header) -> (u16, u64) {
    (header.source_port.get(), header.sequence.get())
}

impl Guarantees {
    pub fn new(clock: &Rc<Clock>, has_greetings: bool) -> Rc<Self> {
        Rc::new(Self {
            clock: clock.clone(),
            records: RefCell::default(),
            last_received: RefCell::default(),
            has_greetings,
            has_new_senders: Cell::new(false),
            last_move: Cell::new(None),
            gap: Cell::new(None),
        })
    }

    fn require(&self, holds: bool, (port, sequence): (u16, u64), complaint: &str) {
        self.clock.require(
            holds,
            format_args!("message {sequence} of socket {port} {complaint}"),
        );
    }

    pub fn promise(&self, gap: Time) {
        self.gap.set(Some((self.clock.now(), gap)));
    }

    pub fn withdraw_promise(&self) {
        self.gap.set(None);
    }

    pub fn require_no_failure_since(&self, time: Time) {
        for (&key, record) in &*self.records.borrow() {
            let status = record.message.notifications.borrow().first().copied();
            let holds = record.accepted_at < time || status.is_none_or(|it| it == Status::Success);
            self.require(holds, key, "failed although no path did");
        }
    }

    pub fn accepted(&self, message: &Rc<Message>) {
        let record = Record {
            message: message.clone(),
            accepted_at: self.clock.now(),
            has_arrived: false,
            was_dropped: false,
        };
        self.records
            .borrow_mut()
            .insert(key_of(&message.header), record);
    }

    /// `is_owner` is whether the host of `socket` has its address now.
    pub fn received(&self, socket: u16, is_owner: bool, header: &Header, payload: &[u8]) {
        let key @ (sender, sequence) = key_of(header);
        let mut records = self.records.borrow_mut();
        let Some(record) = records.get_mut(&key) else {
            return self.require(false, key, "arrived, and was never sent");
        };
        record.has_arrived = true;
        if let Some((fault, gap)) = self.gap.get() {
            let wait = self.clock.now() - fault.max(record.accepted_at);
            self.require(wait <= gap, key, "waited too long for another path");
        }
        self.require(
            payload == payload_of(&record.message.header),
            key,
            "arrived damaged",
        );

        // Without greetings, nothing shows that an address is back with a former owner.
        let last_move = self.last_move.get();
        let may_repeat = !self.has_greetings && last_move.is_some();
        let last = self
            .last_received
            .borrow_mut()
            .insert([socket, sender], sequence);
        self.require(
            last < Some(sequence) || may_repeat,
            key,
            "arrived twice or out of order",
        );

        let is_after_move = last_move.is_some_and(|time| record.accepted_at > time);
        self.require(is_owner || !is_after_move, key, "went to a former owner");
        if let Some(op) = &record.message.op {
            self.require(
                op.target.runs.get() == 1,
                key,
                "arrived without its operation",
            );
        }
    }

    pub fn dropped(&self, header: &Header) {
        if let Some(record) = self.records.borrow_mut().get_mut(&key_of(header)) {
            self.clock.note("a duplicate");
            record.was_dropped = true;
        }
    }

    /// When an adapter last refused an operation, which is a fault of its own.
    pub fn last_refusal(&self) -> Option<Time> {
        let records = self.records.borrow();
        let ops = records.values().filter_map(|it| it.message.op.as_ref());
        ops.filter_map(|op| op.target.refused_at.get()).max()
    }

    /// Checks the messages of `socket`. Returns the first whose fate is still open.
    pub fn first_open(&self, socket: u16) -> Option<u64> {
        let records = self.records.borrow();
        let mut own = records.range((socket, 0)..=(socket, u64::MAX));
        own.find(|(&key, record)| !self.is_settled(key, record))
            .map(|(key, _)| key.1)
    }

    fn is_settled(&self, key: (u16, u64), record: &Record) -> bool {
        let message = &record.message;
        // Without greetings, rds.ko takes a new sender's resent messages for the old one's.
        let is_excused = record.was_dropped && !self.has_greetings && self.has_new_senders.get();
        let has_arrived = record.has_arrived || is_excused || message.is_silent();
        let status = message.notifications.borrow().first().copied();
        if let Some(op) = &message.op {
            let runs = op.target.runs.get();
            self.require(runs <= 1, key, "had its operation run twice");
            let is_bad = op.target.has_bad_key || op.kind == Kind::MaskedAtomic;
            match status {
                None => {
                    self.require(message.is_on_socket.get(), key, "got no notification");
                    return false;
                }
                Some(Status::Success) => {
                    self.require(runs == 1 && !is_bad, key, "succeeded and did not run");
                    self.require(has_arrived || !op.is_rdma(), key, "succeeded and was lost");
                }
                Some(Status::RemoteError) => {
                    self.require(is_bad && !record.has_arrived, key, "was refused wrongly");
                    return true;
                }
                Some(Status::Dropped | Status::OtherError) => return true,
            }
        }
        self.require(has_arrived || message.is_on_socket.get(), key, "was lost");
        has_arrived
    }
}
