// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The sending half of a queue pair. `frame.rs`, `gather.rs` and `transfer.rs` have what it sends.

use super::{
    chain::{SgList, WrChain},
    send_mr::{SendMr, REGISTRATION_WRS},
    wr::RdmaWr,
    Held, QueuePair, SendHalf,
};
use crate::dma::{self, Buffer, Chunk, ChunkPool, Growth, MappedList, MappedSpan};
use kernel::{prelude::*, task::might_sleep};
use os::fifo::Fifo;

/// The most RDMA operations and atomics under way at once.
const MAX_TRANSFERS: usize = 64;

/// The most MRs of one queue.
pub const MAX_SEND_MRS: usize = 8;

/// A chunk of the pool. Its first `used` bytes belong to the adapter until `busy_until` work
/// requests have completed, and the rest to the CPU.
pub(super) struct SendChunk {
    pub(super) chunk: KBox<Chunk>,
    pub(super) used: usize,
    pub(super) busy_until: u64,
}

/// Where a frame that is sent through an MR has its pages.
#[derive(Clone, Copy)]
pub(super) struct Listed {
    /// Its first entry in the MR's list.
    pub(super) first: usize,
    /// Where the page of its written bytes is in the newest chunk.
    pub(super) place: usize,
    pub(super) has_header: bool,
    /// How many more pages it can take.
    pub(super) room: usize,
}

/// The frame that is being built.
///
/// # Invariants
///
/// It is open if `start` is set, which is then the CPU's part of the newest chunk. `written + room`
/// bytes fit there. `sges` names the written bytes and the spans of the next work request, and ends
/// with written bytes if `extends_last`. If it is `listed`, the open MR names them instead.
pub(super) struct Frame {
    pub(super) start: Option<Buffer>,
    pub(super) written: usize,
    pub(super) room: usize,
    pub(super) listed: Option<Listed>,
    pub(super) sges: SgList,
    pub(super) max_sge: usize,
    pub(super) extends_last: bool,
    /// Whether its completion is all that will give the pool a chunk back.
    pub(super) frees_memory: bool,
    pub(super) cache_line: usize,
}

impl Frame {
    fn new(qp: &QueuePair) -> Self {
        // INVARIANT: It is not open.
        Self {
            start: None,
            written: 0,
            room: 0,
            listed: None,
            sges: SgList::new(qp),
            max_sge: qp.cap.max_send_sge,
            extends_last: false,
            frees_memory: false,
            cache_line: dma::cache_line(),
        }
    }
}

/// An operation that is under way. The pages are unmapped before their owner is dropped.
pub(super) struct Transfer<P> {
    pub(super) mapped: MappedList,
    pub(super) pages: P,
    /// Its address is that of the next work request.
    pub(super) wr: RdmaWr,
    pub(super) next_segment: usize,
    pub(super) first_wr_id: u64,
    /// Set once it has all its work requests.
    pub(super) busy_until: Option<u64>,
}

/// What the adapter may be using. Each item knows how many work requests must have completed for it
/// to be free, and each queue is in that order.
pub(super) struct SendMemory<P> {
    pub(super) transfers: Fifo<Transfer<P>>,
    pub(super) spans: Fifo<(u64, MappedSpan)>,
    /// Frames are cut from the newest.
    pub(super) chunks: Fifo<SendChunk>,
    pub(super) pool: ChunkPool,
    pub(super) busy_mrs: Fifo<(u64, KBox<SendMr>)>,
    /// Its SENDs are not yet in the chain, and come after all that are.
    pub(super) open_mr: Option<KBox<SendMr>>,
    pub(super) free_mrs: Fifo<KBox<SendMr>>,
}

/// What a queue has asked of its MRs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MrDemand {
    pub(super) was_used: bool,
    pub(super) was_short: bool,
}

/// The sending half of a queue pair. Its methods may be called in any context.
///
/// `P` is the caller's operation: the owner of the pages of one READ, WRITE or atomic.
///
/// # Invariants
///
/// The adapter has finished with the first `completed` work requests, and the rest fit the QP's
/// send queue, with one to spare while `frame` is open. They include the `deferred` ones, which are
/// those that the open MR has yet to queue.
pub struct SendQueue<P: Send + 'static> {
    pub(super) held: Held<SendMemory<P>, 0>,
    pub(super) chain: WrChain,
    pub(super) frame: Frame,
    pub(super) completed: u64,
    pub(super) deferred: u64,
    pub(super) was_busy: bool,
    pub(super) mr_demand: MrDemand,
}

