// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Building SENDs.
//!
//! Frames are cut one after another from mapped chunks, so a short one takes up little. Each starts
//! on a cache line of its own.

use super::{
    chain::SendFlags,
    send::{SendChunk, SendQueue},
};
use crate::dma::MappedSpan;
use kernel::prelude::*;
use os::{bindings, span::PageSpan};

impl<P: Send + 'static> SendQueue<P> {
    /// How many more bytes the open frame can take.
    #[inline]
    pub fn room(&self) -> usize {
        self.frame.room
    }

    /// Whether [`Self::open`] would succeed without new memory, for any size.
    #[inline]
    pub fn can_open(&self) -> bool {
        self.has_free_wr() && self.held.pool.free() != 0
    }

    /// Starts a frame with room for at least `least` bytes, and at most `most`. Returns false if
    /// one is open, or if a completion must come first.
    #[inline]
    pub fn open(&mut self, least: usize, most: usize) -> bool {
        let chunk_size = self.longest_frame();
        if self.is_open() || !self.has_free_wr() || least > chunk_size {
            return false;
        }
        let fits = |chunk: &mut SendChunk| chunk_size - chunk.used >= least.max(1);
        self.frame.frees_memory = false;
        if !self.held.chunks.last_mut().is_some_and(fits) && !self.add_chunk() {
            return false;
        }
        let Some(chunk) = self.held.chunks.last_mut() else {
            return false;
        };
        // INVARIANT: The rest of the newest chunk is unused, and a work request is free.
        self.frame.start = Some(chunk.buffer.after(chunk.used));
        self.frame.room = most.min(chunk_size - chunk.used);
        self.frame.written = 0;
        self.frame.sges.count = 0;
        self.frame.extends_last = false;
        true
    }

    fn add_chunk(&mut self) -> bool {
        let pool = &mut self.held.pool;
        let Some(buffer) = pool.take().or_else(|| pool.grow().then(|| pool.take())?) else {
            return false;
        };
        self.frame.frees_memory = pool.free() == 0;
        self.was_busy |= pool.count() - pool.free() > pool.initial();
        let chunk = SendChunk {
            buffer,
            used: 0,
            busy_until: 0,
        };
        // The queue has room for the whole pool.
        self.held.chunks.push(chunk).is_ok()
    }

    /// Adds `length` bytes to the open frame, for the caller to fill. They hold what was sent
    /// from there before. Fails with `ENOSPC` beyond [`Self::room`].
    #[inline(always)]
    pub fn append(&mut self, length: usize) -> Result<&mut [u8]> {
        let frame = &mut self.frame;
        let start = frame.start.filter(|_| (1..=frame.room).contains(&length));
        let place = start.ok_or(ENOSPC)?.after(frame.written);
        let last = frame.sges.count.wrapping_sub(1);
        match frame.sges.list.get_mut(last) {
            Some(entry) if frame.extends_last => entry.length += length as u32,
            // There is a free SGE, or there would be no room.
            _ => frame.sges.push(place.dma, length as u32),
        }
        frame.extends_last = true;
        frame.written += length;
        frame.room -= length;
        // SAFETY: The bytes are the CPU's by the frame's invariant, while `self` stays borrowed.
        Ok(unsafe { place.bytes(length) })
    }

    /// Whether [`Self::attach`] has an SGE to use.
    #[inline]
    pub fn can_attach(&self) -> bool {
        self.frame.sges.count < self.frame.max_sge && self.frame.max_sge > 1
    }

    /// Adds `span` to the open frame, to be sent from its page. If that takes the last SGE, the
    /// frame has no more room.
    pub fn attach(&mut self, span: PageSpan<'_>) -> Result {
        if !self.can_attach() || !(1..=self.frame.room).contains(&span.length()) {
            return Err(ENOSPC);
        }
        // SAFETY: The mapping goes to the QP in the end, which holds the device.
        let mapped = unsafe { MappedSpan::new(self.held.qp().device(), span) }?;
        let (dma, until) = (mapped.dma, self.pushed() + 1);
        self.held.spans.push((until, mapped)).map_err(|_| ENOSPC)?;
        let frame = &mut self.frame;
        frame.sges.push(dma, span.length() as u32);
        frame.extends_last = false;
        frame.room -= span.length();
        if frame.sges.count == frame.max_sge {
            frame.room = 0;
        }
        Ok(())
    }

    /// Gives the open frame its work request. It belongs to the adapter until it is reclaimed.
    #[inline]
    pub fn close(&mut self, mut flags: SendFlags) -> Result {
        let frame = &mut self.frame;
        let start = frame.start.take().ok_or(EINVAL)?;
        frame.room = 0;
        flags.signaled |= frame.frees_memory;
        let chunk = self.held.chunks.last_mut().ok_or(EINVAL)?;
        // A cache line is a power of two that divides a chunk.
        chunk.used += (frame.written + frame.cache_line - 1) & !(frame.cache_line - 1);
        chunk.busy_until = self.chain.pushed() + 1;
        // SAFETY: The written bytes were the CPU's. They and the spans are now recorded as the
        // adapter's, and a work request was kept for the frame.
        unsafe {
            self.held.pool.give_to_device(start, frame.written);
            let (qp, sges) = (self.held.qp(), &frame.sges);
            self.chain
                .push(qp, bindings::IB_WR_SEND, sges, flags, |_| ())
        }
    }
}
