// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The verbs wrappers' queues, as the state machines see them.

use super::counters::{Counter, Counters};
use kernel::{prelude::*, sync::Arc, time::Delta};
use os::{series::EOPNOTSUPP, span::PageSpan};
use proto::rds::{
    header::HEADER_SIZE,
    queue::{self, Gather, Layout, Opened, Polled, RdmaQueue, RecvQueue, SendFlags, SendQueue},
    Frame,
};
use rdma::{
    device::Limits,
    qp::{self, Opcode, RdmaWr, RecvRing, WcError, MAX_SEND_MRS},
};
use rds::{Action, Operation, RdmaStatus};

/// rds_rdma disconnects as it refuses an operation, and its NAK may come so much later.
const NAK_GRACE: Delta = Delta::from_millis(100);

pub(super) struct Op(pub(super) Operation);

impl queue::Operation for Op {
    #[inline]
    fn sequence(&self) -> u64 {
        self.0.sequence()
    }

    #[inline]
    fn is_silent(&self) -> bool {
        self.0.is_silent()
    }

    fn has_rdma(&self) -> bool {
        self.0.has_rdma()
    }
}

fn work_request(operation: &Operation) -> RdmaWr {
    let opcode = match operation.action() {
        Action::Write => Opcode::Write,
        Action::Read => Opcode::Read,
        Action::FetchAdd { add, nocarry_mask } => Opcode::FetchAdd {
            add,
            add_mask: nocarry_mask,
        },
        Action::CompareSwap {
            compare,
            compare_mask,
            swap,
            swap_mask,
        } => Opcode::CompareSwap {
            compare,
            compare_mask,
            swap,
            swap_mask,
        },
    };
    RdmaWr {
        opcode,
        rkey: operation.rkey(),
        remote_addr: operation.remote_addr(),
    }
}

pub(super) struct Sq {
    pub(super) queue: qp::SendQueue<Operation>,
    adapter: Limits,
    counters: Arc<Counters>,
}

impl Sq {
    pub(super) fn new(
        queue: qp::SendQueue<Operation>,
        adapter: Limits,
        counters: Arc<Counters>,
    ) -> Self {
        Self {
            queue,
            adapter,
            counters,
        }
    }

    /// Gives the operation that caused `error` its status. It reports that once the QP is gone.
    pub(super) fn set_status(&self, error: WcError) {
        if let Some(operation) = self.queue.failed_operation(error) {
            operation.set_status(match error.is_remote_access() {
                true => RdmaStatus::Refused,
                false => RdmaStatus::Failed,
            });
        }
    }

    /// Finds out whether the peer has refused an operation that is under way.
    ///
    /// Context: a task that may sleep, once the CQ has no poller.
    pub(super) fn drain(&mut self, has_path: bool) {
        if self.oldest().is_some() {
            if let Ok(Some(error)) =
                self.queue
                    .drain(if has_path { NAK_GRACE } else { Delta::ZERO })
            {
                self.set_status(error);
            }
        }
    }
}

impl SendQueue for Sq {
    type Error = Error;

    #[inline]
    fn queued(&self) -> u64 {
        self.queue.pushed()
    }

    #[inline]
    fn completed(&self) -> u64 {
        self.queue.completed()
    }

    #[inline]
    fn reclaim(&mut self) {
        self.queue.reclaim();
    }

    #[inline]
    fn post(&mut self) -> Result {
        self.queue.post()
    }

    #[cold]
    fn halt(&mut self) {
        if let Some(refused_by_driver) = self.queue.halt() {
            refused_by_driver.set_status(RdmaStatus::Failed);
        }
    }

    #[inline]
    fn can_open(&self) -> bool {
        self.queue.can_open()
    }

    #[inline]
    fn open(&mut self, least: usize, most: usize) -> Result<bool> {
        self.queue.open(least, most)
    }

    #[inline]
    fn open_paged(&mut self, layout: Layout, pages: usize) -> Result<Opened> {
        let layout = match layout {
            Layout::Header => qp::Layout::Header(HEADER_SIZE),
            Layout::Trailer => qp::Layout::Trailer,
        };
        Ok(match self.queue.open_paged(layout, pages)? {
            qp::Opened::Yes => Opened::Yes,
            qp::Opened::Later => Opened::Later,
            qp::Opened::NoMr => Opened::NoMr,
        })
    }

    #[inline]
    fn page_room(&self) -> Option<usize> {
        self.queue.page_room()
    }

    #[inline]
    fn delays_others(&self) -> bool {
        self.queue.delays_others()
    }

    #[inline]
    fn is_open(&self) -> bool {
        self.queue.is_open()
    }

    #[inline]
    fn room(&self) -> usize {
        self.queue.room()
    }

    #[inline(always)]
    fn append(&mut self, length: usize) -> Result<&mut [u8]> {
        self.queue.append(length)
    }

