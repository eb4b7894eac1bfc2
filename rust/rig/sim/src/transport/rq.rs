// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The receive queue's traits over the model's QP, with the buffer accounting of `rust/rdma`.

use super::sq::{Pair, BATCH};
use crate::model::calls::{self, Call};
use crate::model::qp::{self, Wc, WcError};
use proto::rds::queue::{self, Polled, RecvQueue};
use proto::rds::sizing::{Buffers, Chunk};
use proto::rds::Frame;
use std::collections::VecDeque;
use std::rc::Rc;

impl queue::WcError for WcError {
    fn is_flush(self) -> bool {
        self.status == qp::Status::Flushed
    }
}

/// Whether a chunk has been set aside for having lent bytes.
#[derive(Default)]
pub struct Lender {
    pub has_lent: bool,
}

/// A chunk is known by the number of its buffers, and is free when all have been used.
pub struct Rq {
    pair: Pair,
    buffers: Buffers,
    per_chunk: usize,
    initial: usize,
    count: usize,
    must_shrink: bool,
    idle: Vec<usize>,
    in_use: VecDeque<usize>,
    /// The buffers of the first of those that have been popped.
    popped: usize,
    posted: u64,
    ready: VecDeque<(Rc<[u8]>, u32)>,
    lender: Lender,
}

impl Rq {
    pub fn new(pair: Pair, buffers: Buffers, chunk: Chunk) -> Self {
        let mut this = Self {
            pair,
            buffers,
            per_chunk: chunk.bytes() / buffers.size.next_multiple_of(64),
            initial: 0,
            count: 0,
            must_shrink: false,
            idle: Vec::new(),
            in_use: VecDeque::new(),
            popped: 0,
            posted: 0,
            ready: VecDeque::new(),
            lender: Lender::default(),
        };
        while this.count < buffers.first_posted() {
            this.add_chunk();
        }
        this.initial = this.count;
        this
    }

    fn add_chunk(&mut self) {
        let buffers = self.per_chunk.min(self.buffers.most - self.count);
        self.count += buffers;
        self.idle.push(buffers);
    }

    fn put(&mut self, buffers: usize) {
        match self.must_shrink && self.count - buffers >= self.initial {
            true => self.count -= buffers,
            false => self.idle.push(buffers),
        }
    }
}

impl RecvQueue for Rq {
    type Error = Call;
    type WcError = WcError;
    type Lender = Lender;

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
                Some(Wc::Recv(frame, immediate)) => {
                    self.ready.push_back((frame, immediate));
                    polled.receives += 1;
                }
            }
        }
        polled
    }

    fn front(&mut self) -> Option<Frame<'_, Lender>> {
        self.ready.front().map(|(bytes, immediate)| Frame {
            bytes,
            immediate: *immediate,
            lender: &mut self.lender,
        })
    }

    fn pop(&mut self) {
        self.ready.pop_front().expect("a frame is ready");
        self.popped += 1;
        if self.popped == self.in_use[0] {
            self.in_use.pop_front();
            let buffers = std::mem::take(&mut self.popped);
            self.put(buffers);
        }
    }

    fn refill(&mut self) -> Result<(), Call> {
        let free: usize = self.idle.iter().sum();
        if free
            >= (self.count / 4)
                .saturating_sub(self.per_chunk - 1)
                .clamp(1, BATCH)
        {
            self.pair.calls.make(calls::POST_RECV)?;
            self.posted += free as u64;
            self.in_use.extend(self.idle.drain(..).rev());
            self.pair.qp.post_recv(free, self.buffers.size);
        }
        Ok(())
    }

    fn posted(&self) -> u64 {
        self.posted
    }

    fn buffers(&self) -> (usize, usize) {
        (self.initial, self.count)
    }

    fn grown(&self) -> usize {
        (self.count - self.initial + usize::from(self.lender.has_lent)) * self.buffers.size
    }

    fn grow(&mut self) {
        self.must_shrink = false;
        if self.count < self.buffers.most && self.pair.calls.make(calls::GROW_BUFFERS).is_ok() {
            self.add_chunk();
        }
    }

    fn shrink(&mut self) {
        (self.must_shrink, self.lender.has_lent) = (true, false);
        for buffers in std::mem::take(&mut self.idle) {
            self.put(buffers);
        }
    }

    fn is_shrinking(&self) -> bool {
        self.must_shrink && self.count > self.initial
    }
}
