// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Leaving it to a task to free the messages of reads and atomics, where the core may sleep in that.
//!
//! Such a core dirties their pages at the last `rds_message_put`, which can come in any of its
//! calls that a softirq makes. So a reference is held here until it is the only one. The core tells
//! of no put, so the count is polled.

use super::fields::{inc, rm};
use core::{mem, ptr};
use kernel::{prelude::*, static_lock_class, time::Delta};
use os::{
    bindings::{self, list_head, rds_message},
    lock::SpinLockBh,
    work::{Deferred, Job},
};

const PUT_SLEEPS: bool = bindings::RUST_IB_QUIRK_PUT_SLEEPS != 0;

/// How much longer than in the core pages stay pinned.
const POLL_INTERVAL: Delta = Delta::from_millis(10);

/// The place for a link, which the core uses only in the messages of its loop transport.
///
/// # Safety
///
/// `message` must be valid.
unsafe fn link(message: *mut rds_message) -> *mut list_head {
    // SAFETY: The caller vouches for it.
    unsafe { inc::i_item(rm::m_inc(message)) }
}

/// A stack that needs no memory of its own.
///
/// # Invariants
///
/// It has a reference to each message, and the `next` of each one's link is the message below.
struct Stack(*mut rds_message);

// SAFETY: A message belongs to no task.
unsafe impl Send for Stack {}

impl Stack {
    const EMPTY: Self = Self(ptr::null_mut());

    /// # Safety
    ///
    /// The caller must give up a reference to `message`, which must be on no stack.
    unsafe fn push(&mut self, message: *mut rds_message) {
        // INVARIANT: It goes on top, with the caller's reference.
        // SAFETY: That reference keeps it valid, and nothing else uses the word.
        unsafe { (*link(message)).next = mem::replace(&mut self.0, message).cast() };
    }

    /// The caller gets the reference.
    fn pop(&mut self) -> Option<*mut rds_message> {
        // SAFETY: The top is valid by the type invariant.
        let below = (!self.0.is_null()).then(|| unsafe { (*link(self.0)).next })?;
        Some(mem::replace(&mut self.0, below.cast()))
    }
}

struct Releaser(Pin<KBox<SpinLockBh<Stack>>>);

impl Releaser {
    /// Puts each message for whose count of references `is_due` holds.
    fn release(&self, is_due: impl Fn(u32) -> bool) {
        let mut taken = mem::replace(&mut *self.0.lock(), Stack::EMPTY);
        while let Some(message) = taken.pop() {
            // SAFETY: The reference is ours, and this task may sleep. The message holds its socket,
            // but the core lets go of that before it frees an MR, which takes the socket's lock.
            unsafe {
                if is_due(bindings::rust_ib_refcount_read(rm::m_refcount(message))) {
                    let socket = bindings::rust_ib_rds_message_socket(message);
                    bindings::rust_ib_sock_hold(socket);
                    bindings::rds_message_put(message);
                    bindings::rust_ib_sock_put(socket);
                } else {
                    self.0.lock().push(message);
                }
            }
        }
    }
}

impl Job for Releaser {
    fn run(&self) {
        self.release(|references| references == 1);
    }

    fn period(&self) -> Option<Delta> {
        (!self.0.lock().0.is_null()).then_some(POLL_INTERVAL)
    }
}

/// The messages that only a task may free.
pub(crate) struct HeldMessages(Deferred<Releaser>);

impl HeldMessages {
    pub(crate) fn new() -> Result<Self> {
        let stack = SpinLockBh::new(Stack::EMPTY, c"HeldMessages", static_lock_class!());
        let releaser = Releaser(KBox::pin_init(stack, GFP_KERNEL)?);
        Deferred::new(releaser, c"Releaser", static_lock_class!()).map(Self)
    }

    /// Sees to it that a task frees `message`. It may be called again for the same one.
    ///
    /// Context: a softirq or a task.
    ///
    /// # Safety
    ///
    /// The core must be transmitting it, in the caller's context.
    #[inline]
    pub(crate) unsafe fn hold(&self, message: *mut rds_message) {
        // SAFETY: The core holds the message, and made it zeroed. Only its transmitter touches
        // `prev`, which marks it as held, so it goes on the stack once.
        unsafe {
            if PUT_SLEEPS && (*link(message)).prev.is_null() {
                (*link(message)).prev = link(message);
                bindings::rds_message_addref(message);
                self.0 .0.lock().push(message);
                self.0.run_within(POLL_INTERVAL);
            }
        }
    }

    /// Lets go of all, for when nothing transmits or completes any more.
    ///
    /// It does not wait for the counts, since such a core can leak a reference.
    pub(crate) fn release_all(&self) {
        self.0.stop();
        self.0.release(|_| true);
    }
}
