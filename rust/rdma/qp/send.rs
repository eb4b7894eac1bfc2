// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The sending half of a queue pair.

use super::{QueuePair, CHAIN_LENGTH};
use crate::{
    bindings,
    dma::{MappedSpan, PageSpan},
};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{atomic::Acquire, Arc},
};

/// What a send asks for.
#[derive(Clone, Copy, Debug)]
pub struct SendFlags {
    /// A completion. Buffers come back only when a send at or after them has one.
    pub signalled: bool,
    /// A solicited event at the receiver.
    pub solicited: bool,
}

#[derive(Clone, Copy, Default)]
struct Request {
    raw: bindings::ib_send_wr,
    entries: [bindings::ib_sge; 2],
}

/// The sending half of a [`QueuePair`]. Its methods may be called in any context.
///
/// # Invariants
///
/// The buffers and spans of turns `reclaimed..pushed` belong to the adapter, and the others to
/// the CPU. `lengths` holds what was sent from each. The last `chained` turns are in `chain`, and
/// have yet to be posted.
pub struct SendQueue {
    pair: Arc<QueuePair>,
    reclaimed: u64,
    pushed: u64,
    lengths: KVVec<u32>,
    chain: KVec<Request>,
    chained: usize,
    local_key: u32,
}

// SAFETY: The pointers in `chain` are set and used within one call of `post`.
unsafe impl Send for SendQueue {}

impl SendQueue {
    pub(super) fn new(pair: Arc<QueuePair>) -> Result<Self> {
        Ok(Self {
            reclaimed: 0,
            pushed: 0,
            lengths: KVVec::from_elem(0, pair.send_buffers.count(), GFP_KERNEL)?,
            chain: KVec::from_elem(Request::default(), CHAIN_LENGTH, GFP_KERNEL)?,
            chained: 0,
            local_key: pair.domain.local_key(),
            pair,
        })
    }

    /// The number of buffers.
    pub fn capacity(&self) -> usize {
        self.lengths.len()
    }

    /// Whether a send can carry a [`PageSpan`] after its buffer.
    #[inline]
    pub fn can_gather(&self) -> bool {
        self.pair.send_entries > 1
    }

    /// How many sends have been pushed.
    #[inline]
    pub fn pushed(&self) -> u64 {
        self.pushed
    }

    /// Takes back the buffers of completed sends, and lets go of their pages. Returns how many
    /// sends have completed in all.
    #[inline]
    pub fn reclaim(&mut self) -> u64 {
        let completed = self.pair.sends_completed.load(Acquire).min(self.pushed);
        let buffers = &self.pair.send_buffers;
        while self.reclaimed < completed {
            let index = buffers.index_of(self.reclaimed);
            // SAFETY: The adapter has finished with this turn by the invariant of the pair, and
            // its buffer and span are this queue's alone.
            unsafe {
                buffers.take_from_device(buffers.at(index), self.lengths[index] as usize);
                *self.pair.spans[index].get() = None;
            }
            self.reclaimed += 1;
        }
        completed
    }

    /// The next buffer, unless [`Self::reclaim`] has yet to get it back.
    #[inline]
    pub fn next_slot(&mut self) -> Option<SendSlot<'_>> {
        if (self.pushed - self.reclaimed) as usize == self.capacity() {
            return None;
        }
        Some(SendSlot {
            index: self.pair.send_buffers.index_of(self.pushed),
            queue: self,
        })
    }

    /// Hands the pushed sends to the adapter, as one chain. After an error the QP is of no use.
    #[inline]
    pub fn post(&mut self) -> Result {
        let mut first = ptr::null_mut();
        for request in self.chain[..self.chained].iter_mut().rev() {
            request.raw.next = first;
            request.raw.sg_list = request.entries.as_mut_ptr();
            first = &raw mut request.raw;
        }
        self.chained = 0;
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: The driver copies the chain. The memory that it names is the adapter's by the
        // type invariant, whether or not this succeeds.
        to_result(unsafe { bindings::rust_ib_post_send(self.pair.handle.0, first) })
    }
}

/// A send buffer that the CPU owns. Dropping it sends nothing.
///
/// # Invariants
///
/// `index` is the buffer of the queue's turn `pushed`, which belongs to the CPU.
pub struct SendSlot<'a> {
    queue: &'a mut SendQueue,
    index: usize,
}

impl SendSlot<'_> {
    /// The buffer. It holds what was last sent from it.
    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        let buffers = &self.queue.pair.send_buffers;
        // SAFETY: The CPU owns it by the type invariant, and `self` is borrowed while it is used.
        unsafe { buffers.bytes(buffers.at(self.index)) }
    }

    /// Queues a send of the buffer's first `length` bytes and then `span`, posting the chain if
    /// that fills it. Both belong to the adapter until the send is reclaimed.
    #[inline]
    pub fn push(self, length: usize, span: Option<PageSpan<'_>>, flags: SendFlags) -> Result {
        let Self { queue, index } = self;
        let buffers = &queue.pair.send_buffers;
        if length == 0 || length > buffers.size() || (span.is_some() && !queue.can_gather()) {
            return Err(EINVAL);
        }
        // SAFETY: The mapping is stored in the pair, which holds the device.
        let map = |span| unsafe { MappedSpan::new(queue.pair.device(), span) };
        let span = span.map(map).transpose()?;

        let buffer = buffers.at(index);
        let entry = |addr, length: usize| bindings::ib_sge {
            addr,
            length: length as u32,
            lkey: queue.local_key,
        };
        let flag = |wanted, flag: bindings::ib_send_flags| if wanted { flag as c_int } else { 0 };
        let request = &mut queue.chain[queue.chained];
        request.raw.__bindgen_anon_1.wr_id = queue.pushed;
        request.raw.opcode = bindings::IB_WR_SEND;
        request.raw.send_flags = flag(flags.signalled, bindings::IB_SEND_SIGNALED)
            | flag(flags.solicited, bindings::IB_SEND_SOLICITED);
        request.raw.num_sge = 1;
        request.entries[0] = entry(buffer.dma, length);
        if let Some(span) = &span {
            request.raw.num_sge = 2;
            request.entries[1] = entry(span.dma, span.length);
        }

        // SAFETY: The CPU owns this turn's buffer and span by the type invariant, and `length`
        // was checked.
        unsafe {
            *queue.pair.spans[index].get() = span;
            buffers.give_to_device(buffer, length);
        }
        queue.lengths[index] = length as u32;
        queue.pushed += 1;
        queue.chained += 1;
        if queue.chained == CHAIN_LENGTH {
            queue.post()?;
        }
        Ok(())
    }
}
