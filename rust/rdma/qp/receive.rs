// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The receiving half of a queue pair, and the completions of both halves.

use super::{QueuePair, CHAIN_LENGTH, RECEIVE_BIT};
use crate::bindings;
use core::{fmt, ptr};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{atomic::Release, Arc},
};

const POLL_BATCH: usize = 16;

/// Why a queue pair is of no more use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    status: bindings::ib_wc_status,
    on_receive: bool,
}

impl Failure {
    const DRIVER: Self = Self {
        status: bindings::IB_WC_GENERAL_ERR,
        on_receive: false,
    };

    /// Whether the peer sent more than a receive buffer holds.
    pub fn is_overlong_receive(self) -> bool {
        // Adapters report the first, and Soft-RoCE the others.
        let statuses = [
            bindings::IB_WC_LOC_LEN_ERR,
            bindings::IB_WC_LOC_QP_OP_ERR,
            bindings::IB_WC_REM_INV_REQ_ERR,
        ];
        self.on_receive && statuses.contains(&self.status)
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

/// The receiving half of a [`QueuePair`]. Its methods may be called in any context.
///
/// # Invariants
///
/// `consumed <= completed <= posted <= consumed + lengths.len()`. The buffers of turns
/// `completed..posted` belong to the adapter, and the others to the CPU. `lengths` holds how much
/// of each the CPU has seen, which is at most its size.
pub struct ReceiveQueue {
    pair: Arc<QueuePair>,
    consumed: u64,
    completed: u64,
    posted: u64,
    lengths: KVVec<u32>,
    chain: KVec<Request>,
    batch: KVec<bindings::ib_wc>,
}

// SAFETY: The pointers in `chain` and `batch` are set and used within one call.
unsafe impl Send for ReceiveQueue {}

impl ReceiveQueue {
    pub(super) fn new(pair: Arc<QueuePair>) -> Result<Self> {
        let buffers = &pair.receive_buffers;
        let mut request = Request::default();
        request.raw.num_sge = 1;
        request.entry.length = buffers.size().try_into()?;
        request.entry.lkey = pair.domain.local_key();
        Ok(Self {
            consumed: 0,
            completed: 0,
            posted: 0,
            lengths: KVVec::from_elem(request.entry.length, buffers.count(), GFP_KERNEL)?,
            chain: KVec::from_elem(request, CHAIN_LENGTH, GFP_KERNEL)?,
            batch: KVec::from_elem(Default::default(), POLL_BATCH, GFP_KERNEL)?,
            pair,
        })
    }

    /// Gives the adapter the free buffers, once there are enough for a chain or they are a
    /// quarter of the ring. The QP must have left the reset state. After an error it is of no use.
    #[inline]
    pub fn refill(&mut self) -> Result {
        let buffers = &self.pair.receive_buffers;
        let end = self.consumed + self.lengths.len() as u64;
        if ((end - self.posted) as usize) < CHAIN_LENGTH.min(self.lengths.len() / 4) {
            return Ok(());
        }
        while self.posted < end {
            let count = ((end - self.posted) as usize).min(CHAIN_LENGTH);
            let mut first = ptr::null_mut();
            for (at, request) in self.chain[..count].iter_mut().enumerate().rev() {
                let turn = self.posted + at as u64;
                let index = buffers.index_of(turn);
                // SAFETY: The buffer was consumed, so by the type invariant the CPU owns it.
                unsafe { buffers.give_to_device(buffers.at(index), self.lengths[index] as usize) };
                request.entry.addr = buffers.at(index).dma;
                request.raw.__bindgen_anon_1.wr_id = turn | RECEIVE_BIT;
                request.raw.sg_list = &raw mut request.entry;
                request.raw.next = first;
                first = &raw mut request.raw;
            }
            self.posted += count as u64;
            // SAFETY: The driver copies the chain. The buffers that it names are the adapter's
            // by the type invariant, whether or not this succeeds.
            to_result(unsafe { bindings::rust_ib_post_recv(self.pair.handle.0, first) })?;
        }
        Ok(())
    }

    /// Collects one batch of completions.
    #[inline]
    pub fn poll(&mut self) -> Polled {
        let (queue, batch) = (self.pair.completions.as_raw(), self.batch.as_mut_ptr());
        // SAFETY: The queue is valid, and `batch` has room for that many.
        let found = unsafe { bindings::rust_ib_poll_cq(queue, POLL_BATCH as c_int, batch) };
        let mut polled = Polled::default();
        let Ok(found) = usize::try_from(found) else {
            polled.failure = Some(Failure::DRIVER);
            return polled;
        };
        polled.drained = found < POLL_BATCH;
        polled.failure = (0..found.min(POLL_BATCH))
            .try_for_each(|at| self.account(at, &mut polled))
            .err();
        polled
    }

    #[inline]
    fn account(&mut self, at: usize, polled: &mut Polled) -> Result<(), Failure> {
        let completion = &self.batch[at];
        // SAFETY: The completion queue serves this QP alone, whose requests all set `wr_id`.
        let id = unsafe { completion.__bindgen_anon_1.wr_id };
        let (status, on_receive) = (completion.status, id & RECEIVE_BIT != 0);
        if status != bindings::IB_WC_SUCCESS {
            return Err(Failure { status, on_receive });
        }
        if !on_receive {
            // INVARIANT: Sends complete in order, so this one stands for all before it.
            self.pair.sends_completed.store(id + 1, Release);
            polled.sends += 1;
            return Ok(());
        }

        let buffers = &self.pair.receive_buffers;
        let (turn, length) = (id & !RECEIVE_BIT, completion.byte_len as usize);
        if turn != self.completed || turn == self.posted || length > buffers.size() {
            return Err(Failure::DRIVER);
        }
        let index = buffers.index_of(turn);
        // SAFETY: The completion ends the adapter's use of the buffer, and `length` was checked.
        unsafe { buffers.take_from_device(buffers.at(index), length) };
        self.lengths[index] = completion.byte_len;
        self.completed += 1;
        polled.receives += 1;
        Ok(())
    }

    /// The oldest receive that has completed and has not been popped.
    #[inline]
    pub fn front(&mut self) -> Option<&[u8]> {
        if self.consumed == self.completed {
            return None;
        }
        let buffers = &self.pair.receive_buffers;
        let index = buffers.index_of(self.consumed);
        // SAFETY: The CPU owns the buffer by the type invariant, while `self` stays borrowed.
        unsafe { buffers.bytes(buffers.at(index)) }.get(..self.lengths[index] as usize)
    }

    /// Frees the buffer of [`Self::front`] for the next [`Self::refill`].
    #[inline]
    pub fn pop(&mut self) {
        self.consumed = self.completed.min(self.consumed + 1);
    }
}
