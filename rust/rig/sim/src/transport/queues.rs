// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The queue traits over the model's QP, with the buffer accounting of `rust/rdma`.

use crate::model::calls::{self, Call, Calls};
use crate::model::message::{Kind, Operation, Status};
use crate::model::qp::{self, Opcode, Qp, SendWr, Wc, WcError};
use proto::rds::queue::{self, Gather, Polled, RdmaQueue, RecvQueue, SendFlags, SendQueue};
use proto::rds::sizing::Buffers;
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

/// The most work requests in one call to the driver, and the most completions.
const BATCH: usize = 16;
/// Fewer than the module's, so that runs reach the limit.
const MAX_OPERATIONS: usize = 4;

/// What the two queues of a QP share.
#[derive(Clone)]
pub struct Pair {
    pub qp: Rc<Qp>,
    pub calls: Rc<Calls>,
    pub sends_completed: Rc<Cell<u64>>,
}

/// A send buffer, and how many requests must have completed for it to be free.
struct Chunk {
    used: usize,
    busy_until: u64,
}

struct Frame {
    bytes: Vec<u8>,
    /// Those that were copied into the buffer.
    copied: usize,
    room: usize,
    sges: usize,
    ends_in_copy: bool,
    has_last_buffer: bool,
}

struct Transfer {
    operation: Operation,
    pages_left: usize,
    wr_ids: std::ops::Range<u64>,
}

pub struct Sq {
    pair: Pair,
    depth: usize,
    max_sge: usize,
    buffers: Buffers,
    allocated: usize,
    chunks: VecDeque<Chunk>,
    frame: Option<Frame>,
    transfers: VecDeque<Transfer>,
    chain: Vec<SendWr>,
    queued: u64,
    last_signaled: u64,
    completed: u64,
    was_busy: bool,
    is_halted: bool,
}

impl Sq {
    pub fn new(pair: Pair, depth: usize, max_sge: usize, buffers: Buffers) -> Self {
        Self {
            pair,
            depth,
            max_sge,
            buffers,
            allocated: buffers.initial,
            chunks: VecDeque::new(),
            frame: None,
            transfers: VecDeque::new(),
            chain: Vec::new(),
            queued: 0,
            last_signaled: 0,
            completed: 0,
            was_busy: false,
            is_halted: false,
        }
    }

    fn has_room(&self) -> bool {
        self.queued - self.completed < self.depth as u64
    }

    fn frame(&mut self) -> &mut Frame {
        self.frame.as_mut().expect("a frame is open")
    }

    fn push(&mut self, mut opcode: Opcode, signaled: bool) -> Result<bool, Call> {
        assert!(self.has_room(), "the send queue overflows");
        let wr_id = self.queued;
        self.queued += 1;
        let signaled = signaled || self.queued - self.last_signaled >= self.depth as u64 / 2;
        if signaled {
            self.last_signaled = self.queued;
            if let Opcode::Send { solicited, .. } = &mut opcode {
                *solicited = true;
            }
        }
        self.chain.push(SendWr {
            wr_id,
            signaled,
            opcode,
        });
        if self.chain.len() == BATCH {
            self.post()?;
        }
        Ok(signaled)
    }

    fn take_buffer(&mut self) -> bool {
        if self.chunks.len() == self.allocated {
            let may_grow = self.allocated < self.buffers.most;
            if !may_grow || self.pair.calls.make(calls::GROW_BUFFERS).is_err() {
                return false;
            }
            self.allocated += 1;
        }
        let (used, busy_until) = (0, 0);
        self.chunks.push_back(Chunk { used, busy_until });
        self.was_busy |= self.chunks.len() > self.buffers.initial;
        true
    }

    /// Tells the operation whose request has failed.
    pub fn set_status(&mut self, error: WcError) {
        let owns = |it: &&mut Transfer| error.wr_id.is_some_and(|id| it.wr_ids.contains(&id));
        if let Some(transfer) = self.transfers.iter_mut().find(owns) {
            transfer.operation.status = match error.status {
                qp::Status::RemoteAccess => Status::RemoteError,
                _ => Status::OtherError,
            };
        }
    }
}

impl SendQueue for Sq {
    type Error = Call;

    fn queued(&self) -> u64 {
        self.queued
    }

    fn completed(&self) -> u64 {
        self.completed
    }

    fn reclaim(&mut self) {
        self.completed = self.pair.sends_completed.get();
        let kept = usize::from(self.is_open());
        while self.chunks.len() > kept && self.chunks[0].busy_until <= self.completed {
            self.chunks.pop_front();
        }
    }

