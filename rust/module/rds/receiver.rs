// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The completion handler of a link, which runs in softirq context.

use super::{
    buffers,
    counters::Counter,
    inbox::{Inbox, Refused},
    operations,
    reason::Reason,
    route::{Followup, Route},
    Connection,
};
use kernel::prelude::*;
use os::loan::Loan;
use proto::rds::Framing;
use rdma::{
    cm::Notifier,
    cq::{self, Next},
    qp::{ReceiveQueue, WcError},
};
use rds::State;

/// Batches of completions that one link handles before others have a turn.
const BUDGET: usize = 4;

/// A step adds a chunk of receive buffers.
const GROWTH_STEPS: usize = 4;

pub(super) struct Receiver {
    inbox: Inbox,
    queue: ReceiveQueue,
    early_data: Option<Loan<Notifier>>,
    connection: Loan<Connection>,
}

impl Receiver {
    pub(super) fn new(
        connection: Loan<Connection>,
        queue: ReceiveQueue,
        framing: Framing,
        early_data: Option<Loan<Notifier>>,
    ) -> Result<Self> {
        Ok(Self {
            inbox: Inbox::new(framing)?,
            queue,
            early_data,
            connection,
        })
    }

    fn handle_completions(&mut self) -> Result<Next, Reason> {
        let mut received = 0;
        for _ in 0..BUDGET {
            let polled = self.queue.poll();
            let counters = &self.connection.transport().counters;
            counters.add(Counter::SendCompletions, polled.sends);
            counters.add(Counter::ReceiveCompletions, polled.receives);
            if let Some(notifier) = self.early_data.take_if(|_| polled.receives != 0) {
                notifier.data_arrived();
            }

            let all_taken = self.take_frames()?;
            if let Some(failure) = polled.failure {
                self.set_status(failure);
                return Err(failure.into());
            }
            received += polled.receives;
            if received > self.queue.initial_buffers() / 2 {
                self.connection.peer().receives.note_busy();
                if all_taken && received > self.queue.buffers() / 2 {
                    self.grow();
                }
            }
            self.queue.refill()?;
            match (polled.drained, all_taken) {
                (true, true) => return Ok(Next::OnCompletion),
                // The frames stay in the ring, which holds the peer back once it is full.
                (true, false) => return Ok(Next::OnCompletionOrTick),
                (false, _) => {}
            }
        }
        Ok(Next::Soon)
    }

    fn set_status(&mut self, failure: WcError) {
        if let Some(Route::Wire(sender)) = &mut *self.connection.peer().route.lock() {
            operations::set_status(&sender.queue, failure);
        }
    }

    /// The peer came close to using up the buffers between two rounds.
    #[cold]
    fn grow(&mut self) {
        for _ in 0..GROWTH_STEPS {
            self.queue.grow();
        }
    }

    /// Returns false if a frame must wait for memory.
    #[inline]
    fn take_frames(&mut self) -> Result<bool, Reason> {
        while let Some(frame) = self.queue.front() {
            match self.inbox.take(&self.connection, frame) {
                Ok(()) => self.queue.pop(),
                Err(Refused::ForNow) => return Ok(false),
                Err(Refused::Violation(violation)) => return Err(Reason::BadFrame(violation)),
            }
        }
        Ok(true)
    }

    /// Acts once on what a whole round of frames said.
    fn settle(&mut self) -> Result<Followup> {
        let connection = &*self.connection;
        let news = self.inbox.take_news(self.queue.posted());
        let step = |route: &mut Route| match route {
            Route::Wire(sender) => sender.catch_up(connection, &news),
            Route::Local(_) => Ok(Followup::default()),
        };
        Option::as_mut(&mut connection.peer().route.lock())
            .map_or(Ok(Followup::default()), |route| route.step(step))
    }

    fn run(&mut self) -> Result<Next, Reason> {
        let next = self.handle_completions();
        // Also after a failure: what came before it is sound.
        let mut followup = self.settle();
        if let Ok(followup) = &mut followup {
            followup.resume &= next.is_ok();
            followup.carry_out(&self.connection);
        }
        let (next, followup) = (next?, followup?);
        self.connection.peer().receives.review(&mut self.queue);
        if self.queue.is_shrinking() {
            buffers::draw_frame(&self.connection);
        }
        Ok(match next {
            Next::OnCompletion if followup.return_soon => Next::OnCompletionOrTick,
            next => next,
        })
    }
}

impl cq::CompletionHandler for Receiver {
    fn poll(&mut self) -> Next {
        // What comes for an address that has left must stay unacknowledged, for its new owner.
        let has_moved = || {
            matches!(
                *self.connection.peer().last_reset.lock(),
                Some(Reason::Moved)
            )
        };
        if self.connection.state() == State::Closing && has_moved() {
            return Next::Never;
        }
        self.connection.transport().counters.count(Counter::Polls);
        self.run().unwrap_or_else(|reason| {
            reason.end_link(&self.connection);
            Next::Never
        })
    }
}
