// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A queue that never allocates once it is made.

use kernel::{prelude::*, task::might_sleep};

/// A first-in, first-out queue of bounded length. Its methods may be called in any context.
pub struct Fifo<T> {
    /// A power of two of them.
    slots: KVVec<Option<T>>,
    popped: usize,
    length: usize,
}

impl<T> Fifo<T> {
    /// A queue with room for at least `capacity` items.
    pub fn new(capacity: usize) -> Result<Self> {
        might_sleep();
        let count = capacity.checked_next_power_of_two().ok_or(EINVAL)?;
        let mut slots = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            slots.push(None, GFP_KERNEL)?;
        }
        Ok(Self {
            slots,
            popped: 0,
            length: 0,
        })
    }

    /// The number of items.
    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Whether [`Self::push`] would fail.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.length == self.slots.len()
    }

    #[inline]
    fn index(&self, at: usize) -> usize {
        self.popped.wrapping_add(at) & self.slots.len().wrapping_sub(1)
    }

    /// The item that has `at` others before it.
    #[inline]
    pub fn get(&self, at: usize) -> Option<&T> {
        let slot = self.slots.get(self.index(at))?;
        slot.as_ref().filter(|_| at < self.length)
    }

    /// The item that has `at` others before it.
    #[inline]
    pub fn get_mut(&mut self, at: usize) -> Option<&mut T> {
        let (index, length) = (self.index(at), self.length);
        self.slots.get_mut(index)?.as_mut().filter(|_| at < length)
    }

    /// The newest item.
    #[inline]
    pub fn last_mut(&mut self) -> Option<&mut T> {
        self.get_mut(self.length.checked_sub(1)?)
    }

    /// Adds an item, or gives it back if the queue is full.
    #[inline]
    pub fn push(&mut self, item: T) -> Result<(), T> {
        let index = self.index(self.length);
        match self.slots.get_mut(index) {
            Some(slot @ None) => *slot = Some(item),
            _ => return Err(item),
        }
        self.length += 1;
        Ok(())
    }

    /// Takes the oldest item, if it passes `test`.
    #[inline]
    pub fn pop_if(&mut self, test: impl FnOnce(&T) -> bool) -> Option<T> {
        let index = self.index(0);
        let item = self.slots.get_mut(index)?.take_if(|item| test(item))?;
        self.popped = self.popped.wrapping_add(1);
        self.length -= 1;
        Some(item)
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        // In order, which that of the slots is not.
        while self.pop_if(|_| true).is_some() {}
    }
}
