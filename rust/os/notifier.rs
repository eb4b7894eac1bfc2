// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A place on one of the kernel's notifier chains.
//!
//! C header: [`include/linux/notifier.h`](srctree/include/linux/notifier.h)

use crate::bindings;
use kernel::{container_of, error::to_result, prelude::*, task::might_sleep, types::Opaque};

/// A chain's function to register or to unregister.
pub type ChainCall = unsafe extern "C" fn(*mut bindings::notifier_block) -> c_int;

/// Hears the events of one chain.
///
/// # Safety
///
/// [`Self::CHAIN`] must be the two functions of one chain, and that the one which `notify` expects.
pub unsafe trait NotifierCall: Send + Sync + 'static {
    /// The chain's function to register, and the one to unregister, which waits for running calls.
    const CHAIN: [ChainCall; 2];

    /// An error stops the chain, and goes to its caller.
    ///
    /// Context: the chain's.
    ///
    /// # Safety
    ///
    /// `data` must be what the chain passes with `event`.
    unsafe fn notify(&self, event: c_ulong, data: *mut c_void) -> Result;
}

struct Block<L> {
    raw: Opaque<bindings::notifier_block>,
    listener: L,
}

/// Calls a [`NotifierCall`] until this is dropped.
///
/// # Invariants
///
/// The entry is on the listener's chain.
pub struct NotifierBlock<L: NotifierCall>(Pin<KBox<Block<L>>>);

// SAFETY: Any task may unregister a notifier, and the listener is `Send`.
unsafe impl<L: NotifierCall> Send for NotifierBlock<L> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<L: NotifierCall> Sync for NotifierBlock<L> {}

impl<L: NotifierCall> NotifierBlock<L> {
    /// Joins the chain.
    pub fn new(listener: L) -> Result<Self> {
        might_sleep();
        let raw = Opaque::new(bindings::notifier_block {
            notifier_call: Some(Self::call),
            ..Default::default()
        });
        let entry = KBox::pin(Block { raw, listener }, GFP_KERNEL)?;
        let [register, _] = L::CHAIN;
        // SAFETY: The block is pinned, and `drop` unregisters it before it is freed.
        to_result(unsafe { register(entry.raw.get()) })?;
        // INVARIANT: It was just registered.
        Ok(Self(entry))
    }

    /// Context: the chain's.
    ///
    /// # Safety
    ///
    /// Only the chain may call it, with the `raw` of an entry.
    unsafe extern "C" fn call(
        raw: *mut bindings::notifier_block,
        event: c_ulong,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: Unregistering waits for this call, and the arguments are the chain's.
        unsafe {
            let entry = &*container_of!(Opaque::cast_from(raw), Block<L>, raw);
            let result = entry.listener.notify(event, data);
            bindings::rust_ib_notifier_from_errno(result.err().map_or(0, Error::to_errno))
        }
    }
}

impl<L: NotifierCall> Drop for NotifierBlock<L> {
    fn drop(&mut self) {
        might_sleep();
        let [_, unregister] = L::CHAIN;
        // SAFETY: It is registered by the type invariant.
        unsafe { unregister(self.0.raw.get()) };
    }
}
