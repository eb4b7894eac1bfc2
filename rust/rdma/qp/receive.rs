// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The receiving half of a queue pair, and the completions of both halves.

use super::{
    wc::{wr_id_of, WcError, RECEIVE_BIT},
    Held, QueuePair, ReceiveHalf, CHAIN_LENGTH,
};
use crate::dma::{Buffer, BufferPool, Growth};
use core::{ops::Deref, ptr};
use kernel::{
    dma::DataDirection,
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Relaxed, Release},
        Arc,
    },
    task::might_sleep,
};
use os::{bindings, fifo::Fifo};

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

/// A buffer that has been posted, and once it has completed, how much it holds.
struct Slot {
    buffer: Buffer,
    length: usize,
}

// SAFETY: It points into the pool that it is kept with.
unsafe impl Send for Slot {}

struct RecvMemory {
    slots: Fifo<Slot>,
    pool: BufferPool,
}

/// The receiving half of a queue pair. Its methods may be called in any context.
///
/// # Invariants
///
/// `slots` has the buffers of the last of the `posted` work requests, and fits the QP's receive
/// queue. The first `ready` of them have completed and belong to the CPU, and the others to the
/// adapter.
pub struct ReceiveQueue {
    held: Held<RecvMemory, 1>,
    ready: usize,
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
        let memory = RecvMemory {
            slots: Fifo::new(buffers.most)?,
            pool: BufferPool::new(qp.domain.device(), size, buffers, DataDirection::FromDevice)?,
        };
        let mut request = RecvWr::default();
        request.raw.num_sge = 1;
        request.entry.length = size.try_into()?;
        request.entry.lkey = qp.domain.local_key();
        // INVARIANT: Nothing is posted, and the pool is no larger than the receive queue.
        Ok(Self {
            ready: 0,
            posted: 0,
            chain: KVec::from_elem(request, CHAIN_LENGTH, GFP_KERNEL)?,
            batch: KVec::from_elem(Default::default(), POLL_BATCH, GFP_KERNEL)?,
            held: Held::new(half, memory)?,
        })
    }

    /// The number of buffers.
    #[inline]
    pub fn buffers(&self) -> usize {
        self.held.pool.count()
    }

    /// How many buffers have been posted in all.
    #[inline]
    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// Adds a few buffers, if the limit allows and memory is at hand.
    pub fn grow(&mut self) -> bool {
        self.held.pool.grow()
    }

    /// The number of buffers that it started with.
    #[inline]
    pub fn initial_buffers(&self) -> usize {
        self.held.pool.initial()
    }

    /// The bytes that it has beyond those.
    pub fn grown(&self) -> usize {
        self.held.pool.grown()
    }

    /// Gives those back. A posted buffer cannot be withdrawn, so each goes once a frame has used
    /// it.
    pub fn shrink(&mut self) {
        self.held.pool.shrink();
    }

    /// Whether that waits for frames.
    #[inline]
    pub fn is_shrinking(&self) -> bool {
        self.held.pool.is_shrinking()
    }

    /// Gives the adapter the free buffers, once there are enough for a chain or they are a
    /// quarter of all. The QP must have left the reset state. After an error it is of no use.
    #[inline]
    pub fn refill(&mut self) -> Result {
        if self.held.pool.free() < (self.buffers() / 4).clamp(1, CHAIN_LENGTH) {
            return Ok(());
        }
        while self.held.pool.free() != 0 {
            self.post_chain()?;
        }
        Ok(())
    }

    fn post_chain(&mut self) -> Result {
        let RecvMemory { slots, pool } = &mut *self.held;
        let mut first = ptr::null_mut();
        let mut link = &raw mut first;
        for request in &mut self.chain {
            let Some(buffer) = pool.take() else { break };
            // The queue has room for the whole pool.
            slots.push(Slot { buffer, length: 0 }).map_err(|_| EINVAL)?;
            request.entry.addr = buffer.dma;
            request.raw.__bindgen_anon_1.wr_id = self.posted | RECEIVE_BIT;
            request.raw.sg_list = &raw mut request.entry;
            request.raw.next = ptr::null_mut();
            self.posted += 1;
            // SAFETY: A free buffer belongs to the CPU, and `link` is `first` or in the chain.
            unsafe {
                pool.give_to_device(buffer, pool.size());
                *link = &raw mut request.raw;
            }
            link = &raw mut request.raw.next;
        }
        // SAFETY: The driver copies the chain. The buffers that it names are the adapter's by the
        // type invariant, whether or not this succeeds.
        to_result(unsafe { bindings::rust_ib_post_recv(self.held.qp().as_raw(), first) })
    }

    /// Collects one batch of completions.
    #[inline]
    pub fn poll(&mut self) -> Polled {
        let (queue, batch) = (self.held.qp().completions.as_raw(), self.batch.as_mut_ptr());
        // SAFETY: The queue is valid, and `batch` has room for that many.
        let found = unsafe { bindings::rust_ib_poll_cq(queue, POLL_BATCH as c_int, batch) };
        let mut polled = Polled::default();
        let Ok(found) = usize::try_from(found) else {
            polled.failure = Some(WcError::DRIVER);
            return polled;
        };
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
            self.held.qp().sends_completed.store(id + 1, Release);
            polled.sends += 1;
            return Ok(());
        }

        let RecvMemory { slots, pool } = &mut *self.held;
        let expected = self.posted - (slots.len() - self.ready) as u64;
        let length = completion.byte_len as usize;
        let slot = slots
            .get_mut(self.ready)
            .filter(|_| id & !RECEIVE_BIT == expected && length <= pool.size())
            .ok_or(WcError::DRIVER)?;
        // SAFETY: The completion ends the adapter's use of the buffer, and `length` was checked.
        unsafe { pool.take_from_device(slot.buffer, length) };
        slot.length = length;
        // INVARIANT: The next buffer in order has completed, and was passed to the CPU.
        self.ready += 1;
        polled.receives += 1;
        Ok(())
    }

    /// The oldest receive that has completed and has not been popped.
    #[inline]
    pub fn front(&mut self) -> Option<&[u8]> {
        let slot = self.held.slots.get(0).filter(|_| self.ready != 0)?;
        // SAFETY: The CPU owns the buffer by the type invariant, while `self` stays borrowed.
        Some(unsafe { slot.buffer.bytes(slot.length) })
    }

    /// Frees the buffer of [`Self::front`] for the next [`Self::refill`].
    #[inline]
    pub fn pop(&mut self) {
        if let Some(slot) = self.held.slots.pop_if(|_| self.ready != 0) {
            self.ready -= 1;
            // SAFETY: It came from the pool, and has completed.
            unsafe { self.held.pool.put(slot.buffer) };
        }
    }

    /// Takes the buffer of [`Self::front`] out of the queue, without a copy.
    pub fn take(&mut self) -> Option<RecvBuffer> {
        let slot = self.held.slots.pop_if(|_| self.ready != 0)?;
        self.ready -= 1;
        // INVARIANT: It has completed, and is neither in `slots` nor free.
        Some(RecvBuffer {
            slot,
            qp: self.held.half.0.clone(),
        })
    }

    /// Frees a buffer for the next [`Self::refill`], or gives it back if it is another queue's.
    pub fn recycle(&mut self, buffer: RecvBuffer) -> Result<(), RecvBuffer> {
        if !Arc::ptr_eq(&buffer.qp, &self.held.half.0) {
            return Err(buffer);
        }
        // SAFETY: A QP has one pool for receives, and by the invariant the buffer is the CPU's.
        unsafe { self.held.pool.put(buffer.slot.buffer) };
        Ok(())
    }
}

/// A received message in the buffer that the adapter wrote. It may be read in any context.
///
/// It keeps its QP from being destroyed. Unless it goes to [`ReceiveQueue::recycle`], the queue has
/// one buffer fewer from then on.
///
/// # Invariants
///
/// `slot` is a buffer of the receive pool of `qp`, which stays until `qp` is dropped. It belongs
/// to the CPU, and nothing else refers to it.
pub struct RecvBuffer {
    slot: Slot,
    qp: Arc<QueuePair>,
}

// SAFETY: The bytes are only read.
unsafe impl Sync for RecvBuffer {}

impl Deref for RecvBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: By the type invariant the bytes are valid, and nothing writes to them.
        unsafe { core::slice::from_raw_parts(self.slot.buffer.cpu, self.slot.length) }
    }
}
