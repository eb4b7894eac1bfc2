// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The bytes of received messages, and the limit on how many there may be.
//!
//! They are copied out of the receive buffers, so that those go back to the adapter at once, and an
//! unread message holds only what it needs and nothing of the device.

use kernel::{
    alloc::{AllocError, Flags},
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use os::{bytes::InlineBytes, span::SharedPiece};

/// A message up to this size needs no allocation beside `rds.ko`'s own struct.
pub(crate) const INLINE_SIZE: usize = 256;

/// A longer one is kept in blocks of this size, which can be had without sleeping.
pub(crate) const BLOCK_SIZE: usize = PAGE_SIZE;

/// What a message is charged beside its bytes: that struct, with the inline space.
pub(crate) const OVERHEAD: usize = 512;

fn atomically() -> Flags {
    GFP_ATOMIC | __GFP_NOWARN
}

/// The bytes that unread messages take up: all of them, or those of one connection.
pub(crate) struct Budget(Atomic<usize>);

impl Budget {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(0))
    }

    #[inline]
    pub(crate) fn used(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// Most messages have one piece, which then needs no list.
struct Pieces<T> {
    first: Option<T>,
    rest: KVec<T>,
}

impl<T> Pieces<T> {
    #[inline]
    const fn new() -> Self {
        Self {
            first: None,
            rest: KVec::new(),
        }
    }

    #[inline]
    fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    #[inline]
    fn get_mut(&mut self, at: usize) -> Option<&mut T> {
        match at.checked_sub(1) {
            None => self.first.as_mut(),
            Some(at) => self.rest.get_mut(at),
        }
    }

    /// Adds one of about `expected` in all.
    #[inline]
    fn push(&mut self, piece: T, expected: usize) -> Result<(), AllocError> {
        if self.first.is_none() {
            self.first = Some(piece);
            return Ok(());
        }
        if self.rest.capacity() == 0 {
            self.rest.reserve(expected, atomically())?;
        }
        self.rest.push(piece, atomically())
    }

    #[inline]
    fn try_for_each(&self, mut each: impl FnMut(&T) -> Result) -> Result {
        let Some(first) = &self.first else {
            return Ok(());
        };
        each(first)?;
        self.rest.iter().try_for_each(each)
    }
}

/// A message is in one of the three forms.
pub(crate) struct Payload {
    charged: usize,
    total: usize,
    filled: usize,
    blocks: Pieces<KVec<u8>>,
    /// The sender's own pages, for a message from this host.
    shared: Pieces<SharedPiece>,
    inline: InlineBytes<INLINE_SIZE>,
}

impl Payload {
    /// A message that will have `total` bytes.
    #[inline]
    pub(crate) const fn new(total: usize) -> Self {
        Self {
            charged: 0,
            total,
            filled: 0,
            blocks: Pieces::new(),
            shared: Pieces::new(),
            inline: InlineBytes::new(),
        }
    }

    /// Charges for all of it at once. Unfinished messages cannot be read, so if they could be held
    /// back at the limit, they would wait for each other for ever.
    #[inline]
    pub(crate) fn charge(&mut self, budgets: [&Budget; 2]) {
        self.charged = OVERHEAD
            + match self.shared.len() {
                0 if self.total <= INLINE_SIZE => 0,
                0 => self.total,
                pages => pages * PAGE_SIZE,
            };
        for budget in budgets {
            budget.0.add(self.charged, Relaxed);
        }
    }

    /// Copies the next bytes, without sleeping. After an error they may be offered again.
    #[inline]
    pub(crate) fn append(&mut self, mut bytes: &[u8]) -> Result<(), AllocError> {
        let end = self.filled + bytes.len();
        if end > self.total {
            return Err(AllocError);
        }
        if self.total <= INLINE_SIZE {
            self.filled = end;
            return self.inline.append(bytes).then_some(()).ok_or(AllocError);
        }
        while self.blocks.len() * BLOCK_SIZE < end {
            let size = BLOCK_SIZE.min(self.total - self.blocks.len() * BLOCK_SIZE);
            let block = KVec::with_capacity(size, atomically())?;
            self.blocks.push(block, self.total / BLOCK_SIZE)?;
        }
        while !bytes.is_empty() {
            let block = self
                .blocks
                .get_mut(self.filled / BLOCK_SIZE)
                .ok_or(AllocError)?;
            let (piece, rest) = bytes.split_at(bytes.len().min(BLOCK_SIZE - block.len()));
            // There is room, so this cannot fail halfway.
            block.extend_from_slice(piece, atomically())?;
            self.filled += piece.len();
            bytes = rest;
        }
        Ok(())
    }

    /// Keeps the next bytes where they are.
    #[inline]
    pub(crate) fn share(&mut self, span: SharedPiece) -> Result<(), AllocError> {
        self.shared.push(span, self.total / PAGE_SIZE + 1)
    }

    /// Calls `each` with the pieces in order, until it fails.
    #[inline]
    pub(crate) fn read(&self, mut each: impl FnMut(&[u8]) -> Result) -> Result {
        match self.inline.as_slice() {
            [] => {
                self.blocks.try_for_each(|block| each(block))?;
                self.shared.try_for_each(|piece| each(piece.bytes()))
            }
            bytes => each(bytes),
        }
    }

    #[inline]
    pub(crate) fn refund(&mut self, budgets: [&Budget; 2]) {
        let charged = core::mem::take(&mut self.charged);
        for budget in budgets {
            budget.0.fetch_sub(charged, Relaxed);
        }
    }
}
