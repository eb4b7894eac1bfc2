// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The bytes of received messages, and the limit on how many there may be.
//!
//! A short one is copied out of its receive buffer. A long one keeps the pages that it came in, or
//! that its sender on this host filled. Either way it holds nothing of the device.

use kernel::{
    alloc::{AllocError, Flags},
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use os::{
    bytes::InlineBytes,
    span::{page_numbers, SharedPiece},
};
use proto::rds::holding::Holding;

/// A message up to this size needs no allocation beside `rds.ko`'s own struct.
pub(crate) const INLINE_SIZE: usize = 256;

/// A longer one is copied to blocks of this size, which can be had without sleeping.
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

enum Piece {
    Copied(KVec<u8>),
    Kept(SharedPiece),
}

/// Most messages have few pieces, which then need no list.
#[derive(Default)]
struct Pieces {
    count: usize,
    first: [Option<Piece>; 4],
    rest: Option<KVec<Piece>>,
}

impl Pieces {
    /// Adds one of about `expected` that are still to come.
    #[inline(always)]
    fn push(&mut self, piece: Piece, expected: impl FnOnce() -> usize) -> Result<(), AllocError> {
        match (self.first.get_mut(self.count), &mut self.rest) {
            (Some(place), _) => *place = Some(piece),
            (None, Some(rest)) => rest.push(piece, atomically())?,
            (None, rest) => {
                let list = rest.insert(KVec::with_capacity(expected(), atomically())?);
                list.push(piece, atomically())?;
            }
        }
        self.count += 1;
        Ok(())
    }

    /// The last, if it is a block with room.
    #[inline]
    fn open_block(&mut self) -> Option<&mut KVec<u8>> {
        let last = match self.first.get_mut(self.count.checked_sub(1)?) {
            Some(place) => place.as_mut(),
            None => self.rest.as_mut()?.last_mut(),
        };
        match last? {
            Piece::Copied(block) if block.len() < block.capacity() => Some(block),
            _ => None,
        }
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let first = self.first.iter().map_while(Option::as_ref);
        Iterator::chain(first, self.rest.iter().flatten()).map(|piece| match piece {
            Piece::Copied(block) => block.as_slice(),
            Piece::Kept(piece) => piece.bytes(),
        })
    }
}

/// The bytes of a message that is not inline.
#[derive(Default)]
struct Scattered {
    pieces: Pieces,
    holding: Holding<PAGE_SIZE>,
    /// How many of the bytes that [`Self::append`] last failed for it has copied all the same.
    copied_ahead: usize,
}

impl Scattered {
    #[inline(always)]
    fn keep(&mut self, total: usize, piece: SharedPiece) -> Result<(), AllocError> {
        let (length, pages) = (piece.bytes().len(), page_numbers(piece.bytes()));
        let left = total - self.holding.filled();
        if length > left {
            return Err(AllocError);
        }
        self.pieces
            .push(Piece::Kept(piece), || left / length.max(PAGE_SIZE) + 2)?;
        self.holding.note_kept(length, &pages);
        Ok(())
    }

    fn append(&mut self, total: usize, bytes: &[u8]) -> Result<(), AllocError> {
        if bytes.len() > total - self.holding.filled() + self.copied_ahead {
            return Err(AllocError);
        }
        while let Some(rest @ [_, ..]) = bytes.get(self.copied_ahead..) {
            if self.pieces.open_block().is_none() {
                let left = total - self.holding.filled();
                let block = KVec::with_capacity(left.min(BLOCK_SIZE), atomically())?;
                let size = block.capacity();
                self.pieces
                    .push(Piece::Copied(block), || left.div_ceil(BLOCK_SIZE))?;
                self.holding.note_copied(0, size);
            }
            let block = self.pieces.open_block().ok_or(AllocError)?;
            let (piece, _) = rest.split_at(rest.len().min(block.capacity() - block.len()));
            block.extend_from_slice(piece, atomically())?;
            self.holding.note_copied(piece.len(), 0);
            self.copied_ahead += piece.len();
        }
        self.copied_ahead = 0;
        Ok(())
    }
}

enum Storage {
    Inline(InlineBytes<INLINE_SIZE>),
    Scattered(Scattered),
}

pub(crate) struct Payload {
    charged: usize,
    total: usize,
    storage: Storage,
}

impl Payload {
    /// A message that will have `total` bytes.
    #[inline]
    pub(crate) const fn new(total: usize) -> Self {
        Self {
            charged: 0,
            total,
            storage: Storage::Inline(InlineBytes::new()),
        }
    }

    /// Fails if it has bytes inline.
    #[inline]
    fn scattered(&mut self) -> Result<&mut Scattered, AllocError> {
        if matches!(&self.storage, Storage::Inline(bytes) if bytes.as_slice().is_empty()) {
            self.storage = Storage::Scattered(Scattered::default());
        }
        match &mut self.storage {
            Storage::Scattered(scattered) => Ok(scattered),
            Storage::Inline(_) => Err(AllocError),
        }
    }

    /// Charges for what it holds, and at least for all that it will have. Unfinished messages
    /// cannot be read, so if they could be held back at the limit, they would wait for ever.
    #[inline]
    pub(crate) fn charge(&mut self, budgets: [&Budget; 2]) {
        let size = match &self.storage {
            Storage::Inline(_) if self.total <= INLINE_SIZE => 0,
            Storage::Inline(_) => self.total,
            Storage::Scattered(scattered) => scattered.holding.held().max(self.total),
        };
        let due = (OVERHEAD + size).saturating_sub(self.charged);
        if due != 0 {
            self.charged += due;
            for budget in budgets {
                budget.0.add(due, Relaxed);
            }
        }
    }

    /// Has the next bytes stay where they are, if that is worth it and `lend` allows it, or else
    /// copies them. Returns whether they stay. After an error they may be offered again.
    #[inline]
    pub(crate) fn keep_or_append(
        &mut self,
        bytes: &[u8],
        lend: impl FnOnce() -> Option<SharedPiece>,
    ) -> Result<bool, AllocError> {
        let total = self.total;
        if total <= INLINE_SIZE {
            return self.append(bytes).map(|()| false);
        }
        let this = self.scattered()?;
        let is_worth_it = this
            .holding
            .may_keep(total, bytes.len(), &page_numbers(bytes));
        match (is_worth_it && this.copied_ahead == 0).then(lend).flatten() {
            Some(piece) => this.keep(total, piece).map(|()| true),
            None => this.append(total, bytes).map(|()| false),
        }
    }

    /// Keeps the next bytes where they are.
    #[inline]
    pub(crate) fn keep(&mut self, piece: SharedPiece) -> Result<(), AllocError> {
        let total = self.total;
        self.scattered()?.keep(total, piece)
    }

    /// Copies the next bytes, without sleeping. After an error they may be offered again.
    #[inline]
    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<(), AllocError> {
        let total = self.total;
        match &mut self.storage {
            Storage::Inline(inline) if total <= INLINE_SIZE => {
                let fits = inline.as_slice().len() + bytes.len() <= total;
                (fits && inline.append(bytes))
                    .then_some(())
                    .ok_or(AllocError)
            }
            _ => self.scattered()?.append(total, bytes),
        }
    }

    /// Calls `each` with the pieces in order, until it fails.
    #[inline]
    pub(crate) fn read(&self, mut each: impl FnMut(&[u8]) -> Result) -> Result {
        match &self.storage {
            Storage::Inline(inline) if inline.as_slice().is_empty() => Ok(()),
            Storage::Inline(inline) => each(inline.as_slice()),
            Storage::Scattered(scattered) => scattered.pieces.iter().try_for_each(each),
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
