// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The calls from the CQ, the watchdog and `rds.ko`.

use super::peer::{Peer, Reason, PEER_TIMEOUT};
use crate::clock::{Work, JIFFY, SECOND};
use crate::model::message::{Message, Operation, Outgoing, Status};
use crate::model::qp::{self, Arm, Wc};
use crate::model::rds_ko::Transport;
use proto::rds::connection::{Connection, Message as _, State};
use proto::rds::failover::POLL_INTERVAL;
use proto::rds::operations::Start;
use proto::rds::receiver::{Failure, Next, Shared};
use proto::rds::reset::Cause;
use proto::rds::sender::{AfterTick, Sender};
use proto::rds::supply::Order;
use std::rc::Rc;

impl Peer {
    pub(super) fn queue_poll(self: &Rc<Self>) {
        Work::queue(
            self.clock(),
            0,
            self,
            |it| &it.poll,
            Self::handle_completions,
        );
    }

    fn handle_completions(self: &Rc<Self>) {
        let Some(outcome) = self
            .receiver
            .borrow_mut()
            .as_mut()
            .map(|it| it.poll(&**self))
        else {
            return;
        };
        let qp = self.qp.borrow().clone().expect("the receiver has one");
        match outcome {
            Ok(Next::OnCompletion) => return qp.arm(Arm::Next),
            Ok(Next::OnCompletionOrTick) => {
                Work::queue(
                    self.clock(),
                    JIFFY,
                    self,
                    |it| &it.poll_tick,
                    Self::queue_poll,
                );
                return qp.arm(Arm::Next);
            }
            Ok(Next::Soon) => return self.queue_poll(),
            Ok(Next::Never) => {}
            Err(Failure::Local(call)) => self.reset(call.into()),
            Err(Failure::BadFrame(it)) => self.reset(Reason::Protocol(Cause::BadFrame(it))),
            Err(Failure::Completion(error)) => {
                self.with_sender(|sender| sender.queue().set_status(error));
                self.reset(match error.status {
                    qp::Status::RetryExceeded => Reason::Protocol(Cause::RetriesExceeded),
                    _ => Reason::Completion(error),
                });
            }
            Err(Failure::Refusal(_)) => {
                self.connection
                    .trace(format_args!("has refused an operation"));
                self.clock().note("a refusal");
            }
        }
        self.receiver.take();
    }

    pub(super) fn recv_path(self: &Rc<Self>) {
        if self.state() != State::Up {
            return;
        }
        self.with_sender(|sender| match sender.supply().order() {
            Some(Order::Add) if sender.queue().add_mr() => sender.supply().note_added(),
            Some(Order::Remove) => sender.queue().remove_free_mrs(),
            _ => {}
        });
        self.connection.queue_send(0);
    }

    pub(super) fn watchdog(self: &Rc<Self>) {
        let clock = self.clock();
        clock.after(SECOND + clock.latency(), self, Self::watchdog);
        if !self.is_in_use.get() {
            return;
        }
        self.steer_soon(POLL_INTERVAL);
        let machine = &self.connection.machine;
        if self.with_remote(|it| it.tick(|| machine.has(self.ends().remote))) {
            return self.reset(Reason::Protocol(Cause::Moved));
        }
        let action = self.connector.borrow_mut().tick(&**self, PEER_TIMEOUT);
        self.act(action);
        if self.state() != State::Up {
            return;
        }
        let is_memory_short = clock.now() < machine.calls.no_memory_until.get();
        self.follow(self.with_sender(|sender| sender.tick(&**self, PEER_TIMEOUT, is_memory_short)));
    }

    /// Does as `rust-ib reset` asks.
    pub fn request_reset(&self) {
        self.connection.trace(format_args!("is asked to reset"));
        match self.state() {
            State::Up => self.follow(self.with_sender(|sender| sender.request_reset(self))),
            _ => self.connection.hurry(),
        }
    }

    fn follow(&self, after: Option<Result<AfterTick, impl Into<Reason>>>) {
        match after {
            None | Some(Ok(AfterTick::Wait)) => {}
            Some(Ok(AfterTick::Ping)) => self.ping(),
            Some(Ok(AfterTick::Silent)) => self.reset(Reason::Protocol(Cause::Silent)),
            Some(Ok(AfterTick::Requested)) => self.reset(Reason::Protocol(Cause::Requested)),
            Some(Ok(AfterTick::Refused)) => self.reset(Reason::Cm),
            Some(Err(call)) => self.reset(call.into()),
        }
    }
}

impl Transport for Peer {
    fn conn_path_connect(self: Rc<Self>) {
        self.is_in_use.set(true);
        let is_congested = || self.connection.fcong.is_congested();
        if self.connector.borrow_mut().tries(&*self, is_congested) {
            return self.check(self.initiate());
        }
        self.connection.trace(format_args!("parked"));
        self.clock().note("a parked connection");
        self.with_link(|_, failover, _| failover.end_search());
        self.connection.fcong.set_remote(false);
        self.connection.park();
    }

    fn conn_path_shutdown(self: Rc<Self>) {
        if self.is_requested.take() {
            self.connector.borrow_mut().note_request(&*self);
        }
        self.connector.borrow_mut().shut_down();
        self.with_link(|now, failover, partner| failover.shut_down(now, partner));
        self.connection.requeue_unstarted();
        self.first_frame.cancel();
        self.receiver.take();
        if let (Some(mut sender), Some(qp)) = (self.sender.take(), self.qp.take()) {
            for completion in std::iter::from_fn(|| qp.poll()) {
                if let Wc::Error(error) = completion {
                    sender.queue().set_status(error);
                }
            }
        }
        self.is_stalled.set(false);
        self.last_sent.set(0);
        self.has_moved.set(false);
        let id = self.id.borrow().clone();
        let Some(id) = id else {
            return self.connection.finish_shutdown();
        };
        let this = self.this.clone();
        id.destroy(move || {
            let this = this.upgrade().expect("it owns the id");
            this.id.take();
            this.connection.finish_shutdown();
        });
    }

    fn xmit(self: Rc<Self>, message: &mut Outgoing) {
        if self.is_stalled() {
            return;
        }
        if message.message.is_flushed.get() {
            return message.finish();
        }
        if message.is_congestion_map() && self.remote.borrow().is_local() {
            let map = &self.connection.lcong;
            map.set_remote(map.is_congested());
            return message.finish();
        }
        let sent = self.with_sender(|sender| sender.xmit(&*self, message));
        self.check(sent.expect("it is up"));
    }

    fn xmit_operation(self: Rc<Self>, message: &Rc<Message>) -> bool {
        if !message.was_accepted.get() && !self.is_stalled() {
            let accept = || Operation::accept(message);
            let start = self.with_sender(|sender| sender.xmit_operation(&*self, accept));
            let failed = match start.expect("it is up") {
                Start::Pending => None,
                Start::Declined(operation) => {
                    self.ping();
                    Some(operation)
                }
                Start::Failed(call, operation) => {
                    self.reset(call.into());
                    operation
                }
            };
            if let Some(mut operation) = failed {
                operation.status = Status::OtherError;
            }
        }
        message.was_accepted.get() && self.state() == State::Up
    }

    fn xmit_path_complete(self: Rc<Self>) {
        if !self.is_stalled() {
            self.check(self.with_sender(Sender::flush).expect("it is up"));
        }
    }
}
