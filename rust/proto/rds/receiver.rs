// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Handling the completions of a QP.

use super::connection::{Connection, Delivery, State};
use super::counters::Counter;
use super::framing::CONGESTION_MAP_SIZE;
use super::inbox::Inbox;
use super::queue::{RdmaQueue, RecvQueue, WcError};
use super::reassembly::Violation;
use super::reset::Cause;
use super::sender::{AfterRound, Round, Sender};
use core::{mem::take, ops::DerefMut};

/// Batches of completions that one QP handles before others have a turn.
const BUDGET: usize = 4;

/// How often the receive buffers grow when a round has come close to using them up.
const GROWTH_STEPS: usize = 4;

/// A connection, as its completion handler sees it.
pub trait Shared: Connection + Delivery {
    /// The QP's send queue.
    type Queue: RdmaQueue;

    /// Calls `step` under the sender's lock, unless a shutdown has taken the sender.
    fn with_sender<R>(&self, step: impl FnOnce(&mut Sender<Self::Queue>) -> R) -> Option<R>;

    /// Reports the first frame, which on the passive side may overtake the RTU.
    fn first_frame(&self);

    /// Whether an address has moved since the last shutdown, whatever caused the reset.
    fn has_moved(&self) -> bool;

    /// Resets it at the end of a pause.
    fn leave_path(&self, cause: Cause);
}

/// When the handler wants to run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// At the next completion.
    OnCompletion,
    /// At that, or within a jiffy or two.
    OnCompletionOrTick,
    /// Once other work has had a turn.
    Soon,
    /// Not at all.
    Never,
}

/// Why a QP is of no more use. The handler must not run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure<E, W> {
    /// A call failed. Reset the connection.
    Local(E),
    /// A frame was bad. Reset the connection.
    BadFrame(Violation),
    /// A work request failed. Tell its operation, if it has one, and reset the connection.
    Completion(W),
    /// None of our requests failed, so our adapter has refused one of the peer's. The reset is left
    /// to the peer, or to a later tick.
    Refusal(W),
}

type Outcome<T, Q> = Result<T, Failure<<Q as RecvQueue>::Error, <Q as RecvQueue>::WcError>>;

/// The receiving side of one QP. It runs on one CPU at a time, with no lock.
pub struct Receiver<Q, I, M> {
    inbox: Inbox<I, M>,
    queue: Q,
    has_received: bool,
    was_busy: bool,
}

impl<Q: RecvQueue, I, M: DerefMut<Target = [u8; CONGESTION_MAP_SIZE]>> Receiver<Q, I, M> {
    /// The state before the first completion.
    pub fn new(queue: Q, inbox: Inbox<I, M>) -> Self {
        Self {
            inbox,
            queue,
            has_received: false,
            was_busy: false,
        }
    }

    /// Handles a bounded number of completions, and acts once on all that they said.
    #[inline]
    pub fn poll<C>(&mut self, connection: &C) -> Outcome<Next, Q>
    where
        C: Shared<Incoming = I, Map = M, Lender = Q::Lender, Queue: RdmaQueue<Error = Q::Error>>,
    {
        // What comes for an address that has left must stay unacknowledged, for its new owner.
        if connection.state() == State::Closing && connection.has_moved() {
            return Ok(Next::Never);
        }
        connection.count(Counter::Polls);
        let next = self.take_completions(connection);

        // Also after a failure: what came before it is sound.
        let round = Round {
            heard: self.inbox.take_heard(),
            posted: self.queue.posted(),
            grown: self.queue.grown(),
            was_busy: take(&mut self.was_busy),
            is_blocked: self.queue.front().is_some(),
        };
        let after = connection.with_sender(|sender| sender.catch_up(connection, &round));
        let mut after = after.unwrap_or(Ok(AfterRound::default()));
        if let Ok(after) = &mut after {
            after.resume &= next.is_ok();
            after.carry_out(connection);
        }
        let next = next.map_err(|failure| Self::explain(connection, failure))?;
        let after = after.map_err(Failure::Local)?;

        if let Some(cause) = after.reset {
            connection.leave_path(cause);
        }
        if after.shrink {
            self.queue.shrink();
            // The next round tells the sender what is left.
            return Ok(Next::Soon);
        }
        if self.queue.is_shrinking() {
            Self::draw_frame(connection);
        }
        Ok(match next {
            Next::OnCompletion if after.return_soon => Next::OnCompletionOrTick,
            next => next,
        })
    }

    #[inline]
    fn take_completions(
        &mut self,
        connection: &impl Shared<Incoming = I, Map = M, Lender = Q::Lender>,
    ) -> Outcome<Next, Q> {
        let mut received = 0usize;
        for _ in 0..BUDGET {
            let polled = self.queue.poll();
            connection.add(Counter::SendCompletions, polled.sends);
            connection.add(Counter::ReceiveCompletions, polled.receives);
            if !self.has_received && polled.receives != 0 {
                self.has_received = true;
                connection.first_frame();
            }

            let all_taken = self.take_frames(connection).map_err(Failure::BadFrame)?;
            if let Some(error) = polled.error {
                return Err(Failure::Completion(error));
            }
            received = received.saturating_add(polled.receives);
            let (initial, present) = self.queue.buffers();
            if received > initial / 2 {
                self.was_busy = true;
                if all_taken && received > present / 2 {
                    (0..GROWTH_STEPS).for_each(|_| self.queue.grow());
                }
            }
            self.queue.refill().map_err(Failure::Local)?;
            match (polled.drained, all_taken) {
                (true, true) => return Ok(Next::OnCompletion),
                // The frames stay in the ring, which holds the peer back once it is full.
                (true, false) => return Ok(Next::OnCompletionOrTick),
                (false, _) => {}
            }
        }
        Ok(Next::Soon)
    }

    /// Returns false if a frame must wait for memory.
    #[inline]
    fn take_frames(
        &mut self,
        connection: &impl Shared<Incoming = I, Map = M, Lender = Q::Lender>,
    ) -> Result<bool, Violation> {
        while let Some(frame) = self.queue.front() {
            if !self.inbox.take(connection, frame)? {
                return Ok(false);
            }
            self.queue.pop();
        }
        Ok(true)
    }

    #[cold]
    fn explain(
        connection: &impl Shared,
        failure: Failure<Q::Error, Q::WcError>,
    ) -> Failure<Q::Error, Q::WcError> {
        match failure {
            Failure::Completion(error) if error.is_flush() && connection.state() == State::Up => {
                connection.with_sender(Sender::note_refusal);
                Failure::Refusal(error)
            }
            other => other,
        }
    }

    /// A posted buffer goes only when a frame has used it, and any RDS transport answers a ping.
    #[cold]
    fn draw_frame(connection: &impl Shared) {
        if connection.with_sender(|sender| sender.needs_ping(connection)) == Some(true) {
            connection.ping();
        }
    }
}
