// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A reliable connected QP and its CQ, after `rxe_req.c`, `rxe_comp.c` and `rxe_resp.c`.
//!
//! A work request is one packet here, whatever its length.

use super::fabric::Fabric;
use crate::clock::{Time, MILLISECOND};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

/// Twice a packet lifetime of 16, which is `CMA_IBOE_PACKET_LIFETIME`.
pub const ACK_TIMEOUT: Time = 537 * MILLISECOND;

/// `IB_RNR_TIMER_000_32`. The wait doubles up to the second value, only to save events.
const RNR_TIMER: Time = 320;
const LONGEST_RNR_WAIT: Time = 40 * MILLISECOND;

/// The peer's memory that a read, a write or an atomic works on.
#[derive(Default)]
pub struct Target {
    pub has_bad_key: bool,
    /// How often the whole operation has been carried out.
    pub runs: Cell<u32>,
    /// When the responder refused it.
    pub refused_at: Cell<Option<Time>>,
}

#[derive(Clone)]
pub enum Opcode {
    Send {
        frame: Rc<[u8]>,
        immediate: u32,
        solicited: bool,
    },
    Rdma {
        target: Rc<Target>,
        is_last: bool,
    },
}

pub struct SendWr {
    pub wr_id: u64,
    pub signaled: bool,
    pub opcode: Opcode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Flushed,
    RetryExceeded,
    RemoteAccess,
    Length,
    General,
}

#[derive(Clone, Copy, Debug)]
pub struct WcError {
    pub status: Status,
    /// The send that caused it.
    pub wr_id: Option<u64>,
}

pub enum Wc {
    Send(u64),
    /// With its immediate data.
    Recv(Rc<[u8]>, u32),
    Error(WcError),
}

/// Which completion raises the next interrupt.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Arm {
    #[default]
    None,
    Next,
    /// Any but that of an unsolicited receive.
    Solicited,
}

/// Each acknowledges all PSNs below the one that comes with it.
#[derive(Clone, Copy)]
enum Response {
    Ack,
    SequenceNak,
    RnrNak,
    Refusal(Status),
}

#[derive(Default)]
struct Requester {
    queue: VecDeque<SendWr>,
    first_psn: u64,
    in_flight: usize,
    retry_cnt: u8,
    retries: u8,
    deadline: Option<Time>,
    has_timer: bool,
    /// The last wait after an RNR NAK, until the request is taken.
    rnr_wait: Option<Time>,
    is_paused: bool,
}

#[derive(Default)]
struct Responder {
    next_psn: u64,
    /// Only the first packet after a gap gets a NAK.
    has_sent_nak: bool,
    posted: usize,
    buffer_size: usize,
}

pub struct Qp {
    fabric: Rc<Fabric>,
    pub port: usize,
    /// Set from RTS on.
    peer: RefCell<Option<Weak<Qp>>>,
    has_failed: Cell<bool>,
    requester: RefCell<Requester>,
    responder: RefCell<Responder>,
    cq: RefCell<VecDeque<Wc>>,
    arm: Cell<Arm>,
    interrupt: Box<dyn Fn()>,
}

impl Qp {
    pub fn new(fabric: &Rc<Fabric>, port: usize, interrupt: impl Fn() + 'static) -> Rc<Self> {
        Rc::new(Self {
            fabric: fabric.clone(),
            port,
            peer: RefCell::default(),
            has_failed: Cell::new(false),
            requester: RefCell::default(),
            responder: RefCell::default(),
            cq: RefCell::default(),
            arm: Cell::default(),
            interrupt: Box::new(interrupt),
        })
    }

    /// Goes to RTS.
    pub fn connect(&self, peer: Weak<Qp>, retry_cnt: u8) {
        self.peer.replace(Some(peer));
        self.requester.borrow_mut().retry_cnt = retry_cnt;
    }

    pub fn post_recv(&self, count: usize, buffer_size: usize) {
        let responder = &mut *self.responder.borrow_mut();
        responder.posted += count;
        responder.buffer_size = buffer_size;
        if self.has_failed.get() && count != 0 {
            self.flush_one();
        }
    }

    pub fn post_send(self: &Rc<Self>, request: SendWr) {
        if self.has_failed.get() {
            return self.flush_one();
        }
        self.requester.borrow_mut().queue.push_back(request);
        self.transmit();
    }

    pub fn poll(&self) -> Option<Wc> {
        self.cq.borrow_mut().pop_front()
    }

    /// `ib_req_notify_cq` with `IB_CQ_REPORT_MISSED_EVENTS`, and the poll that follows a report.
    pub fn arm(&self, arm: Arm) {
        self.arm.set(arm);
        if !self.cq.borrow().is_empty() {
            (self.interrupt)();
        }
    }

    fn complete(&self, completion: Wc, is_solicited: bool) {
        self.cq.borrow_mut().push_back(completion);
        if self.arm.get() == Arm::Next || (self.arm.get() == Arm::Solicited && is_solicited) {
            self.arm.set(Arm::None);
            (self.interrupt)();
        }
    }

    fn flush_one(&self) {
        let (status, wr_id) = (Status::Flushed, None);
        self.complete(Wc::Error(WcError { status, wr_id }), true);
    }

    /// Goes to the error state. One flushed request stands for all, and none comes if both queues
    /// are empty.
    fn fail(&self, cause: Option<WcError>) {
        self.has_failed.set(true);
        let had_sends = !self.requester.take().queue.is_empty();
        if let Some(cause) = cause {
            self.complete(Wc::Error(cause), true);
        }
        if had_sends || self.responder.borrow().posted != 0 {
            self.flush_one();
        }
    }

