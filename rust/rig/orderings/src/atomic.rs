// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `kernel::sync::atomic`, on loom.

use crate::model;
use loom::sync::atomic::{fence, AtomicU64, Ordering as Loom};
use std::{cell::OnceCell, rc::Rc};

pub use Ordering::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Ordering {
    Relaxed,
    Acquire,
    Release,
    /// A full barrier on either side.
    Full,
}

impl Ordering {
    /// It as the module's code gets it.
    fn in_effect(self) -> Self {
        match model::is_weakened() {
            true => Relaxed,
            false => self,
        }
    }

    fn apply<R>(self, access: impl FnOnce(Loom) -> R) -> R {
        match self {
            Relaxed => access(Loom::Relaxed),
            Acquire => access(Loom::Acquire),
            Release => access(Loom::Release),
            Full => {
                fence(Loom::SeqCst);
                let result = access(Loom::AcqRel);
                fence(Loom::SeqCst);
                result
            }
        }
    }
}

pub trait AtomicType: Copy {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl AtomicType for $type {
            fn to_word(self) -> u64 {
                self as u64
            }

            fn from_word(word: u64) -> Self {
                word as Self
            }
        }
    )*};
}

numbers!(u32, u64, usize, i64);

impl AtomicType for bool {
    fn to_word(self) -> u64 {
        self.into()
    }

    fn from_word(word: u64) -> Self {
        word != 0
    }
}

impl<T> AtomicType for *mut T {
    fn to_word(self) -> u64 {
        self as u64
    }

    fn from_word(word: u64) -> Self {
        word as Self
    }
}

pub struct Atomic<T> {
    initial: T,
    /// By how much the value is above that.
    word: OnceCell<Rc<AtomicU64>>,
}

// SAFETY: All of loom's threads run on one of the host's.
unsafe impl<T> Sync for Atomic<T> {}

impl<T: AtomicType> Atomic<T> {
    pub const fn new(initial: T) -> Self {
        let word = OnceCell::new();
        Self { initial, word }
    }

    fn word(&self) -> &AtomicU64 {
        self.word.get_or_init(model::take_word)
    }

    fn encode(&self, value: T) -> u64 {
        value.to_word().wrapping_sub(self.initial.to_word())
    }

    fn decode(&self, word: u64) -> T {
        T::from_word(word.wrapping_add(self.initial.to_word()))
    }

    /// For the stand-ins of C, which take it for an `Atomic` again.
    pub fn as_ptr(&self) -> *mut T {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// Replaces the value by `change` of it, and returns the old one. It is never weakened.
    pub fn update_in_c(&self, change: impl Fn(T) -> T, ordering: Ordering) -> T {
        let change = |word| Some(self.encode(change(self.decode(word))));
        let old = ordering.apply(|it| self.word().fetch_update(it, Loom::Relaxed, change));
        self.decode(old.expect("it always changes"))
    }

    /// A load that is never weakened.
    pub fn load_in_c(&self, ordering: Ordering) -> T {
        self.decode(ordering.apply(|it| self.word().load(it)))
    }

    pub fn load(&self, ordering: Ordering) -> T {
        self.load_in_c(ordering.in_effect())
    }

    pub fn store(&self, value: T, ordering: Ordering) {
        let word = self.encode(value);
        ordering.in_effect().apply(|it| self.word().store(word, it));
    }

    pub fn xchg(&self, value: T, ordering: Ordering) -> T {
        let swap = |it| self.word().swap(self.encode(value), it);
        self.decode(ordering.in_effect().apply(swap))
    }

    pub fn cmpxchg(&self, old: T, new: T, ordering: Ordering) -> Result<T, T> {
        let (old, new) = (self.encode(old), self.encode(new));
        let exchange = |it| self.word().compare_exchange(old, new, it, Loom::Relaxed);
        let found = ordering.in_effect().apply(exchange);
        found
            .map(|it| self.decode(it))
            .map_err(|it| self.decode(it))
    }

    pub fn add(&self, amount: T, ordering: Ordering) {
        let add = |it| self.word().fetch_add(amount.to_word(), it);
        ordering.in_effect().apply(add);
    }

    pub fn fetch_sub(&self, amount: T, ordering: Ordering) -> T {
        let subtract = |it| self.word().fetch_sub(amount.to_word(), it);
        self.decode(ordering.in_effect().apply(subtract))
    }
}
