// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A file's sends in progress and its unread messages.
//!
//! A send brings along the message that reports its timeout, and its reply takes that message
//! over. So neither needs memory or room when it comes, and neither can be dropped.

use super::{
    message::{Body, Content, Message},
    sends::{SendId, Sends},
};
use core::mem;
use kernel::{
    bindings::{POLLERR, POLLIN, POLLOUT, POLLRDNORM, POLLWRNORM},
    fs::File,
    list::{List, ListArc},
    new_spinlock,
    prelude::*,
    static_lock_class,
    sync::{poll::PollTable, Arc, SpinLock},
};
use os::{ratelimit::RateLimit, series::PollCondVarBox};
use proto::mad::{
    counters::{count, Counters},
    ledger::{Ledger, Queue, Turns},
    Qp,
};
use rdma::mad::SendStatus;

/// The read messages that a file keeps for its next sends.
const MAX_SPARES: usize = 64;

/// Why a send was not begun.
pub(super) enum SendError {
    /// Its queue has no room now.
    Full(Queue),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for SendError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

#[derive(Default)]
struct Unread {
    /// Replies and timeouts, and before them any message that a read has put back.
    first: MessageList,
    smi: MessageList,
    gsi: MessageList,
    turns: Turns,
}

struct MessageList(List<Message>);

impl Default for MessageList {
    fn default() -> Self {
        Self(List::new())
    }
}

impl Unread {
    fn is_empty(&self) -> bool {
        self.first.0.is_empty() && self.smi.0.is_empty() && self.gsi.0.is_empty()
    }

    #[inline]
    fn pop(&mut self) -> Option<ListArc<Message>> {
        self.first.0.pop_front().or_else(|| {
            self.turns.next(|qp| match qp {
                Qp::Smi => self.smi.0.pop_front(),
                Qp::Gsi => self.gsi.0.pop_front(),
            })
        })
    }
}

struct QueueState {
    sends: Sends,
    spares: List<Message>,
    spare_count: usize,
    unread: Unread,
    ledger: Ledger,
    totals: Counters,
    /// The file is being closed, or its adapter is gone.
    ended: bool,
}

impl QueueState {
    /// Keeps or frees a message that has left its queue. Returns as [`Ledger::leave`].
    #[inline]
    fn retire(&mut self, message: ListArc<Message>) -> bool {
        let charge = message.content.charge;
        if self.spare_count < MAX_SPARES && matches!(charge.queue, Queue::Send(_)) {
            self.spares.push_front(message);
            self.spare_count += 1;
        }
        self.ledger.leave(charge)
    }
}

#[pin_data]
pub(super) struct Queues {
    #[pin]
    state: SpinLock<QueueState>,
    /// A message came, a send queue got room, or the file ended.
    changed: PollCondVarBox,
    #[pin]
    drops: RateLimit,
}

impl Queues {
    pub(super) fn new() -> Result<Arc<Self>> {
        let state = QueueState {
            sends: Sends::new()?,
            spares: List::new(),
            spare_count: 0,
            unread: Unread::default(),
            ledger: Ledger::default(),
            totals: Counters::default(),
            ended: false,
        };
        let changed = PollCondVarBox::new(c"rust_ib_mad", static_lock_class!())?;
        let queues = pin_init!(Self {
            state <- new_spinlock!(state),
            changed,
            drops <- RateLimit::rare(),
        });
        Arc::pin_init(queues, GFP_KERNEL)
    }

    /// Enters a send with the report of its timeout. [`Self::finish_send`] or
    /// [`Self::withdraw_send`] must follow.
    #[inline]
    pub(super) fn begin_send(
        &self,
        id: SendId,
        report: Content,
        may_have_twin: bool,
    ) -> Result<(), SendError> {
        let mut state = self.state.lock();
        if !may_have_twin && state.sends.has_twin(id, &report) {
            return Err(EINVAL.into());
        }
        let charge = report.charge;
        if state.ledger.is_full(charge.queue) {
            count(&mut state.totals.send_queue_full);
            return Err(SendError::Full(charge.queue));
        }
        let report = match state.spares.pop_front() {
            Some(spare) => {
                state.spare_count -= 1;
                Message::edit(spare, |content| *content = report).ok_or(ENOMEM)?
            }
            None => {
                // A file's sends begin one at a time, so the checks above still hold afterwards.
                drop(state);
                let report = Message::new(report)?;
                state = self.state.lock();
                report
            }
        };
        state.ledger.enter(charge);
        state.sends.insert(id, report);
        count(&mut state.totals.sent);
        Ok(())
    }

    /// Queues `reply` in the place of the send `id`. Gives it back if there is no such send.
    #[inline]
    pub(super) fn answer(&self, id: SendId, reply: Content) -> Option<Content> {
        let mut state = self.state.lock();
        let Some(report) = state.sends.remove(id) else {
            return Some(reply);
        };
        state.ledger.leave(report.content.charge);
        let message = Message::edit(report, |content| *content = reply)?;
        state.ledger.enter(message.content.charge);
        state.unread.first.0.push_back(message);
        count(&mut state.totals.received);
        count(&mut state.totals.replies);
        drop(state);
        self.changed.notify_all();
        None
    }