    fn to_peer(&self, arrive: impl FnOnce(&Rc<Qp>) + 'static) {
        let Some(peer) = self.peer.borrow().as_ref().and_then(Weak::upgrade) else {
            return;
        };
        let ports = [self.port, peer.port];
        if ports.map(|it| self.fabric.ports[it].data_losses.get()) == [0, 0] {
            self.fabric.send(ports, &peer, arrive);
        }
    }

    fn transmit(self: &Rc<Self>) {
        let requester = &mut *self.requester.borrow_mut();
        let window = match requester.rnr_wait {
            _ if requester.is_paused => return,
            Some(_) => 1,
            None => usize::MAX,
        };
        while requester.in_flight < requester.queue.len().min(window) {
            let psn = requester.first_psn + requester.in_flight as u64;
            let opcode = requester.queue[requester.in_flight].opcode.clone();
            requester.in_flight += 1;
            self.to_peer(move |peer| peer.respond(psn, opcode));
        }
        if requester.in_flight != 0 {
            let clock = &self.fabric.clock;
            let deadline = *requester.deadline.get_or_insert(clock.now() + ACK_TIMEOUT);
            if !std::mem::replace(&mut requester.has_timer, true) {
                clock.after(deadline - clock.now(), self, Self::check_deadline);
            }
        }
    }

    fn check_deadline(self: &Rc<Self>) {
        let mut requester = self.requester.borrow_mut();
        requester.has_timer = false;
        if requester
            .deadline
            .take_if(|it| *it <= self.fabric.clock.now())
            .is_some()
        {
            if requester.retries == requester.retry_cnt {
                drop(requester);
                return self.fail_first(Status::RetryExceeded);
            }
            requester.retries += 1;
            requester.in_flight = 0;
        }
        drop(requester);
        self.transmit();
    }

    fn fail_first(&self, status: Status) {
        let first = self.requester.borrow_mut().queue.pop_front();
        let wr_id = first.map(|request| request.wr_id);
        self.fail(Some(WcError { status, wr_id }));
    }

    fn respond(self: &Rc<Self>, psn: u64, opcode: Opcode) {
        if self.has_failed.get() || self.peer.borrow().is_none() {
            return;
        }
        let mut responder = self.responder.borrow_mut();
        let response = match opcode {
            _ if psn < responder.next_psn => Response::Ack,
            _ if psn > responder.next_psn && responder.has_sent_nak => return,
            _ if psn > responder.next_psn => Response::SequenceNak,
            Opcode::Send { .. } if responder.posted == 0 => Response::RnrNak,
            Opcode::Send { frame, .. } if frame.len() > responder.buffer_size => {
                Response::Refusal(Status::Length)
            }
            Opcode::Send {
                frame,
                immediate,
                solicited,
            } => {
                responder.posted -= 1;
                responder.next_psn += 1;
                self.complete(Wc::Recv(frame, immediate), solicited);
                Response::Ack
            }
            Opcode::Rdma { target, .. } if target.has_bad_key => {
                target.refused_at.set(Some(self.fabric.clock.now()));
                Response::Refusal(Status::RemoteAccess)
            }
            Opcode::Rdma { target, is_last } => {
                target.runs.set(target.runs.get() + u32::from(is_last));
                responder.next_psn += 1;
                Response::Ack
            }
        };
        responder.has_sent_nak = !matches!(response, Response::Ack);
        let psn = responder.next_psn;
        drop(responder);
        self.to_peer(move |peer| peer.take_response(psn, response));
        match response {
            Response::Refusal(Status::Length) => {
                let clock = &self.fabric.clock;
                clock.require(false, format_args!("a frame is longer than its buffer"));
            }
            Response::Refusal(_) => self.fail(None),
            Response::RnrNak => self.fabric.clock.note("an RNR NAK"),
            Response::Ack | Response::SequenceNak => {}
        }
    }

    fn take_response(self: &Rc<Self>, psn: u64, response: Response) {
        let mut requester = self.requester.borrow_mut();
        if self.has_failed.get() || psn < requester.first_psn {
            return;
        }
        while requester.first_psn < psn {
            let done = requester.queue.pop_front().expect("it was sent");
            requester.first_psn += 1;
            requester.in_flight = requester.in_flight.saturating_sub(1);
            (requester.retries, requester.deadline, requester.rnr_wait) = (0, None, None);
            if done.signaled {
                self.complete(Wc::Send(done.wr_id), true);
            }
        }
        match response {
            Response::Ack => {}
            Response::SequenceNak => requester.in_flight = 0,
            Response::RnrNak if requester.is_paused => {}
            Response::RnrNak => {
                let wait = requester.rnr_wait.map_or(RNR_TIMER, |last| 2 * last);
                let wait = *requester.rnr_wait.insert(wait.min(LONGEST_RNR_WAIT));
                (requester.in_flight, requester.retries) = (0, 0);
                (requester.deadline, requester.is_paused) = (None, true);
                self.fabric.clock.after(wait, self, |this| {
                    this.requester.borrow_mut().is_paused = false;
                    this.transmit();
                });
            }
            Response::Refusal(status) => {
                drop(requester);
                return self.fail_first(status);
            }
        }
        drop(requester);
        self.transmit();
    }
}
