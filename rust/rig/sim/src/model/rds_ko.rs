// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A connection of `rds.ko`, after `connection.c`, `threads.c`, `send.c`, `recv.c` and `cong.c` in
//! `net/rds`.

use super::machine::Machine;
use super::message::{Message, Op, Outgoing, Status};
use crate::clock::{Clock, Time, Work, JIFFY, SECOND};
use proto::rds::connect::Ends;
use proto::rds::connection::{Message as _, State, PROBE_PORT};
use proto::rds::header::{Header, FLAG_RETRANSMITTED};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::fmt;
use std::rc::{Rc, Weak};

/// `rds_sysctl_max_unacked_packets`
const MAX_UNACKED_PACKETS: u32 = 8;

/// The calls of `struct rds_transport` for one connection.
pub trait Transport {
    fn conn_path_connect(self: Rc<Self>);
    /// It ends, at once or later, in [`Connection::finish_shutdown`].
    fn conn_path_shutdown(self: Rc<Self>);
    fn xmit(self: Rc<Self>, message: &mut Outgoing);
    /// `xmit_rdma` and `xmit_atomic`. Returns whether the message may follow.
    fn xmit_operation(self: Rc<Self>, message: &Rc<Message>) -> bool;
    fn xmit_path_complete(self: Rc<Self>);
}

/// The socket at this end.
pub trait Socket {
    fn receive(self: Rc<Self>, header: &Header, payload: &[u8]);
    /// Notes that `rds.ko` has taken a message for a duplicate.
    fn note_dropped(&self, header: &Header);
    /// A sender may now have room, or find its port uncongested.
    fn wake(self: Rc<Self>);
}

/// A `struct rds_cong_map`. A host has one for each address, its own or not.
#[derive(Default)]
pub struct CongestionMap {
    is_congested: Cell<bool>,
    /// The connections that have it at either end.
    connections: RefCell<Vec<Weak<Connection>>>,
}

impl CongestionMap {
    pub fn is_congested(&self) -> bool {
        self.is_congested.get()
    }

    fn each(&self, is_it: fn(&Connection) -> &Self, action: fn(&Rc<Connection>)) {
        let all = self.connections.borrow();
        let all = all.iter().filter_map(Weak::upgrade);
        all.filter(|it| std::ptr::eq(is_it(it), self))
            .for_each(|it| action(&it));
    }

    /// A socket's change, with `rds_cong_queue_updates`.
    pub fn set_local(&self, is_congested: bool) {
        self.is_congested.set(is_congested);
        self.each(
            |it| &it.lcong,
            |it| {
                if !it.is_map_queued.replace(true) {
                    it.queue_send(0);
                }
            },
        );
    }

    /// A transport's change, with `rds_cong_map_updated`.
    pub fn set_remote(&self, is_congested: bool) {
        self.is_congested.set(is_congested);
        self.each(|it| &it.fcong, |it| it.wake_socket());
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum PathState {
    #[default]
    Down,
    Connecting,
    Up,
    Error,
    Disconnecting,
}

/// Who calls `rds_send_xmit`, which decides what follows `ENOMEM`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    Sendmsg,
    Worker,
    Transport,
}

#[derive(Default)]
struct Sending {
    queue: VecDeque<Rc<Message>>,
    retransmissions: VecDeque<Rc<Message>>,
    last_sequence: u64,
    unacked_packets: u32,
    /// `rs_snd_bytes`
    bytes: usize,
}

#[derive(Default)]
struct Workers {
    connect: Work,
    send: Work,
    down: Work,
    reconnect_delay: Cell<Time>,
    is_reconnect_pending: Cell<bool>,
    is_shutting_down: Cell<bool>,
}

pub struct Connection {
    pub machine: Rc<Machine>,
    pub ends: Ends,
    pub lcong: Rc<CongestionMap>,
    pub fcong: Rc<CongestionMap>,
    pub transport: OnceCell<Weak<dyn Transport>>,
    pub socket: OnceCell<Weak<dyn Socket>>,
    pub next_rx_seq: Cell<u64>,
    state: Cell<PathState>,
    sending: RefCell<Sending>,
    /// `cp_xmit_rm`
    current: Cell<Option<Outgoing>>,
    is_in_xmit: Cell<bool>,
    is_map_queued: Cell<bool>,
    workers: Workers,
}

impl Connection {
    pub fn new(machine: &Rc<Machine>, ends: Ends, maps: [&Rc<CongestionMap>; 2]) -> Rc<Self> {
        let this = Rc::new(Self {
            machine: machine.clone(),
            ends,
            lcong: maps[0].clone(),
            fcong: maps[1].clone(),
            transport: OnceCell::new(),
            socket: OnceCell::new(),
            next_rx_seq: Cell::new(0),
            state: Cell::default(),
            sending: RefCell::default(),
            current: Cell::default(),
            is_in_xmit: Cell::new(false),
            is_map_queued: Cell::new(false),
            workers: Workers::default(),
        });
        for map in maps {
            map.connections.borrow_mut().push(Rc::downgrade(&this));
        }
        this
    }

