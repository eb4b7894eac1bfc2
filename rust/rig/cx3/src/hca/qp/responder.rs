// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The receiving half of a connection: it carries out requests, and answers them in order.
//!
//! A READ waits among the replies and takes its data only when its turn comes. Requests that
//! arrive meanwhile take effect at once, and so overtake it.

mod operations;

use std::collections::VecDeque;

use crate::agenda::Time;
use crate::hca::eq::QueueEvent;
use crate::hca::receive::Receive;
use crate::packet::{Refusal, Response, Span};

#[derive(Clone, Copy)]
enum Answer {
    Plain(Response),
    Read(Span),
    Atomic(u64),
    /// Ends the connection. The event tells the local side, unless a completion has.
    Refusal(Refusal, Option<QueueEvent>),
}

#[derive(Clone, Copy)]
struct Reply {
    due: Time,
    psn: u32,
    answer: Answer,
}

#[derive(Default)]
pub struct Responder {
    pub expected_psn: u32,
    /// The expected packet has been asked for again. Until it comes, later ones are dropped.
    awaits_resend: bool,
    refusing: bool,
    established: bool,
    /// How much of the current message has arrived.
    received: Option<usize>,
    receive: Option<Receive>,
    replies: VecDeque<Reply>,
    /// By sequence number, because an atomic that is sent again must not be applied again.
    atomic_results: VecDeque<(u32, u64)>,
}

impl Responder {
    pub fn next_due(&self) -> Option<Time> {
        self.replies.front().map(|reply| reply.due)
    }

    /// Forgets all unanswered requests, and returns the receive of an unfinished message.
    pub fn abandon(&mut self) -> Option<Receive> {
        self.replies.clear();
        self.receive.take()
    }
}
