// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Event counters that CPUs do not contend for.
//!
//! C header: [`include/linux/percpu.h`](srctree/include/linux/percpu.h)

use crate::bindings;
use kernel::{prelude::*, task::might_sleep};

/// `N` per-CPU counters.
///
/// # Invariants
///
/// The pointer is a per-CPU allocation of `N` `u64`s, which only `drop` frees.
pub struct Counters<const N: usize>(*mut u64);

// SAFETY: Per-CPU memory may be freed by any task.
unsafe impl<const N: usize> Send for Counters<N> {}
// SAFETY: Each CPU changes only its own copy, with one instruction.
unsafe impl<const N: usize> Sync for Counters<N> {}

impl<const N: usize> Counters<N> {
    /// Counters that start from 0.
    pub fn new() -> Result<Self> {
        might_sleep();
        // SAFETY: An allocation has no preconditions.
        let counters = unsafe { bindings::rust_ib_alloc_counters(N) };
        if counters.is_null() {
            return Err(ENOMEM);
        }
        // INVARIANT: They were just allocated.
        Ok(Self(counters))
    }

    /// Adds to a counter, if there is one at `index`. Any context.
    #[inline]
    pub fn add(&self, index: usize, amount: u64) {
        if index < N {
            // SAFETY: The offset is within the allocation.
            unsafe { bindings::rust_ib_add_to_counter(self.0.wrapping_add(index), amount) }
        }
    }

    /// Each counter's sum over all CPUs. Any context.
    pub fn totals(&self) -> [u64; N] {
        core::array::from_fn(|index| {
            let counter = self.0.wrapping_add(index);
            (0..kernel::cpu::nr_cpu_ids())
                // SAFETY: `counter` is within the allocation, and `cpu` within the CPU masks.
                .map(|cpu| unsafe { bindings::rust_ib_read_counter(counter, cpu) })
                .fold(0, u64::wrapping_add)
        })
    }
}

impl<const N: usize> Drop for Counters<N> {
    fn drop(&mut self) {
        // SAFETY: The allocation is ours by the type invariant.
        unsafe { bindings::rust_ib_free_counters(self.0) }
    }
}
