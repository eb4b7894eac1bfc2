// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Keeping a peer from flooding the log.

use crate::bindings;
use kernel::{prelude::*, types::Opaque};

/// The kernel's usual limit: ten messages in five seconds.
#[pin_data]
pub struct RateLimit {
    #[pin]
    state: Opaque<bindings::ratelimit_state>,
}

// SAFETY: The state refers to no task.
unsafe impl Send for RateLimit {}
// SAFETY: The state has its own lock.
unsafe impl Sync for RateLimit {}

impl RateLimit {
    /// A limit with its whole burst left.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: The slot is valid for writes, and is initialised in full.
            state <- Opaque::ffi_init(|slot| unsafe { bindings::rust_ib_ratelimit_init(slot) }),
        })
    }

    /// Whether to log one more message. Any context.
    pub fn allows(&self) -> bool {
        // SAFETY: `new` initialised the state.
        unsafe { bindings::rust_ib_ratelimit(self.state.get()) }
    }
}