    pub fn clock(&self) -> &Clock {
        &self.machine.clock
    }

    pub fn trace(&self, text: fmt::Arguments<'_>) {
        let (port, local) = (self.machine.port, self.ends.local);
        self.clock()
            .trace(format_args!("host {port} as {local}: {text}"));
    }

    fn transport(&self) -> Rc<dyn Transport> {
        let transport = self.transport.get().and_then(Weak::upgrade);
        transport.expect("a host keeps both")
    }

    fn socket(&self) -> Rc<dyn Socket> {
        let socket = self.socket.get().and_then(Weak::upgrade);
        socket.expect("a host keeps both")
    }

    fn wake_socket(&self) {
        self.socket().wake();
    }

    pub fn state(&self) -> State {
        match self.state.get() {
            PathState::Down => State::Down,
            PathState::Connecting => State::Connecting,
            PathState::Up => State::Up,
            PathState::Error | PathState::Disconnecting => State::Closing,
        }
    }

    fn transition(&self, from: PathState, to: PathState) -> bool {
        let is_from = self.state.get() == from;
        if is_from {
            self.state.set(to);
        }
        is_from
    }

    pub fn begin_accepting(&self) -> bool {
        self.transition(PathState::Down, PathState::Connecting)
    }

    pub fn park(&self) {
        self.transition(PathState::Connecting, PathState::Down);
    }

    /// `rds_connect_path_complete`, which warns in any other state.
    pub fn connect_complete(self: &Rc<Self>) {
        let was_connecting = self.transition(PathState::Connecting, PathState::Up);
        self.clock().require(
            was_connecting,
            format_args!("a connection came up that was not connecting"),
        );
        self.workers.reconnect_delay.set(0);
        self.is_map_queued.set(true);
        self.queue_send(0);
    }

    /// `rds_conn_path_connect_if_down`
    pub fn connect_if_down(self: &Rc<Self>) {
        if self.state() == State::Down && !self.workers.is_reconnect_pending.replace(true) {
            self.queue_connect(0);
        }
    }

    /// What rust_ib does to the delay of `rds_queue_reconnect`.
    pub fn hurry(self: &Rc<Self>) {
        self.workers.reconnect_delay.set(0);
        if self.state() == State::Down && self.workers.is_reconnect_pending.get() {
            self.workers.connect.cancel();
            self.queue_connect(0);
        }
    }

    /// What rust_ib does to a message whose read or write has yet to start, before a reset.
    pub fn requeue_unstarted(&self) {
        let sending = &mut *self.sending.borrow_mut();
        let is_unstarted = |it: &Rc<Message>| it.has_rdma() && !it.was_accepted.get();
        if self
            .current
            .take()
            .is_some_and(|it| is_unstarted(&it.message))
        {
            self.clock().note("an operation that a reset spares");
            let message = sending.retransmissions.pop_back();
            sending.queue.push_front(message.expect("it is being sent"));
        }
    }

    /// `rds_connect_worker`
    fn queue_connect(self: &Rc<Self>, delay: Time) {
        Work::queue(
            self.clock(),
            delay,
            self,
            |it| &it.workers.connect,
            |it| {
                it.workers.is_reconnect_pending.set(false);
                if it.transition(PathState::Down, PathState::Connecting) {
                    it.transport().conn_path_connect();
                }
            },
        );
    }

    /// `rds_conn_path_drop`
    pub fn reset(self: &Rc<Self>) {
        self.state.set(PathState::Error);
        self.queue_shutdown();
    }

