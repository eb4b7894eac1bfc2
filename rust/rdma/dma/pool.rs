// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The chunks of a send queue.

use super::chunk::{Chunk, ChunkSource, Growth};
use crate::device::Device;
use kernel::{dma::DataDirection, prelude::*};
use os::loan::Loan;

/// So many chunks, of which some are free. Its methods may be called in any context.
pub(crate) struct ChunkPool {
    /// It has room for all.
    free: KVVec<KBox<Chunk>>,
    count: usize,
    growth: Growth,
    pub(crate) source: ChunkSource,
}

impl ChunkPool {
    /// Makes the initial chunks, and so may sleep.
    pub(crate) fn new(device: &Loan<Device>, growth: Growth) -> Result<Self> {
        let source = ChunkSource::new(device, growth.chunk, DataDirection::ToDevice)?;
        let mut free = KVVec::with_capacity(growth.most, GFP_KERNEL)?;
        for _ in 0..growth.initial.min(growth.most) {
            free.push(source.make()?, GFP_KERNEL)?;
        }
        Ok(Self {
            count: free.len(),
            free,
            growth,
            source,
        })
    }

    /// The chunk that is most likely still in the cache, or else a new one, if the limit allows
    /// and memory is at hand.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<KBox<Chunk>> {
        if self.free.is_empty() && self.count < self.growth.most {
            return self.source.make_at_once().inspect(|_| self.count += 1);
        }
        self.free.pop()
    }

    /// Undoes [`Self::take`].
    #[inline]
    pub(crate) fn put(&mut self, chunk: KBox<Chunk>) {
        let _ = self.free.push_within_capacity(chunk);
    }

    /// Frees what it has grown by, but for one free chunk.
    pub(crate) fn shrink(&mut self) {
        while self.free.len() > 1 && self.count > self.growth.initial {
            self.free.pop();
            self.count -= 1;
        }
    }

    /// The bytes that it has beyond those that it started with.
    pub(crate) fn grown(&self) -> usize {
        self.count.saturating_sub(self.growth.initial) * self.source.bytes()
    }

    /// Whether more are taken than it started with.
    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.count - self.free.len() > self.growth.initial
    }

    #[inline]
    pub(crate) fn has_free(&self) -> bool {
        !self.free.is_empty()
    }
}
