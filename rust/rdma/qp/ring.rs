// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The buffers of a receive queue, and lending what they have received.
//!
//! Buffers are cut from chunks, and a chunk is posted again when all its buffers have been used.
//! One that has lent bytes is set aside instead, still mapped, until its pages are its own again.
//! Only the pages' reference counts tie the borrowers to it, so they can outlive the adapter.

use crate::{
    device::Device,
    dma::{self, Buffer, Chunk, ChunkSource, Growth},
};
use core::{mem, slice};
use kernel::{dma::DataDirection, prelude::*};
use os::{fifo::Fifo, loan::Loan, span::SharedPiece};

/// For each chunk that may be posted, so many may be set aside. Older ones are unmapped, and left
/// to their borrowers.
const LENT_PER_POSTED: usize = 4;

/// A buffer that has been posted, and once it has completed, what it holds.
struct Slot {
    buffer: Buffer,
    length: u32,
    immediate: u32,
    ends_chunk: bool,
}

/// A chunk, and the number of its buffers.
struct Cut {
    chunk: KBox<Chunk>,
    buffers: usize,
}

/// The buffers of a [`super::ReceiveQueue`]. Its methods may be called in any context.
///
/// # Invariants
///
/// `slots` has the buffers of `posted` in order, but for those that have been popped. The first
/// `ready` belong to the CPU, and the others to the adapter. `posted` and `idle` have `count`
/// buffers in all, and no queue need grow. Only `lent` has chunks that have lent bytes, and the
/// first of `posted` if there is a `replacement`.
pub struct RecvRing {
    slots: Fifo<Slot>,
    ready: usize,
    posted: Fifo<Cut>,
    idle: KVVec<Cut>,
    idle_buffers: usize,
    replacement: Option<KBox<Chunk>>,
    lent: Fifo<KBox<Chunk>>,
    count: usize,
    initial: usize,
    most: usize,
    must_shrink: bool,
    size: usize,
    stride: usize,
    per_chunk: usize,
    source: ChunkSource,
}

impl RecvRing {
    /// Makes the initial buffers of `size` bytes, which share no cache line. It may sleep.
    pub(super) fn new(device: &Loan<Device>, size: usize, growth: Growth) -> Result<Self> {
        let source = ChunkSource::new(device, growth.chunk, DataDirection::FromDevice)?;
        let stride = size.checked_next_multiple_of(dma::cache_line());
        let stride = stride.filter(|it| (1..=source.bytes()).contains(it));
        let stride = stride.ok_or(EINVAL)?;
        let per_chunk = source.bytes() / stride;
        let chunks = growth.most.div_ceil(per_chunk);
        // INVARIANT: It has no chunks, and the queues have room for the most that it may get.
        let mut this = Self {
            slots: Fifo::new(growth.most)?,
            ready: 0,
            posted: Fifo::new(chunks)?,
            idle: KVVec::with_capacity(chunks, GFP_KERNEL)?,
            idle_buffers: 0,
            replacement: None,
            lent: Fifo::new(chunks * LENT_PER_POSTED)?,
            count: 0,
            initial: 0,
            most: growth.most,
            must_shrink: false,
            size,
            stride,
            per_chunk,
            source,
        };
        while this.count < growth.initial.min(growth.most) {
            this.add(this.source.make()?);
        }
        this.initial = this.count;
        Ok(this)
    }

    fn add(&mut self, chunk: KBox<Chunk>) {
        let buffers = self.per_chunk.min(self.most - self.count);
        self.count += buffers;
        self.put(Cut { chunk, buffers });
    }

    /// Keeps a chunk for the next refill, unless it is one too many.
    #[inline]
    fn put(&mut self, cut: Cut) {
        let buffers = cut.buffers;
        let is_surplus = self.must_shrink && self.count - buffers >= self.initial;
        match !is_surplus && self.idle.push_within_capacity(cut).is_ok() {
            true => self.idle_buffers += buffers,
            false => self.count -= buffers,
        }
    }

    /// Adds a chunk, if the limit allows and memory is at hand.
    pub(super) fn grow(&mut self) -> bool {
        self.must_shrink = false;
        let chunk = (self.count < self.most).then(|| self.take_chunk());
        chunk.flatten().map(|chunk| self.add(chunk)).is_some()
    }

    /// Goes back to the initial size, as the posted buffers are used.
    pub(super) fn shrink(&mut self) {
        self.must_shrink = true;
        while self.lent.pop_if(|_| true).is_some() {}
        self.idle.retain(|cut| {
            let is_surplus = self.count - cut.buffers >= self.initial;
            if is_surplus {
                self.count -= cut.buffers;
                self.idle_buffers -= cut.buffers;
            }
            !is_surplus
        });
    }

    #[inline]
    pub(super) fn is_shrinking(&self) -> bool {
        self.must_shrink && self.count > self.initial
    }

    /// The bytes that [`Self::shrink`] would give back.
    #[inline]
    pub(super) fn grown(&self) -> usize {
        let added = match self.count.saturating_sub(self.initial) {
            0 => 0,
            buffers => buffers.div_ceil(self.per_chunk),
        };
        (added + self.lent.len()) * self.source.bytes()
    }

    /// The number of buffers that it started with, and the number that it has.
    #[inline]
    pub(super) fn buffers(&self) -> (usize, usize) {
        (self.initial, self.count)
    }

