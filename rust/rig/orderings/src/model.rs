// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Running a scenario in every order, as written and with the module's orderings taken away.

use loom::{cell::UnsafeCell, sync::atomic::AtomicU64};
use std::{
    cell::{Cell, RefCell},
    panic,
    rc::Rc,
};

const WORDS: usize = 16;

// All of loom's threads run on the test's own.
thread_local! {
    static IS_WEAKENED: Cell<bool> = const { Cell::new(false) };
    static SPARE_WORDS: RefCell<Vec<Rc<AtomicU64>>> = const { RefCell::new(Vec::new()) };
}

/// Whether every ordering that the module's code names counts as `Relaxed`. Those of C stay.
pub fn is_weakened() -> bool {
    IS_WEAKENED.get()
}

/// An atomic that has been 0 from the start. Loom cannot make one in a `const fn`.
pub fn take_word() -> Rc<AtomicU64> {
    SPARE_WORDS.with_borrow_mut(Vec::pop).expect("enough words")
}

fn explore(scenario: fn(), is_weakened: bool) {
    IS_WEAKENED.set(is_weakened);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        SPARE_WORDS.set((0..WORDS).map(|_| Rc::default()).collect());
        scenario();
    });
}

/// Fails unless `scenario` always holds, and needs the module's orderings for that.
pub fn check(scenario: fn()) {
    explore(scenario, false);
    let weakened = panic::catch_unwind(|| explore(scenario, true));
    assert!(weakened.is_err(), "it holds without any ordering");
}

/// Ordinary memory. Loom fails a write that is not ordered with every other access.
#[derive(Default)]
pub struct Plain(UnsafeCell<u32>);

impl Plain {
    pub fn read(&self) -> u32 {
        // SAFETY: Loom has just checked that nothing writes.
        self.0.with(|it| unsafe { *it })
    }

    /// It also stands for freeing.
    pub fn write(&self, value: u32) {
        // SAFETY: Loom has just checked that nothing else uses it.
        self.0.with_mut(|it| unsafe { *it = value });
    }
}

/// For threads to share. A scenario says by a [`Plain::write`] when it would be freed.
pub fn share<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
