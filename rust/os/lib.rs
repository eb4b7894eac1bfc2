// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! General kernel services that the `kernel` crate lacks.
//!
//! Unless a function says otherwise it may sleep, and so may a type's `Drop`.

#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

/// For the other wrapper crates.
pub use ib_bindings as bindings;

pub mod bytes;
pub mod chardev;
pub mod counters;
pub mod fifo;
pub mod instance;
pub mod loan;
pub mod lock;
pub mod module;
pub mod net;
pub mod netlink;
pub mod notifier;
pub mod ordered;
pub mod pages;
pub mod parameter;
pub mod ratelimit;
pub mod rcu;
#[path = "../series/os.rs"]
pub mod series;
pub mod shrinker;
pub mod slab;
pub mod softirq;
pub mod span;
pub mod sysctl;
pub mod text;
pub mod trace;
pub mod veto;
pub mod work;

/// What `pr_err!` starts with. `module!` defines it only for its own crate.
const __LOG_PREFIX: &[u8] = b"rust_ib\0";

/// A random number. Any context.
pub fn random() -> u64 {
    // SAFETY: It has no requirements.
    unsafe { crate::bindings::rust_ib_random_u64() }
}

/// SipHash-2-4. Any context.
pub fn siphash(key: &[u8; 16], data: &[u8]) -> u64 {
    let key = u128::from_le_bytes(*key);
    let (low, high) = (key as u64, (key >> 64) as u64);
    // SAFETY: It only reads the slice.
    unsafe { crate::bindings::rust_ib_siphash(data.as_ptr().cast(), data.len(), low, high) }
}

/// The milliseconds of the monotonic clock. Any context.
pub fn millis() -> u64 {
    // SAFETY: It has no requirements.
    unsafe { kernel::bindings::ktime_get() as u64 / 1_000_000 }
}

/// The milliseconds since 1970. Any context.
pub fn real_millis() -> u64 {
    // SAFETY: It has no requirements.
    unsafe { kernel::bindings::ktime_get_real() as u64 / 1_000_000 }
}

/// The user who answers for the current task, by the number in the initial namespace.
///
/// Whoever makes a user namespace can be many users in it, so that is its maker, unless root.
///
/// Context: a task, which need not be able to sleep.
pub fn current_user() -> u32 {
    let mut user = kernel::task::Kuid::current_euid().into_raw().val;
    // SAFETY: The task's credentials hold its namespace, and each namespace holds its parent.
    unsafe {
        let mut namespace = crate::bindings::rust_ib_current_user_ns();
        while !namespace.is_null() {
            match crate::bindings::rust_ib_user_ns_owner(namespace) {
                0 => {}
                owner => user = owner,
            }
            namespace = crate::bindings::rust_ib_user_ns_parent(namespace);
        }
    }
    user
}

/// The number of pages of memory in the machine.
pub fn total_pages() -> usize {
    // SAFETY: It reads an atomic counter.
    unsafe { crate::bindings::rust_ib_totalram_pages() }
}

/// `index`, if it is below `size`, in a way that not even speculation gets past. Any context.
#[inline]
pub fn index_nospec(index: usize, size: usize) -> Option<usize> {
    // SAFETY: It only computes.
    (index < size).then(|| unsafe { crate::bindings::rust_ib_index_nospec(index, size) })
}

/// `time` rounded up to jiffies, or 0 if it is negative. Any context.
#[inline]
pub fn jiffies(time: kernel::time::Delta) -> kernel::time::Jiffies {
    let millis = u64::try_from(time.as_nanos()).map_or(0, |nanos| nanos.div_ceil(1_000_000));
    kernel::time::msecs_to_jiffies(millis.try_into().unwrap_or(u32::MAX))
}