    /// Whether enough are idle that a quarter of all may be waiting to be posted, or `most`.
    #[inline]
    pub(super) fn is_low(&self, most: usize) -> bool {
        let enough = (self.count / 4).saturating_sub(self.per_chunk - 1);
        self.idle_buffers >= enough.min(most).max(1)
    }

    /// Passes the buffers of an idle chunk to the adapter, and returns their bus addresses. The
    /// caller must post them in this order.
    #[inline]
    pub(super) fn take_to_post(&mut self) -> Option<impl Iterator<Item = u64> + use<>> {
        let cut = self.idle.pop()?;
        let (start, buffers, stride) = (cut.chunk.start(), cut.buffers, self.stride);
        self.idle_buffers -= buffers;
        self.posted.push(cut).ok()?;
        for at in 0..buffers {
            // INVARIANT: The chunk's buffers follow those of the earlier ones.
            let _ = self.slots.push(Slot {
                buffer: start.after(at * stride),
                length: 0,
                immediate: 0,
                ends_chunk: at + 1 == buffers,
            });
        }
        // SAFETY: The bytes lie in the chunk, which was idle and so has lent none.
        unsafe { self.source.give_to_device(start, buffers * stride) };
        Some((0..buffers).map(move |at| start.after(at * stride).dma))
    }

    /// How many buffers the adapter has.
    #[inline]
    pub(super) fn pending(&self) -> usize {
        self.slots.len() - self.ready
    }

    /// Passes the oldest of those to the CPU. Returns false if it cannot hold `length` bytes.
    ///
    /// # Safety
    ///
    /// Its receive must have completed.
    #[inline]
    pub(super) unsafe fn complete(&mut self, length: u32, immediate: u32) -> bool {
        let slot = self.slots.get_mut(self.ready);
        let Some(slot) = slot.filter(|_| length as usize <= self.size) else {
            return false;
        };
        // SAFETY: The adapter has finished with the buffer, and `length` was checked.
        unsafe { self.source.take_from_device(slot.buffer, length as usize) };
        (slot.length, slot.immediate) = (length, immediate);
        // INVARIANT: The next buffer in order was passed to the CPU.
        self.ready += 1;
        true
    }

    #[inline]
    fn oldest(&self) -> Option<&Slot> {
        self.slots.get(0).filter(|_| self.ready != 0)
    }

    #[inline]
    pub(super) fn front(&mut self) -> Option<Received<'_>> {
        let slot = self.oldest()?;
        Some(Received {
            // SAFETY: The buffer is the CPU's by the type invariant. `lend` is all that the result
            // allows of `self`, and leaves it so.
            bytes: unsafe { slice::from_raw_parts(slot.buffer.cpu, slot.length as usize) },
            immediate: slot.immediate,
            ring: self,
        })
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        let Some(slot) = self.slots.pop_if(|_| self.ready != 0) else {
            return;
        };
        self.ready -= 1;
        if let Some(mut cut) = self.posted.pop_if(|_| slot.ends_chunk) {
            if let Some(replacement) = self.replacement.take() {
                // INVARIANT: The chunk that has lent bytes leaves the ring.
                self.set_aside(mem::replace(&mut cut.chunk, replacement));
            }
            self.put(cut);
        }
    }

    fn set_aside(&mut self, chunk: KBox<Chunk>) {
        let is_enough = self.lent.len() * self.per_chunk >= self.most
            && (self.lent.len() * self.per_chunk >= self.most * LENT_PER_POSTED
                || chunk.may_be_bounced());
        self.lent.pop_if(|_| is_enough);
        let _ = self.lent.push(chunk);
    }

    /// A chunk that has come back from its borrowers, or else a new one.
    #[inline]
    fn take_chunk(&mut self) -> Option<KBox<Chunk>> {
        loop {
            if let Some(chunk) = self.lent.pop_if(|chunk| !chunk.is_shared()) {
                return Some(chunk);
            }
            // If a later one is back, the oldest has a slow borrower, and is left to that.
            let later = self.lent.get(self.lent.len() / 2);
            if later.is_none_or(|chunk| chunk.is_shared()) {
                return self.source.make_at_once();
            }
            self.lent.pop_if(|_| true);
        }
    }

    /// Keeps `part` of the [`Received`] bytes where it is, for as long as the result exists.
    ///
    /// Returns nothing for other bytes, or if there is no memory to take the buffer's place. The
    /// queue thus never runs short of buffers for having lent them.
    #[inline]
    pub fn lend(&mut self, part: &[u8]) -> Option<SharedPiece> {
        let slot = self.oldest()?;
        let offset = part.as_ptr().addr().checked_sub(slot.buffer.cpu.addr())?;
        if part.is_empty() || offset.checked_add(part.len())? > slot.length as usize {
            return None;
        }
        if self.replacement.is_none() {
            self.replacement = Some(self.take_chunk()?);
        }
        // SAFETY: The bytes lie in the first posted chunk, in a buffer that is the CPU's. Having a
        // replacement, that chunk is not posted again while its pages have other references.
        Some(unsafe { SharedPiece::new(part) })
    }
}

/// A receive that has completed.
pub struct Received<'a> {
    /// What the adapter wrote.
    pub bytes: &'a [u8],
    /// The immediate data in host order, or 0 if there was none.
    pub immediate: u32,
    /// What can [`RecvRing::lend`] them.
    pub ring: &'a mut RecvRing,
}