    /// `rds_conn_shutdown`, which first waits for `RDS_IN_XMIT`.
    fn queue_shutdown(self: &Rc<Self>) {
        Work::queue(
            self.clock(),
            0,
            self,
            |it| &it.workers.down,
            |it| {
                if it.workers.is_shutting_down.get() || it.state.get() != PathState::Error {
                    return;
                }
                if it.is_in_xmit.get() {
                    return it.queue_shutdown();
                }
                it.state.set(PathState::Disconnecting);
                it.workers.is_shutting_down.set(true);
                it.transport().conn_path_shutdown();
            },
        );
    }

    /// `rds_send_path_reset`, the rest of `rds_conn_shutdown`, and `rds_queue_reconnect`.
    pub fn finish_shutdown(self: &Rc<Self>) {
        self.current.take();
        self.is_map_queued.set(false);
        let sending = &mut *self.sending.borrow_mut();
        sending.unacked_packets = MAX_UNACKED_PACKETS;
        while let Some(message) = sending.retransmissions.pop_back() {
            message.ack_required.set(true);
            message.is_retransmitted.set(true);
            sending.queue.push_front(message);
        }

        let workers = &self.workers;
        workers.is_shutting_down.set(false);
        workers.connect.cancel();
        let is_down = self.transition(PathState::Disconnecting, PathState::Down);
        workers.is_reconnect_pending.set(is_down);
        if !is_down {
            return self.queue_shutdown();
        }
        let longest = workers.reconnect_delay.get();
        workers
            .reconnect_delay
            .set((2 * longest).clamp(JIFFY, SECOND));
        self.queue_connect(self.clock().draw(0..=longest.saturating_sub(1) / JIFFY) * JIFFY);
    }

    pub fn has_unsent(&self) -> bool {
        !self.sending.borrow().queue.is_empty()
    }

    /// The bytes of the socket's send buffer that are in use.
    pub fn queued_bytes(&self) -> usize {
        self.sending.borrow().bytes
    }

    /// `rds_send_queue_rm`
    fn enqueue(&self, ports: [u16; 2], length: usize, op: Option<Op>) -> Rc<Message> {
        let sending = &mut *self.sending.borrow_mut();
        sending.last_sequence += 1;
        sending.bytes += length;
        let mut header = Header::ack_only();
        header.sequence = sending.last_sequence.into();
        header.length = (length as u32).into();
        [header.source_port, header.destination_port] = ports.map(Into::into);
        let message = Rc::new(Message::new(header, op));
        sending.queue.push_back(message.clone());
        message
    }

    /// The end of `rds_sendmsg`. `queued` sees the message before the transport does.
    pub fn sendmsg(
        self: &Rc<Self>,
        ports: [u16; 2],
        (length, op): (usize, Option<Op>),
        queued: impl FnOnce(&Rc<Message>),
    ) {
        queued(&self.enqueue(ports, length, op));
        self.send_xmit(Caller::Sendmsg);
    }

    /// `rds_send_probe`
    fn send_probe(self: &Rc<Self>, ports: [u16; 2]) {
        self.connect_if_down();
        self.enqueue(ports, 0, None);
        self.queue_send(JIFFY);
    }

    pub fn ping(self: &Rc<Self>) {
        self.send_probe([PROBE_PORT, 0]);
    }

    /// `rds_send_worker`
    pub fn queue_send(self: &Rc<Self>, delay: Time) {
        Work::queue(
            self.clock(),
            delay,
            self,
            |it| &it.workers.send,
            |it| {
                if it.state() == State::Up {
                    it.send_xmit(Caller::Worker);
                }
            },
        );
    }

    /// A transport's own call of `rds_send_xmit`. Returns false for `ENOMEM`.
    pub fn resume(self: &Rc<Self>) -> bool {
        self.send_xmit(Caller::Transport)
    }

    fn send_xmit(self: &Rc<Self>, caller: Caller) -> bool {
        if self.is_in_xmit.get() {
            self.clock().note("two CPUs want to transmit");
            return self.end_xmit(caller, false);
        }
        if self.state() != State::Up {
            return true;
        }
        self.is_in_xmit.set(true);
        self.continue_xmit(caller, None)
    }