    fn post(&mut self) -> Result<(), Call> {
        for request in std::mem::take(&mut self.chain) {
            if self.is_halted {
                break;
            }
            self.pair.calls.make(calls::POST_SEND).inspect_err(|_| {
                self.is_halted = true;
                let (status, wr_id) = (qp::Status::General, Some(request.wr_id));
                self.set_status(WcError { status, wr_id });
            })?;
            self.pair.qp.post_send(request);
        }
        Ok(())
    }

    fn halt(&mut self) {
        self.is_halted = true;
    }

    fn can_open(&self) -> bool {
        self.has_room() && self.chunks.len() < self.allocated
    }

    fn open(&mut self, least: usize, most: usize) -> bool {
        let size = self.buffers.size;
        let fits = self.chunks.back().is_some_and(|it| size - it.used >= least);
        if self.is_open() || !self.has_room() || !(fits || self.take_buffer()) {
            return false;
        }
        self.frame = Some(Frame {
            bytes: Vec::new(),
            copied: 0,
            room: most.min(size - self.chunks.back().expect("it has one").used),
            sges: 0,
            ends_in_copy: false,
            has_last_buffer: !fits && self.chunks.len() == self.allocated,
        });
        true
    }

    fn is_open(&self) -> bool {
        self.frame.is_some()
    }

    fn room(&self) -> usize {
        self.frame.as_ref().map_or(0, |frame| frame.room)
    }

    fn append(&mut self, length: usize) -> Result<&mut [u8], Call> {
        let frame = self.frame();
        frame.room = frame.room.checked_sub(length).expect("the frame has room");
        frame.copied += length;
        frame.sges += usize::from(!std::mem::replace(&mut frame.ends_in_copy, true));
        let start = frame.bytes.len();
        frame.bytes.resize(start + length, 0);
        Ok(&mut frame.bytes[start..])
    }

    fn close(&mut self, flags: SendFlags) -> Result<bool, Call> {
        let frame = self.frame.take().expect("a frame is open");
        assert!(frame.sges <= self.max_sge, "a frame has too many SGEs");
        let chunk = self.chunks.back_mut().expect("it has one");
        chunk.used += frame.copied.next_multiple_of(64);
        chunk.busy_until = self.queued + 1;
        let opcode = Opcode::Send {
            frame: frame.bytes.into(),
            solicited: flags.solicited,
        };
        self.push(opcode, flags.signaled || frame.has_last_buffer)
    }

    fn grown(&self) -> usize {
        (self.allocated - self.buffers.initial) * self.buffers.size
    }

    fn take_busy(&mut self) -> bool {
        std::mem::take(&mut self.was_busy)
    }

    fn shrink(&mut self) {
        let needed = (self.chunks.len() + 1).max(self.buffers.initial);
        self.allocated = self.allocated.min(needed);
    }
}

impl Gather<&'static [u8]> for Sq {
    fn can_attach(&self) -> bool {
        self.max_sge > 1 && self.frame.as_ref().is_some_and(|it| it.sges < self.max_sge)
    }

    fn attach(&mut self, span: &[u8]) -> Result<(), Call> {
        self.pair.calls.make(calls::MAP_PAGE)?;
        let max_sge = self.max_sge;
        let frame = self.frame();
        frame.bytes.extend_from_slice(span);
        (frame.sges, frame.ends_in_copy) = (frame.sges + 1, false);
        frame.room = if frame.sges == max_sge {
            0
        } else {
            frame.room - span.len()
        };
        Ok(())
    }

    fn copy(&mut self, span: &[u8]) -> Result<(), Call> {
        self.append(span.len())?.copy_from_slice(span);
        Ok(())
    }
}

impl RdmaQueue for Sq {
    type Operation = Operation;

    fn check(&self, operation: &Operation) -> Result<(), Call> {
        match operation.op().kind {
            Kind::MaskedAtomic => Err("a masked atomic"),
            _ => Ok(()),
        }
    }

    fn can_start(&self) -> bool {
        !self.is_feeding() && self.transfers.len() < MAX_OPERATIONS
    }

    fn start(&mut self, operation: Operation) -> Result<(), (Call, Operation)> {
        assert!(
            self.can_start() && !self.is_open(),
            "an operation starts out of turn"
        );
        if let Err(call) = self.pair.calls.make(calls::MAP_SG) {
            return Err((call, operation));
        }
        self.transfers.push_back(Transfer {
            pages_left: operation.op().pages,
            wr_ids: self.queued..self.queued,
            operation,
        });
        Ok(())
    }

