// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The sending half of a queue pair. `frame.rs` and `transfer.rs` have what it sends.

use super::{
    chain::Chain,
    frame::{Chunk, Frame},
    transfer::Transfer,
    Held, SendHalf,
};
use crate::{
    dma::{self, Growth, MappedSpan, Pool},
    os::fifo::Fifo,
    rds::Outcome,
};
use kernel::{prelude::*, sync::atomic::Acquire};

/// The most RDMA operations and atomics under way at once.
const MAX_TRANSFERS: usize = 64;

/// What the adapter may be using. Each item knows how many turns must have completed for it to be
/// free, and each queue is in that order.
pub(super) struct Memory {
    pub(super) transfers: Fifo<Transfer>,
    pub(super) spans: Fifo<(u64, MappedSpan)>,
    /// Frames are cut from the newest.
    pub(super) chunks: Fifo<Chunk>,
    pub(super) pool: Pool,
}

/// The sending half of a queue pair. Its methods may be called in any context.
///
/// # Invariants
///
/// The adapter has finished with the first `completed` turns, and the rest fit the QP's send queue,
/// with one to spare while `frame` is open.
pub struct SendQueue {
    pub(super) held: Held<Memory, 0>,
    pub(super) chain: Chain,
    pub(super) frame: Frame,
    pub(super) completed: u64,
    pub(super) was_busy: bool,
}

impl SendQueue {
    /// A queue with so many `chunks`. It needs two to send frames, and none for transfers.
    pub fn new(half: SendHalf, chunks: Growth) -> Result<Self> {
        let pair = &half.0;
        let shape = pair.shape;
        let spans = match shape.send_entries {
            1 => 0,
            entries => shape.sends * entries,
        };
        let memory = Memory {
            transfers: Fifo::new(shape.sends.min(MAX_TRANSFERS))?,
            spans: Fifo::new(spans)?,
            chunks: Fifo::new(chunks.most)?,
            pool: Pool::new(
                pair.domain.device(),
                chunks.chunk.bytes(),
                chunks,
                dma::TO_DEVICE,
            )?,
        };
        Ok(Self {
            chain: Chain::new(pair)?,
            frame: Frame::new(shape.send_entries),
            completed: 0,
            was_busy: false,
            held: Held::new(half, memory)?,
        })
    }

    /// The size of a chunk.
    #[inline]
    pub fn longest_frame(&self) -> usize {
        self.held.pool.size()
    }

    /// The bytes that it has beyond those that it started with.
    pub fn grown(&self) -> usize {
        self.held.pool.grown()
    }

    /// Whether it has needed more than its initial chunks since the last call.
    pub fn take_busy(&mut self) -> bool {
        core::mem::take(&mut self.was_busy)
    }

    /// Gives back the chunks that it has grown by and that are free. One stays free, since only
    /// taking the last makes sure of a completion.
    pub fn shrink(&mut self) {
        while self.held.pool.shrink_by_one() {}
    }

    /// The length of the QP's send queue.
    pub fn capacity(&self) -> usize {
        self.held.pair().shape.sends
    }

    /// How many turns have been taken.
    #[inline]
    pub fn pushed(&self) -> u64 {
        self.chain.pushed()
    }

    /// Whether the last turn will have a completion of its own.
    #[inline]
    pub fn last_is_signalled(&self) -> bool {
        self.chain.signalled() == self.pushed()
    }

    /// How many turns had completed at the last [`Self::reclaim`].
    #[inline]
    pub fn completed(&self) -> u64 {
        self.completed
    }

    #[inline]
    pub(super) fn has_free_turn(&self) -> bool {
        ((self.pushed() - self.completed) as usize) < self.capacity()
    }

    /// Takes back the memory of frames that have completed.
    #[inline]
    pub fn reclaim(&mut self) {
        let completed = self.held.pair().sends_completed.load(Acquire);
        let completed = completed.min(self.pushed());
        if completed > self.completed {
            self.completed = completed;
            self.reclaim_frames();
        }
    }

    /// Lets nothing more reach the adapter, for when what has been queued is incomplete. An
    /// operation whose request the driver has refused will hear that it failed.
    pub fn halt(&mut self) {
        self.chain.halt();
        if let Some(turn) = self.chain.refused {
            self.set_outcome(turn, Outcome::Failed);
        }
    }

    /// Hands the turns taken to the adapter, as one chain. An error halts the queue.
    #[inline]
    pub fn post(&mut self) -> Result {
        self.chain.post(self.held.pair())
    }
}
