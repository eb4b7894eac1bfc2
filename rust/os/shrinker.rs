// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Hearing that the host is short of memory.
//!
//! C header: [`include/linux/shrinker.h`](srctree/include/linux/shrinker.h)

use crate::bindings;
use core::ptr::{self, NonNull};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    task::might_sleep,
};

/// `SHRINK_STOP`: nothing is freed within the call.
const STOP: c_ulong = c_ulong::MAX;

struct Demand {
    pages: Atomic<usize>,
    is_asked: Atomic<bool>,
}

/// A shrinker for memory that cannot be freed at once, whose owner looks for requests.
///
/// # Invariants
///
/// `raw` is a shrinker that only `drop` frees, and its private data is `state`.
pub struct Shrinker {
    raw: NonNull<bindings::shrinker>,
    state: Pin<KBox<Demand>>,
}

// SAFETY: Any task may free a shrinker.
unsafe impl Send for Shrinker {}
// SAFETY: A shared reference reaches only atomics.
unsafe impl Sync for Shrinker {}

impl Shrinker {
    /// One that has nothing to offer yet.
    pub fn new(name: &CStr) -> Result<Self> {
        might_sleep();
        let (pages, is_asked) = (Atomic::new(0), Atomic::new(false));
        let state = KBox::pin(Demand { pages, is_asked }, GFP_KERNEL)?;
        // SAFETY: The name is copied.
        let raw = unsafe { bindings::rust_ib_shrinker_alloc(name.as_char_ptr()) };
        let mut raw = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: Nothing else sees it before it is registered, and the state outlives it.
        unsafe {
            raw.as_mut().count_objects = Some(Self::count);
            raw.as_mut().scan_objects = Some(Self::scan);
            raw.as_mut().private_data = ptr::from_ref::<Demand>(&state).cast_mut().cast();
            bindings::shrinker_register(raw.as_ptr());
        }
        // INVARIANT: The private data was just set.
        Ok(Self { raw, state })
    }

    /// Says how many pages could be given back. Any context.
    pub fn offer(&self, pages: usize) {
        self.state.pages.store(pages, Relaxed);
    }

    /// Whether reclaim has asked for them since the last call. Any context.
    pub fn take_request(&self) -> bool {
        self.state.is_asked.xchg(false, Relaxed)
    }

    /// Context: a task in reclaim, with any locks held.
    ///
    /// # Safety
    ///
    /// Only reclaim may call it, for the `raw` of a `Self`.
    unsafe extern "C" fn count(
        raw: *mut bindings::shrinker,
        _: *mut bindings::shrink_control,
    ) -> c_ulong {
        // SAFETY: Freeing the shrinker waits for this call.
        unsafe { &*(*raw).private_data.cast::<Demand>() }
            .pages
            .load(Relaxed)
    }

    /// Context: as for `count`.
    ///
    /// # Safety
    ///
    /// As for `count`.
    unsafe extern "C" fn scan(
        raw: *mut bindings::shrinker,
        _: *mut bindings::shrink_control,
    ) -> c_ulong {
        // SAFETY: Freeing the shrinker waits for this call.
        unsafe { &*(*raw).private_data.cast::<Demand>() }
            .is_asked
            .store(true, Relaxed);
        STOP
    }
}

impl Drop for Shrinker {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is ours by the type invariant. This waits for its callbacks.
        unsafe { bindings::shrinker_free(self.raw.as_ptr()) }
    }
}