    /// Other CPUs run between any two calls of the transport. `emptied` is set when only
    /// `xmit_path_complete` is left, to whether the queue was emptied.
    fn continue_xmit(self: &Rc<Self>, caller: Caller, mut emptied: Option<bool>) -> bool {
        let has_emptied = loop {
            if caller != Caller::Transport && self.clock().one_in(6) {
                self.clock().after(self.clock().latency(), self, move |it| {
                    it.continue_xmit(caller, emptied);
                });
                return true;
            }
            match emptied {
                Some(has_emptied) => break has_emptied,
                None => emptied = self.xmit_once(),
            }
        };
        self.transport().xmit_path_complete();
        self.is_in_xmit.set(false);
        if has_emptied && (self.is_map_queued.get() || self.has_unsent()) {
            return self.send_xmit(caller);
        }
        self.end_xmit(caller, has_emptied)
    }

    fn end_xmit(self: &Rc<Self>, caller: Caller, has_emptied: bool) -> bool {
        match caller {
            Caller::Sendmsg if !has_emptied => self.queue_send(JIFFY),
            Caller::Worker if !has_emptied => self.queue_send(2 * JIFFY),
            _ => {}
        }
        has_emptied
    }

    fn xmit_once(&self) -> Option<bool> {
        let Some(mut outgoing) = self.current.take().or_else(|| self.next_message()) else {
            return Some(true);
        };
        let (message, before) = (outgoing.message.clone(), outgoing.position());
        let has_moved = if message.op.is_some() && !outgoing.is_op_sent {
            outgoing.is_op_sent = self.transport().xmit_operation(&message);
            outgoing.is_op_sent
        } else {
            self.transport().xmit(&mut outgoing);
            outgoing.position() != before
        };
        if !(outgoing.is_done() || (outgoing.is_op_sent && message.is_silent())) {
            self.current.set(Some(outgoing));
        }
        (!has_moved).then_some(false)
    }

    fn next_message(&self) -> Option<Outgoing> {
        if self.is_map_queued.take() {
            let map = Message::congestion_map(self.lcong.is_congested());
            return Some(Outgoing::new(Rc::new(map)));
        }
        let sending = &mut *self.sending.borrow_mut();
        loop {
            let message = sending.queue.pop_front()?;
            if message.is_flushed.get() || (message.has_rdma() && message.is_retransmitted.get()) {
                self.remove_from_socket(sending, &message, Status::Dropped);
                continue;
            }
            if sending.unacked_packets == 0 {
                message.ack_required.set(true);
            }
            let left = sending.unacked_packets.checked_sub(1);
            sending.unacked_packets = left.unwrap_or(MAX_UNACKED_PACKETS);
            sending.retransmissions.push_back(message.clone());
            return Some(Outgoing::new(message));
        }
    }

    /// `rds_send_remove_from_sock`, which has no notification for an atomic.
    fn remove_from_socket(&self, sending: &mut Sending, message: &Message, status: Status) {
        if message.has_rdma() {
            message.notify(status);
        }
        message.is_on_socket.set(false);
        sending.bytes -= message.payload.len();
        self.wake_socket();
    }

    /// `rds_send_path_drop_acked`
    pub fn drop_acked(&self, ack: u64) {
        let sending = &mut *self.sending.borrow_mut();
        let is_acked = |message: &Rc<Message>| message.header.sequence.get() <= ack;
        while sending.retransmissions.front().is_some_and(is_acked) {
            let message = sending.retransmissions.pop_front().expect("it is there");
            self.remove_from_socket(sending, &message, Status::Success);
        }
    }

    /// `rds_recv_incoming`
    pub fn recv_incoming(self: &Rc<Self>, header: &Header, payload: &[u8]) {
        let sequence = header.sequence.get();
        if sequence < self.next_rx_seq.get() && header.has(FLAG_RETRANSMITTED) {
            return self.socket().note_dropped(header);
        }
        self.next_rx_seq.set(sequence + 1);
        match [header.source_port.get(), header.destination_port.get()] {
            // `rds_conn_peer_gen_update`, before Linux 7.3
            [PROBE_PORT, 0] | [0, PROBE_PORT] => panic!("rds.ko warns of a multipath handshake"),
            [source, 0] => self.send_probe([0, source]),
            [_, PROBE_PORT] => {}
            _ => self.socket().receive(header, payload),
        }
    }
}