    /// Ends the send `id`, unless its reply has done so.
    #[inline]
    pub(super) fn finish_send(&self, id: SendId, status: SendStatus) {
        let mut state = self.state.lock();
        let Some(report) = state.sends.remove(id) else {
            return;
        };
        match status {
            SendStatus::Done => {}
            SendStatus::TimedOut => count(&mut state.totals.timed_out),
            SendStatus::Cancelled => count(&mut state.totals.send_cancelled),
            SendStatus::Failed => count(&mut state.totals.send_failed),
        }
        // Whoever gave a timeout waits for it or for a reply, and the ABI has no third result.
        let is_awaited = report.content.header.timeout_ms != 0;
        if status == SendStatus::TimedOut || (status == SendStatus::Failed && is_awaited) {
            state.unread.first.0.push_back(report);
        } else if !state.retire(report) {
            return;
        }
        drop(state);
        self.changed.notify_all();
    }

    /// Ends the send `id`, which the MAD core has refused. Its writer gets the error.
    pub(super) fn withdraw_send(&self, id: SendId) {
        let mut state = self.state.lock();
        count(&mut state.totals.send_failed);
        let report = state.sends.remove(id);
        if report.is_some_and(|report| state.retire(report)) {
            self.changed.notify_all();
        }
    }

    /// Queues a message that the file did not ask for, if there is room.
    pub(super) fn offer(&self, qp: Qp, message: ListArc<Message>) {
        let charge = message.content.charge;
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let (unread, totals) = (&mut state.unread, &mut state.totals);
        let (fifo, dropped, name) = match qp {
            Qp::Smi => (&mut unread.smi, &mut totals.dropped_qp0_full, "qp0_receive"),
            Qp::Gsi => (&mut unread.gsi, &mut totals.dropped_qp1_full, "qp1_receive"),
        };
        if state.ledger.is_full(charge.queue) {
            count(dropped);
            drop(guard);
            if self.drops.allows() {
                pr_warn!(
                    "{}\n",
                    format_args!("MADs are dropped at the limit of a file's {name}")
                );
            }
            return;
        }
        state.ledger.enter(charge);
        fifo.0.push_back(message);
        count(&mut state.totals.received);
        drop(guard);
        self.changed.notify_all();
    }

    /// Gives the next message to `copy`, which may sleep. If that fails, the message stays next,
    /// so that a reader who comes back with a larger buffer finds the one that it was told of.
    #[inline]
    pub(super) fn read(
        &self,
        may_wait: bool,
        copy: impl FnOnce(&Message) -> Result<usize>,
    ) -> Result<usize> {
        let mut state = self.state.lock();
        let message = loop {
            if state.ended {
                return Err(EIO);
            }
            if let Some(message) = state.unread.pop() {
                break message;
            }
            if !may_wait {
                return Err(EAGAIN);
            }
            if self.changed.wait_interruptible(&mut state) {
                return Err(ERESTARTSYS);
            }
        };
        drop(state);

        let copied = copy(&message);
        if copied.is_err() {
            self.state.lock().unread.first.0.push_front(message);
            self.changed.notify_all();
            return copied;
        }
        // The body may have many segments, which are better freed outside the lock.
        let emptied = Message::edit(message, |content| content.body = Body::Empty);
        if emptied.is_some_and(|message| self.state.lock().retire(message)) {
            self.changed.notify_all();
        }
        copied
    }

    /// Sleeps until `queue` has room, or the file has ended.
    pub(super) fn wait_for_room(&self, queue: Queue) -> Result {
        let mut state = self.state.lock();
        while state.ledger.is_full(queue) && !state.ended {
            if self.changed.wait_interruptible(&mut state) {
                return Err(ERESTARTSYS);
            }
        }
        (!state.ended).then_some(()).ok_or(EIO)
    }

    /// It is writable only if both send queues have room, since either may be written to.
    pub(super) fn poll(&self, file: &File, table: PollTable<'_>) -> u32 {
        table.register_wait(file, &self.changed);
        let state = self.state.lock();
        if state.ended {
            return POLLERR;
        }
        let is_full = |qp| state.ledger.is_full(Queue::Send(qp));
        let mut events = 0;
        if !state.unread.is_empty() {
            events |= POLLIN | POLLRDNORM;
        }
        if !is_full(Qp::Smi) && !is_full(Qp::Gsi) {
            events |= POLLOUT | POLLWRNORM;
        }
        events
    }

    pub(super) fn resize(&self, sizes: [u32; 4]) -> Result {
        let mut state = self.state.lock();
        if state.ended {
            return Err(EIO);
        }
        state.ledger.resize(sizes);
        self.changed.notify_all();
        Ok(())
    }

    /// Fails every read and wait from now on.
    pub(super) fn end(&self) {
        self.state.lock().ended = true;
        self.changed.notify_all();
    }

    /// Frees what has not been read.
    pub(super) fn discard(&self) {
        let mut unread = mem::take(&mut self.state.lock().unread);
        while let Some(message) = unread.pop() {
            let mut state = self.state.lock();
            state.ledger.leave(message.content.charge);
            count(&mut state.totals.dropped_unread);
        }
    }

    pub(super) fn count(&self, counter: impl FnOnce(&mut Counters) -> &mut u64) {
        count(counter(&mut self.state.lock().totals));
    }

    pub(super) fn counters(&self) -> Counters {
        let state = self.state.lock();
        state.ledger.with_peaks(state.totals)
    }

    pub(super) fn ledger(&self) -> Ledger {
        self.state.lock().ledger.clone()
    }
}
