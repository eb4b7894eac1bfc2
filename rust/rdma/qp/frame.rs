// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Building SENDs.
//!
//! Frames are cut one after another from mapped chunks, so a short one takes up little. Each starts
//! on a cache line of its own.

use super::{
    chain::SendFlags,
    send::{SendChunk, SendQueue},
};
use crate::dma::{Buffer, MappedSpan};
use kernel::prelude::*;
use os::span::PageSpan;

impl<P: Send + 'static> SendQueue<P> {
    /// How many more bytes the open frame can take.
    #[inline]
    pub fn room(&self) -> usize {
        self.frame.room
    }

    /// Whether [`Self::open`] would succeed without new memory, for any size.
    #[inline]
    pub fn can_open(&self) -> bool {
        self.has_free_wr() && self.held.pool.has_free()
    }

    /// Starts a frame with room for at least `least` bytes, and at most `most`. Returns false if
    /// one is open, or if a completion must come first. An error halts the queue.
    #[inline]
    pub fn open(&mut self, least: usize, most: usize) -> Result<bool> {
        if self.is_open() || !self.has_free_wr() || least > self.longest_frame() {
            return Ok(false);
        }
        if self.deferred != 0 {
            self.close_mr()?;
        }
        let Some((start, room)) = self.find_room(least.max(1), self.frame.cache_line) else {
            return Ok(false);
        };
        // INVARIANT: The rest of the newest chunk is unused, and a work request is free.
        self.frame.start = Some(start);
        self.frame.room = most.min(room);
        Ok(true)
    }

    /// Sees to `least` unused bytes in the newest chunk, from a multiple of `align` on, which is a
    /// power of two. Returns where they start, and how many there are.
    #[inline(always)]
    pub(super) fn find_room(&mut self, least: usize, align: usize) -> Option<(Buffer, usize)> {
        let size = self.longest_frame();
        let start = |chunk: &SendChunk| (chunk.used + align - 1) & !(align - 1);
        let frame = &mut self.frame;
        (frame.written, frame.sges.count) = (0, 0);
        (frame.extends_last, frame.frees_memory) = (false, false);
        match self.held.chunks.last_mut() {
            Some(chunk) if start(chunk) + least <= size => {
                chunk.used = start(chunk);
                Some((chunk.chunk.start().after(chunk.used), size - chunk.used))
            }
            _ => Some((self.add_chunk()?, size)),
        }
    }

    #[inline(never)]
    fn add_chunk(&mut self) -> Option<Buffer> {
        let pool = &mut self.held.pool;
        let chunk = SendChunk {
            chunk: pool.take()?,
            used: 0,
            busy_until: 0,
        };
        self.frame.frees_memory = !pool.has_free();
        self.was_busy |= pool.is_busy();
        let start = chunk.chunk.start();
        // The queue has room for the whole pool.
        self.held.chunks.push(chunk).ok().map(|()| start)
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
        let frame = &self.frame;
        frame.max_sge > 1 && frame.sges.count < frame.max_sge && frame.listed.is_none()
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
    /// Returns whether it is sure to have a completion of its own.
    #[inline]
    pub fn close(&mut self, mut flags: SendFlags) -> Result<bool> {
        let frame = &mut self.frame;
        let start = frame.start.take().ok_or(EINVAL)?;
        flags.signaled |= frame.frees_memory;
        if let Some(listed) = frame.listed.take() {
            let closed = self.close_listed(listed, flags);
            self.frame.room = 0;
            return closed
                .map(|()| flags.signaled)
                .inspect_err(|_| self.chain.halt());
        }
        frame.room = 0;
        let busy_until = self.chain.pushed() + 1;
        let chunk = self.held.chunks.last_mut().ok_or(EINVAL)?;
        chunk.busy_until = busy_until;
        chunk.used += frame.written;
        // SAFETY: The written bytes were the CPU's. They and the spans are now recorded as the
        // adapter's, and a work request was kept for the frame.
        unsafe {
            self.held.pool.source.give_to_device(start, frame.written);
            let sges = frame.sges.as_slice();
            self.chain.push_send(self.held.qp(), sges, flags)?;
        }
        Ok(self.chain.signaled() == busy_until)
    }
}