    #[inline]
    fn close(&mut self, flags: SendFlags) -> Result<bool> {
        self.queue.close(qp::SendFlags {
            signaled: flags.signaled,
            solicited: flags.solicited,
            // A sender that waits for a completion must not leave the receiver asleep.
            solicited_if_signaled: true,
            fenced: flags.fenced,
            immediate: flags.immediate,
        })
    }

    fn grown(&self) -> usize {
        self.queue.grown()
    }

    fn take_busy(&mut self) -> bool {
        self.queue.take_busy()
    }

    fn shrink(&mut self) {
        self.queue.shrink();
    }

    fn mrs(&self) -> usize {
        self.queue.mrs()
    }

    #[inline]
    fn take_mr_shortage(&mut self) -> bool {
        self.queue.take_mr_shortage() && self.queue.mrs() < MAX_SEND_MRS
    }

    fn take_mr_use(&mut self) -> bool {
        self.queue.take_mr_use()
    }
}

impl<'a> Gather<PageSpan<'a>> for Sq {
    #[inline]
    fn can_attach(&self) -> bool {
        self.queue.can_attach()
    }

    #[inline]
    fn attach(&mut self, span: PageSpan<'_>) -> Result {
        self.queue.attach(span)
    }

    #[inline(always)]
    fn attach_pages(&mut self, pages: impl ExactSizeIterator<Item = PageSpan<'a>>) -> Result {
        self.queue.attach_pages(pages)
    }

    #[inline(always)]
    fn copy(&mut self, span: PageSpan<'_>) -> Result {
        span.copy_to(self.queue.append(span.length())?);
        Ok(())
    }
}

impl RdmaQueue for Sq {
    type Operation = Op;

    fn check(&self, Op(operation): &Op) -> Result {
        let (wr, adapter) = (work_request(operation), &self.adapter);
        let is_atomic = wr.opcode.is_atomic();
        if (is_atomic && !adapter.atomics) || (wr.opcode.is_masked() && !adapter.masked_atomics) {
            return Err(EOPNOTSUPP);
        }
        if is_atomic && wr.remote_addr % size_of::<u64>() as u64 != 0 {
            return Err(EINVAL);
        }
        Ok(())
    }

    #[inline]
    fn can_start(&self) -> bool {
        self.queue.can_start()
    }

    fn start(&mut self, Op(operation): Op) -> Result<(), (Error, Op)> {
        let started = self.queue.start(work_request(&operation), operation);
        started.map_err(|(error, operation)| {
            self.counters.count(Counter::MappingFailures);
            (error, Op(operation))
        })
    }

    #[inline]
    fn feed(&mut self) -> Result {
        self.queue.feed()
    }

    #[inline]
    fn is_feeding(&self) -> bool {
        self.queue.is_feeding()
    }

    #[inline]
    fn oldest(&self) -> Option<u64> {
        self.queue.oldest_operation().map(Operation::sequence)
    }

    #[inline]
    fn take_finished(&mut self) -> Option<Op> {
        let operation = self.queue.take_finished()?;
        operation.set_status(RdmaStatus::Success);
        match operation.action() {
            Action::FetchAdd { .. } => self.counters.count(Counter::FetchAdds),
            Action::CompareSwap { .. } => self.counters.count(Counter::CompareSwaps),
            Action::Write | Action::Read => {}
        }
        Some(Op(operation))
    }
}

#[derive(Clone, Copy)]
pub(super) struct FailedWc(pub(super) WcError);

impl queue::WcError for FailedWc {
    fn is_flush(self) -> bool {
        self.0.is_flush()
    }
}

pub(super) struct Rq(pub(super) qp::ReceiveQueue);

impl RecvQueue for Rq {
    type Error = Error;
    type WcError = FailedWc;
    type Lender = RecvRing;

    #[inline(always)]
    fn poll(&mut self) -> Polled<FailedWc> {
        let polled = self.0.poll();
        Polled {
            sends: polled.sends,
            receives: polled.receives,
            drained: polled.drained,
            error: polled.failure.map(FailedWc),
        }
    }

    #[inline]
    fn front(&mut self) -> Option<Frame<'_, RecvRing>> {
        self.0.front().map(|received| Frame {
            bytes: received.bytes,
            immediate: received.immediate,
            lender: received.ring,
        })
    }

    #[inline]
    fn pop(&mut self) {
        self.0.pop();
    }

    #[inline]
    fn refill(&mut self) -> Result {
        self.0.refill()
    }

    #[inline]
    fn posted(&self) -> u64 {
        self.0.posted()
    }

    #[inline]
    fn buffers(&self) -> (usize, usize) {
        self.0.buffers()
    }

    #[inline]
    fn grown(&self) -> usize {
        self.0.grown()
    }

    #[cold]
    fn grow(&mut self) {
        self.0.grow();
    }

    #[cold]
    fn shrink(&mut self) {
        self.0.shrink();
    }

    #[inline]
    fn is_shrinking(&self) -> bool {
        self.0.is_shrinking()
    }
}