    fn feed(&mut self) -> Result<(), Call> {
        while self.is_feeding() && self.has_room() && !self.is_open() {
            let transfer = self.transfers.back_mut().expect("it is being fed");
            transfer.pages_left = transfer.pages_left.saturating_sub(self.max_sge);
            transfer.wr_ids.end = self.queued + 1;
            let is_last = transfer.pages_left == 0;
            let target = transfer.operation.op().target.clone();
            self.push(Opcode::Rdma { target, is_last }, is_last)?;
        }
        Ok(())
    }

    fn is_feeding(&self) -> bool {
        self.transfers.back().is_some_and(|it| it.pages_left != 0)
    }

    fn oldest(&self) -> Option<u64> {
        Some(queue::Operation::sequence(
            &self.transfers.front()?.operation,
        ))
    }

    fn take_finished(&mut self) -> Option<Operation> {
        let is_done = |it: &&Transfer| it.pages_left == 0 && it.wr_ids.end <= self.completed;
        self.transfers.front().filter(is_done)?;
        let mut operation = self.transfers.pop_front()?.operation;
        operation.status = Status::Success;
        Some(operation)
    }
}

impl queue::WcError for WcError {
    fn is_flush(self) -> bool {
        self.status == qp::Status::Flushed
    }
}

pub struct Rq {
    pair: Pair,
    buffers: Buffers,
    /// Those that are free, posted or ready, with those that go when they are next free.
    allocated: usize,
    retiring: usize,
    free: usize,
    posted: u64,
    ready: VecDeque<Rc<[u8]>>,
}

impl Rq {
    pub fn new(pair: Pair, buffers: Buffers) -> Self {
        Self {
            pair,
            buffers,
            allocated: buffers.first_posted(),
            retiring: 0,
            free: buffers.first_posted(),
            posted: 0,
            ready: VecDeque::new(),
        }
    }

    fn retire(&mut self) {
        let count = self.retiring.min(self.free);
        self.retiring -= count;
        self.free -= count;
        self.allocated -= count;
    }
}

impl RecvQueue for Rq {
    type Error = Call;
    type WcError = WcError;

    fn poll(&mut self) -> Polled<WcError> {
        let (status, wr_id) = (qp::Status::General, None);
        let made = self.pair.calls.make(calls::POLL_CQ);
        let mut polled = Polled {
            sends: 0,
            receives: 0,
            drained: false,
            error: made.err().map(|_| WcError { status, wr_id }),
        };
        while polled.error.is_none() && !polled.drained && polled.sends + polled.receives < BATCH {
            match self.pair.qp.poll() {
                None => polled.drained = true,
                Some(Wc::Error(error)) => polled.error = Some(error),
                Some(Wc::Send(wr_id)) => {
                    self.pair.sends_completed.set(wr_id + 1);
                    polled.sends += 1;
                }
                Some(Wc::Recv(frame)) => {
                    self.ready.push_back(frame);
                    polled.receives += 1;
                }
            }
        }
        polled
    }

    fn front(&mut self) -> Option<&[u8]> {
        self.ready.front().map(|frame| &**frame)
    }

    fn pop(&mut self) {
        self.ready.pop_front().expect("a frame is ready");
        self.free += 1;
        self.retire();
    }

    fn refill(&mut self) -> Result<(), Call> {
        if self.free >= (self.buffers().1 / 4).clamp(1, BATCH) {
            self.pair.calls.make(calls::POST_RECV)?;
            self.posted += self.free as u64;
            let count = std::mem::take(&mut self.free);
            self.pair.qp.post_recv(count, self.buffers.size);
        }
        Ok(())
    }

    fn posted(&self) -> u64 {
        self.posted
    }

    fn buffers(&self) -> (usize, usize) {
        (self.buffers.initial, self.allocated - self.retiring)
    }

    fn grown(&self) -> usize {
        (self.allocated - self.buffers.first_posted()) * self.buffers.size
    }

    fn grow(&mut self) {
        if self.allocated < self.buffers.most && self.pair.calls.make(calls::GROW_BUFFERS).is_ok() {
            self.allocated += 1;
            self.free += 1;
        }
    }

    fn shrink(&mut self) {
        self.retiring = self.allocated - self.buffers.first_posted();
        self.retire();
    }

    fn is_shrinking(&self) -> bool {
        self.retiring != 0
    }
}