impl<P: Send + 'static> SendQueue<P> {
    /// A queue with so many `chunks`. It needs two to send frames, and none for transfers.
    pub fn new(half: SendHalf, chunks: Growth) -> Result<Self> {
        might_sleep();
        let qp = &half.0;
        let cap = qp.cap;
        let spans = match cap.max_send_sge {
            1 => 0,
            sges => cap.max_send_wr * sges,
        };
        let memory = SendMemory {
            transfers: Fifo::new(cap.max_send_wr.min(MAX_TRANSFERS))?,
            spans: Fifo::new(spans)?,
            chunks: Fifo::new(chunks.most)?,
            pool: ChunkPool::new(qp.domain.device(), chunks)?,
            busy_mrs: Fifo::new(MAX_SEND_MRS)?,
            open_mr: None,
            free_mrs: Fifo::new(MAX_SEND_MRS)?,
        };
        // INVARIANT: Nothing has been pushed.
        Ok(Self {
            chain: WrChain::new(qp)?,
            frame: Frame::new(qp),
            completed: 0,
            deferred: 0,
            was_busy: false,
            mr_demand: MrDemand::default(),
            held: Held::new(half, memory)?,
        })
    }

    /// The size of a chunk.
    #[inline]
    pub fn longest_frame(&self) -> usize {
        self.held.pool.source.bytes()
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
        self.held.pool.shrink();
    }

    /// The length of the QP's send queue.
    pub fn capacity(&self) -> usize {
        self.held.qp().cap.max_send_wr
    }

    /// How many work requests have been taken.
    #[inline]
    pub fn pushed(&self) -> u64 {
        self.chain.pushed() + self.deferred
    }

    /// How many work requests had completed at the last [`Self::reclaim`].
    #[inline]
    pub fn completed(&self) -> u64 {
        self.completed
    }

    #[inline]
    pub(super) fn free_wrs(&self) -> usize {
        self.capacity()
            .saturating_sub((self.pushed() - self.completed) as usize)
    }

    #[inline]
    pub(super) fn has_free_wr(&self) -> bool {
        ((self.pushed() - self.completed) as usize) < self.capacity()
    }

    /// Whether there is room for a registration too.
    #[inline]
    pub(super) fn can_register(&self) -> bool {
        self.free_wrs() > REGISTRATION_WRS as usize
    }

    /// Takes back the memory of frames that have completed.
    #[inline(always)]
    pub fn reclaim(&mut self) {
        let completed = self.held.qp().sends_completed.get();
        let completed = completed.min(self.chain.pushed());
        if completed > self.completed {
            // INVARIANT: The QP's count comes from a completion.
            self.completed = completed;
            self.reclaim_frames();
        }
    }

    /// Hands the work requests taken to the adapter, as one chain. An error halts the queue. It
    /// is an error if the open frame [`Self::delays_others`].
    #[inline]
    pub fn post(&mut self) -> Result {
        if self.deferred > REGISTRATION_WRS {
            self.close_mr()?;
        }
        self.chain.post(self.held.qp())
    }

    /// Whether a frame is being built.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.frame.start.is_some()
    }

    #[inline(never)]
    fn reclaim_frames(&mut self) {
        let (completed, kept) = (self.completed, usize::from(self.is_open()));
        let memory = &mut *self.held;
        while memory.spans.pop_if(|span| span.0 <= completed).is_some() {}
        while let Some((_, mut mr)) = memory.busy_mrs.pop_if(|mr| mr.0 <= completed) {
            // SAFETY: Each work request that used it has completed.
            unsafe { mr.release() };
            let _ = memory.free_mrs.push(mr);
        }
        while memory.chunks.len() > kept {
            let Some(chunk) = memory.chunks.pop_if(|chunk| chunk.busy_until <= completed) else {
                break;
            };
            // SAFETY: The chunk is the pool's, and each frame in it has completed.
            unsafe {
                memory
                    .pool
                    .source
                    .take_from_device(chunk.chunk.start(), chunk.used)
            };
            memory.pool.put(chunk.chunk);
        }
    }
}
