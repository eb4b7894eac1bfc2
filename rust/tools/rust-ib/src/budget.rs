// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a server's clients share: its memory, and its places.

use std::{
    sync::{Condvar, Mutex},
    time::Duration,
};

/// A client may have ended a moment before its session does, and be followed at once by the next.
const GRACE: Duration = Duration::from_secs(1);
const UNPOISONED: &str = "nothing panics under this lock";

pub struct Budget {
    total: usize,
    free: Mutex<usize>,
    freed: Condvar,
}

/// A part of a budget, until it is dropped.
pub struct Claim<'a>(&'a Budget, usize);

impl Budget {
    pub fn new(total: usize) -> Self {
        Self {
            total,
            free: Mutex::new(total),
            freed: Condvar::new(),
        }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn claim(&self, bytes: usize) -> Option<Claim<'_>> {
        let free = self.free.lock().expect(UNPOISONED);
        let is_worth_waiting = |free: &mut usize| *free < bytes && bytes <= self.total;
        let waited = self.freed.wait_timeout_while(free, GRACE, is_worth_waiting);
        let (mut free, _) = waited.expect(UNPOISONED);
        *free = free.checked_sub(bytes)?;
        Some(Claim(self, bytes))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let Self(budget, bytes) = *self;
        // glibc would keep what the session has freed, in an arena of its thread.
        // SAFETY: It only gives free pages back to the kernel.
        unsafe { libc::malloc_trim(0) };
        *budget.free.lock().expect(UNPOISONED) += bytes;
        budget.freed.notify_all();
    }
}
