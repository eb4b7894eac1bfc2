// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A program with one socket, which sends what it is told to and reads what comes.

use crate::clock::Work;
use crate::guarantees::Guarantees;
use crate::model::message::{Op, PORT};
use crate::model::rds_ko::{self, Connection};
use proto::rds::header::Header;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

pub struct Socket {
    /// Its source port, which no other socket of the run has.
    pub number: u16,
    pub connection: Rc<Connection>,
    guarantees: Rc<Guarantees>,
    /// Of each of its two buffers.
    buffer_size: usize,
    /// The lengths and operations that `sendmsg` has yet to accept.
    backlog: RefCell<VecDeque<(usize, Option<Op>)>>,
    sending: Work,
    /// The bytes that wait while it does not read.
    unread: Cell<Option<usize>>,
    is_congested: Cell<bool>,
}

impl Socket {
    pub fn new(number: u16, connection: &Rc<Connection>, guarantees: &Rc<Guarantees>) -> Rc<Self> {
        Rc::new(Self {
            number,
            connection: connection.clone(),
            guarantees: guarantees.clone(),
            buffer_size: connection.clock().pick(&[4 << 10, 208 << 10, 4 << 20]),
            backlog: RefCell::default(),
            sending: Work::default(),
            unread: Cell::new(None),
            is_congested: Cell::new(false),
        })
    }

    pub fn send(self: &Rc<Self>, length: usize, op: Option<Op>) {
        self.backlog.borrow_mut().push_back((length, op));
        rds_ko::Socket::wake(self.clone());
    }

    pub fn is_blocked(&self) -> bool {
        !self.backlog.borrow().is_empty()
    }

    /// `rds_sendmsg`, for as long as it does not block.
    fn send_backlog(self: &Rc<Self>) {
        let connection = &self.connection;
        while self.is_blocked() {
            connection.connect_if_down();
            if connection.fcong.is_congested() {
                return connection.clock().note("a congested port");
            }
            if connection.queued_bytes() >= self.buffer_size {
                return connection.clock().note("a full send buffer");
            }
            let next = self
                .backlog
                .borrow_mut()
                .pop_front()
                .expect("it is blocked");
            connection.sendmsg([self.number, PORT], next, |message| {
                let (sequence, length) = (message.header.sequence, message.header.length);
                let op = message
                    .op
                    .as_ref()
                    .map(|op| (op.kind, op.target.has_bad_key));
                connection.trace(format_args!("sends {sequence}: {length} bytes, {op:?}"));
                message
                    .ack_required
                    .set(connection.queued_bytes() >= self.buffer_size / 2);
                self.guarantees.accepted(message);
            });
        }
    }

    pub fn stop_reading(&self) {
        self.unread.set(self.unread.get().or(Some(0)));
    }

    pub fn resume_reading(&self) {
        self.unread.set(None);
        if self.is_congested.take() {
            self.connection.lcong.set_local(false);
        }
    }
}

impl rds_ko::Socket for Socket {
    fn receive(self: Rc<Self>, header: &Header, payload: &[u8]) {
        let connection = &self.connection;
        let (sequence, sender) = (header.sequence, header.source_port);
        connection.trace(format_args!("receives {sequence} of socket {sender}"));
        let is_owner = connection.machine.has(connection.ends.local);
        self.guarantees
            .received(self.number, is_owner, header, payload);
        // `rds_recv_rcvbuf_delta`
        self.unread
            .set(self.unread.get().map(|bytes| bytes + payload.len()));
        if self.unread.get() > Some(self.buffer_size) && !self.is_congested.replace(true) {
            connection.lcong.set_local(true);
        }
    }

    fn note_dropped(&self, header: &Header) {
        self.connection
            .trace(format_args!("drops {} as a duplicate", header.sequence));
        self.guarantees.dropped(header);
    }

    fn wake(self: Rc<Self>) {
        if self.is_blocked() {
            Work::queue(
                self.connection.clock(),
                0,
                &self,
                |it| &it.sending,
                Self::send_backlog,
            );
        }
    }
}
