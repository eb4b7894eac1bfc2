// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The receiving half of a queue pair, and the completions of both halves.

use super::{
    ring::{Received, RecvRing},
    wc::{immediate_of, wr_id_of, WcError, RECEIVE_BIT},
    Held, ReceiveHalf, CHAIN_LENGTH,
};
use crate::dma::Growth;
use crate::trace;
use core::ptr;
use kernel::{error::to_result, prelude::*, sync::atomic::Relaxed, task::might_sleep};
use os::bindings;

const POLL_BATCH: usize = 16;

/// What one [`ReceiveQueue::poll`] found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Polled {
    /// Completions of sends.
    pub sends: usize,
    /// Completions of receives.
    pub receives: usize,
    /// Whether the completion queue ran empty.
    pub drained: bool,
    /// An error, which came after the completions counted here.
    pub failure: Option<WcError>,
}

#[derive(Clone, Copy, Default)]
struct RecvWr {
    raw: bindings::ib_recv_wr,
    entry: bindings::ib_sge,
}

/// The receiving half of a queue pair. Its methods may be called in any context.
///
/// # Invariants
///
/// The ring fits the QP's receive queue, and its pending buffers are those of the last of the
/// `posted` work requests.
pub struct ReceiveQueue {
    held: Held<RecvRing, 1>,
    posted: u64,
    chain: KVec<RecvWr>,
    batch: KVec<bindings::ib_wc>,
}

// SAFETY: The pointers in `chain` and `batch` are set and used within one call.
unsafe impl Send for ReceiveQueue {}

impl ReceiveQueue {
    /// A queue with buffers of `size` bytes, of which none is posted yet.
    pub fn new(half: ReceiveHalf, size: usize, mut buffers: Growth) -> Result<Self> {
        might_sleep();
        let qp = &half.0;
        buffers.most = buffers.most.min(qp.cap.max_recv_wr);
        let ring = RecvRing::new(qp.domain.device(), size, buffers)?;
        let mut request = RecvWr::default();
        request.raw.num_sge = 1;
        request.entry.length = size.try_into()?;
        request.entry.lkey = qp.domain.local_key();
        // INVARIANT: Nothing is posted, and the ring is no larger than the receive queue.
        Ok(Self {
            posted: 0,
            chain: KVec::from_elem(request, CHAIN_LENGTH, GFP_KERNEL)?,
            batch: KVec::from_elem(Default::default(), POLL_BATCH, GFP_KERNEL)?,
            held: Held::new(half, ring)?,
        })
    }

    /// The number of buffers that it started with, and the number that it has.
    #[inline]
    pub fn buffers(&self) -> (usize, usize) {
        self.held.buffers()
    }

    /// How many buffers have been posted in all.
    #[inline]
    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// Adds a few buffers, if the limit allows and memory is at hand.
    pub fn grow(&mut self) -> bool {
        self.held.grow()
    }

    /// The bytes that it has beyond those that it started with.
    #[inline]
    pub fn grown(&self) -> usize {
        self.held.grown()
    }

    /// Gives those back. A posted buffer cannot be withdrawn, so each goes once a frame has used
    /// it.
    pub fn shrink(&mut self) {
        self.held.shrink();
    }

    /// Whether that waits for frames.
    #[inline]
    pub fn is_shrinking(&self) -> bool {
        self.held.is_shrinking()
    }

    /// Gives the adapter the free buffers, once there are enough for a chain or they are a
    /// quarter of all. The QP must have left the reset state. After an error it is of no use.
    #[inline]
    pub fn refill(&mut self) -> Result {
        match self.held.is_low(CHAIN_LENGTH) {
            true => self.post_idle(),
            false => Ok(()),
        }
    }

    #[inline(never)]
    fn post_idle(&mut self) -> Result {
        let mut chained = 0;
        while let Some(addresses) = self.held.take_to_post() {
            for address in addresses {
                let request = self.chain.get_mut(chained).ok_or(EINVAL)?;
                request.entry.addr = address;
                request.raw.__bindgen_anon_1.wr_id = self.posted | RECEIVE_BIT;
                self.posted += 1;
                chained += 1;
                if chained == CHAIN_LENGTH {
                    self.post(core::mem::take(&mut chained))?;
                }
            }
        }
        self.post(chained)
    }

    fn post(&mut self, chained: usize) -> Result {
        let mut first = ptr::null_mut();
        for request in self.chain.iter_mut().take(chained).rev() {
            (request.raw.next, request.raw.sg_list) = (first, &raw mut request.entry);
            first = &raw mut request.raw;
        }
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: The driver copies the chain. The ring counts the buffers that it names as the
        // adapter's, whether or not this succeeds.
        to_result(unsafe { trace::post_recv(self.held.qp().as_raw(), first) })
    }

    /// Collects one batch of completions.
    #[inline(always)]
    pub fn poll(&mut self) -> Polled {
        let (queue, batch) = (self.held.qp().completions.as_raw(), self.batch.as_mut_ptr());
        // SAFETY: The queue is valid, and `batch` has room for that many.
        let found = unsafe { bindings::rust_ib_poll_cq(queue, POLL_BATCH as c_int, batch) };
        let mut polled = Polled::default();
        let Ok(found) = usize::try_from(found) else {
            polled.failure = Some(WcError::DRIVER);
            return polled;
        };
        let batch = || self.batch.get(..found).unwrap_or_default();
        // SAFETY: The queue is valid.
        unsafe { trace::completions(queue, || (self.held.qp().number(), batch())) };
        polled.drained = found < POLL_BATCH;
        if let Err(first) = (0..found).try_for_each(|at| self.account(at, &mut polled)) {
            polled.failure = Some(self.cause_of(first, found));
        }
        polled
    }

    /// The error to report of a batch of `found`, of which `first` is the first.
    #[cold]
    fn cause_of(&self, first: WcError, found: usize) -> WcError {
        let mut errors = self.batch.iter().take(found).filter_map(WcError::of);
        if let Some(last) = errors.clone().filter_map(WcError::any_send_wr_id).last() {
            self.held.qp().sends_failed.store(last + 1, Relaxed);
        }
        // A flushed receive can come ahead of the send that caused it.
        let cause = errors.find(|error| error.send_wr_id().is_some());
        cause.filter(|_| first.is_flush()).unwrap_or(first)
    }

    #[inline]
    fn account(&mut self, at: usize, polled: &mut Polled) -> Result<(), WcError> {
        let completion = self.batch.get(at).ok_or(WcError::DRIVER)?;
        if let Some(failure) = WcError::of(completion) {
            return Err(failure);
        }
        let id = wr_id_of(completion);
        if id & RECEIVE_BIT == 0 {
            // INVARIANT: Sends complete in order, so this one stands for all before it.
            self.held.qp().sends_completed.set(id + 1);
            polled.sends += 1;
            return Ok(());
        }

        let is_next = (id & !RECEIVE_BIT) + self.held.pending() as u64 == self.posted;
        let (length, immediate) = (completion.byte_len, immediate_of(completion));
        // SAFETY: By the type invariant, the completion is that of the oldest pending buffer.
        if !(is_next && unsafe { self.held.complete(length, immediate) }) {
            return Err(WcError::DRIVER);
        }
        polled.receives += 1;
        Ok(())
    }

    /// The oldest receive that has completed and has not been popped.
    #[inline]
    pub fn front(&mut self) -> Option<Received<'_>> {
        self.held.front()
    }

    /// Frees the buffer of [`Self::front`] for a later [`Self::refill`].
    #[inline]
    pub fn pop(&mut self) {
        self.held.pop();
    }
}
