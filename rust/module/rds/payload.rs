// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The bytes of received messages, and the limit on how many there may be.
//!
//! They are copied out of the receive ring, so that its buffers go back to the adapter at once,
//! and an unread message holds only what it needs and nothing of the device.

use kernel::{
    alloc::AllocError,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use proto::rds::{reassembly::Fragment, FRAGMENT_SIZE};

/// A message up to this size needs no allocation beside the core's own struct.
pub(crate) const INLINE_SIZE: usize = 256;

/// What a message is charged beside its bytes: that struct, with the inline space.
pub(crate) const OVERHEAD: usize = 512;

/// The bytes that all unread messages take up.
pub(crate) struct Budget(Atomic<usize>);

impl Budget {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(0))
    }

    pub(crate) fn used(&self) -> usize {
        self.0.load(Relaxed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    Limit,
    Memory,
}

impl From<AllocError> for Shortage {
    fn from(_: AllocError) -> Self {
        Self::Memory
    }
}

pub(crate) struct Payload {
    charged: usize,
    fragments: KVec<KVec<u8>>,
    inline_length: usize,
    inline: [u8; INLINE_SIZE],
}

impl Payload {
    #[inline]
    pub(crate) const fn new() -> Self {
        Self {
            charged: 0,
            fragments: KVec::new(),
            inline_length: 0,
            inline: [0; INLINE_SIZE],
        }
    }

    /// Adds the next fragment, without sleeping. After a shortage it may be offered again.
    ///
    /// The limit holds back only the start of a message. Unfinished ones cannot be read, so
    /// if they had to wait for each other, they would wait for ever.
    #[inline]
    pub(crate) fn append(
        &mut self,
        piece: &Fragment<'_>,
        budget: &Budget,
        limit: usize,
    ) -> Result<(), Shortage> {
        let mut cost = 0;
        if piece.offset == 0 {
            if budget.used() >= limit {
                return Err(Shortage::Limit);
            }
            cost += OVERHEAD;
        }
        match self.inline.get_mut(..piece.total) {
            Some(inline) if inline.len() == piece.payload.len() => {
                inline.copy_from_slice(piece.payload);
                self.inline_length = piece.total;
            }
            _ => {
                self.push_fragment(piece)?;
                cost += piece.payload.len();
            }
        }
        self.charged += cost;
        budget.0.add(cost, Relaxed);
        Ok(())
    }

    fn push_fragment(&mut self, piece: &Fragment<'_>) -> Result<(), AllocError> {
        let flags = GFP_ATOMIC | __GFP_NOWARN;
        if self.fragments.capacity() == 0 {
            self.fragments = KVec::with_capacity(piece.total.div_ceil(FRAGMENT_SIZE), flags)?;
        }
        let mut bytes = KVec::with_capacity(piece.payload.len(), flags)?;
        bytes.extend_from_slice(piece.payload, flags)?;
        self.fragments.push(bytes, flags)
    }

    #[inline]
    pub(crate) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let inline = self
            .inline
            .get(..self.inline_length)
            .filter(|bytes| !bytes.is_empty());
        Iterator::chain(
            inline.into_iter(),
            self.fragments.iter().map(KVec::as_slice),
        )
    }

    #[inline]
    pub(crate) fn refund(&mut self, budget: &Budget) {
        budget
            .0
            .fetch_sub(core::mem::take(&mut self.charged), Relaxed);
    }
}
