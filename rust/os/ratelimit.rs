// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Keeping a peer from flooding the log.
//!
//! C header: [`include/linux/ratelimit.h`](srctree/include/linux/ratelimit.h)

use crate::bindings;
use kernel::{prelude::*, types::Opaque};

/// How often something may be logged.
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
    /// The kernel's usual limit: ten messages in five seconds, and then how many were left out.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: The slot is valid for writes, and is initialised in full.
            state <- Opaque::ffi_init(|slot| unsafe {
                bindings::rust_ib_ratelimit_init(slot, 5, 10);
            }),
        })
    }

    /// One message a minute, for a condition that lasts and has a counter.
    pub fn rare() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: The slot is valid for writes, and is initialised in full.
            state <- Opaque::ffi_init(|slot| unsafe {
                bindings::rust_ib_ratelimit_init(slot, 60, 1);
                bindings::rust_ib_ratelimit_hush(slot);
            }),
        })
    }

    /// Whether to log one more message. Any context.
    pub fn allows(&self) -> bool {
        // SAFETY: Each constructor initialises the state.
        unsafe { bindings::rust_ib_ratelimit(self.state.get()) }
    }
}
