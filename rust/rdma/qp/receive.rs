// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The receiving half of a queue pair, and the completions of both halves.

use super::{Held, ReceiveHalf, CHAIN_LENGTH, RECEIVE_BIT};
use crate::{
    bindings,
    dma::{self, Buffer, Growth, Pool},
    os::fifo::Fifo,
    rds::Outcome,
};
use core::{fmt, ptr};
use kernel::{error::to_result, prelude::*, sync::atomic::Release};

const POLL_BATCH: usize = 16;

/// Why a queue pair is of no more use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    status: bindings::ib_wc_status,
    /// The identifier of the work request, if one failed.
    request: Option<u64>,
}

#[inline]
fn identifier(completion: &bindings::ib_wc) -> u64 {
    // SAFETY: Both members of the union are eight plain bytes.
    unsafe { completion.__bindgen_anon_1.wr_id }
}

impl Failure {
    const DRIVER: Self = Self {
        status: bindings::IB_WC_GENERAL_ERR,
        request: None,
    };

    #[inline]
    fn of(completion: &bindings::ib_wc) -> Option<Self> {
        (completion.status != bindings::IB_WC_SUCCESS).then(|| Self {
            status: completion.status,
            request: Some(identifier(completion)),
        })
    }

    /// Whether its request was only cut short, by a queue pair that had failed already.
    pub fn is_flush(self) -> bool {
        self.status == bindings::IB_WC_WR_FLUSH_ERR
    }

    /// Whether the peer sent more than a receive buffer holds.
    pub fn is_overlong_receive(self) -> bool {
        // Adapters report the first, and Soft-RoCE the others.
        let statuses = [
            bindings::IB_WC_LOC_LEN_ERR,
            bindings::IB_WC_LOC_QP_OP_ERR,
            bindings::IB_WC_REM_INV_REQ_ERR,
        ];
        self.request.is_some_and(|id| id & RECEIVE_BIT != 0) && statuses.contains(&self.status)
    }

    /// The turn of the send that caused it, as opposed to one that was cut short by it.
    pub fn operation_turn(self) -> Option<u64> {
        self.request
            .filter(|id| id & RECEIVE_BIT == 0 && !self.is_flush())
    }

    pub(super) fn outcome(self) -> Outcome {
        match self.status {
            bindings::IB_WC_REM_ACCESS_ERR => Outcome::Refused,
            _ => Outcome::Failed,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: It returns a static string for any status.
        let text = unsafe { CStr::from_char_ptr(bindings::ib_wc_status_msg(self.status)) };
        f.write_str(text.to_str().unwrap_or_default())
    }
}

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
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Default)]
struct Request {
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

struct Memory {
    slots: Fifo<Slot>,
    pool: Pool,
}

/// The receiving half of a queue pair. Its methods may be called in any context.
///
/// # Invariants
///
/// `slots` has the buffers of the last of the `posted` turns, and fits the QP's receive queue.
/// The first `ready` of them have completed and belong to the CPU, and the others to the adapter.
pub struct ReceiveQueue {
    held: Held<Memory, 1>,
    ready: usize,
    posted: u64,
    chain: KVec<Request>,
    batch: KVec<bindings::ib_wc>,
}

// SAFETY: The pointers in `chain` and `batch` are set and used within one call.
unsafe impl Send for ReceiveQueue {}

impl ReceiveQueue {
    /// A queue with buffers of `size` bytes, of which none is posted yet.
    pub fn new(half: ReceiveHalf, size: usize, mut buffers: Growth) -> Result<Self> {
        let pair = &half.0;
        buffers.most = buffers.most.min(pair.shape.receives);
        let memory = Memory {
            slots: Fifo::new(buffers.most)?,
            pool: Pool::new(pair.domain.device(), size, buffers, dma::FROM_DEVICE)?,
        };
        let mut request = Request::default();
        request.raw.num_sge = 1;
        request.entry.length = size.try_into()?;
        request.entry.lkey = pair.domain.local_key();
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

    /// Gives those back. A posted buffer cannot be withdrawn, so each goes once a frame has used it.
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
        let Memory { slots, pool } = &mut *self.held;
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
        to_result(unsafe { bindings::rust_ib_post_recv(self.held.pair().as_raw(), first) })
    }

    /// Collects one batch of completions.
    #[inline]
    pub fn poll(&mut self) -> Polled {
        let (queue, batch) = (
            self.held.pair().completions.as_raw(),
            self.batch.as_mut_ptr(),
        );
        // SAFETY: The queue is valid, and `batch` has room for that many.
        let found = unsafe { bindings::rust_ib_poll_cq(queue, POLL_BATCH as c_int, batch) };
        let mut polled = Polled::default();
        let Ok(found) = usize::try_from(found) else {
            polled.failure = Some(Failure::DRIVER);
            return polled;
        };
        polled.drained = found < POLL_BATCH;
        if let Err(first) = (0..found).try_for_each(|at| self.account(at, &mut polled)) {
            // A flushed receive can come ahead of the send that caused it.
            let mut failures = self.batch.iter().take(found).filter_map(Failure::of);
            let cause = failures.find(|failure| failure.operation_turn().is_some());
            polled.failure = Some(cause.filter(|_| first.is_flush()).unwrap_or(first));
        }
        polled
    }

    /// Empties the completion queue, and returns the failure of a send that was in it.
    pub fn find_failed_send(&mut self) -> Option<Failure> {
        let shape = self.held.pair().shape;
        for _ in 0..=(shape.sends + shape.receives) / POLL_BATCH {
            let polled = self.poll();
            let failure = polled.failure.filter(|it| it.operation_turn().is_some());
            if failure.is_some() || polled.drained {
                return failure;
            }
        }
        None
    }

    #[inline]
    fn account(&mut self, at: usize, polled: &mut Polled) -> Result<(), Failure> {
        let completion = self.batch.get(at).ok_or(Failure::DRIVER)?;
        if let Some(failure) = Failure::of(completion) {
            return Err(failure);
        }
        let id = identifier(completion);
        if id & RECEIVE_BIT == 0 {
            // INVARIANT: Sends complete in order, so this one stands for all before it.
            self.held.pair().sends_completed.store(id + 1, Release);
            polled.sends += 1;
            return Ok(());
        }

        let Memory { slots, pool } = &mut *self.held;
        let expected = self.posted - (slots.len() - self.ready) as u64;
        let length = completion.byte_len as usize;
        let slot = slots
            .get_mut(self.ready)
            .filter(|_| id & !RECEIVE_BIT == expected && length <= pool.size())
            .ok_or(Failure::DRIVER)?;
        // SAFETY: The completion ends the adapter's use of the buffer, and `length` was checked.
        unsafe { pool.take_from_device(slot.buffer, length) };
        slot.length = length;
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
}
