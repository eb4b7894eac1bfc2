// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What an adapter's events have said. They come in any context, and the survey reads it later.

use kernel::sync::atomic::{Atomic, Relaxed};
use os::ordered::Published;

pub(super) struct News {
    has_changed: Published<bool>,
    has_failed: Atomic<bool>,
    /// A port may be active again by the time of the survey.
    port_errors: [Atomic<u32>; 8],
}

impl News {
    pub(super) fn new() -> Self {
        Self {
            has_changed: Published::new(false),
            has_failed: Atomic::new(false),
            port_errors: core::array::from_fn(|_| Atomic::new(0)),
        }
    }

    pub(super) fn note_change(&self) {
        self.has_changed.set(true);
    }

    pub(super) fn note_failure(&self) {
        self.has_failed.store(true, Relaxed);
        self.note_change();
    }

    pub(super) fn note_port_error(&self, port: u32) {
        self.count_of(port).inspect(|it| it.add(1, Relaxed));
        self.note_change();
    }

    /// Whether there has been an event since the last call. Whoever takes one sees what it said.
    pub(super) fn take_change(&self) -> bool {
        self.has_changed.swap(false)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// How often `port` has gone down.
    pub(super) fn port_errors(&self, port: u32) -> u32 {
        self.count_of(port).map_or(0, |it| it.load(Relaxed))
    }

    /// On an adapter with more ports than counts, some ports share one.
    fn count_of(&self, port: u32) -> Option<&Atomic<u32>> {
        self.port_errors.get(port as usize % self.port_errors.len())
    }
}
