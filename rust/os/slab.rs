// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A cache of equal objects, for one that is made for every message.
//!
//! C header: [`include/linux/slab.h`](srctree/include/linux/slab.h)

use crate::bindings;
use core::{alloc::Layout, ptr::NonNull};
use kernel::{prelude::*, task::might_sleep};

/// A slab cache. Each object must be freed before it is dropped.
///
/// # Invariants
///
/// The pointer is a cache that only `drop` destroys.
pub struct Slab(NonNull<bindings::kmem_cache>);

// SAFETY: Any task may destroy a cache.
unsafe impl Send for Slab {}
// SAFETY: The allocator does its own locking.
unsafe impl Sync for Slab {}

/// With a constructor, the allocator does not clear each object. Rust reads none uninitialised.
///
/// Context: any.
extern "C" fn leave_as_is(_: *mut c_void) {}

impl Slab {
    /// Objects of `layout`, of which all from `public` on may be copied to a process.
    pub fn new(name: &'static CStr, layout: Layout, public: usize) -> Result<Self> {
        might_sleep();
        let (size, public) = (c_uint::try_from(layout.size())?, c_uint::try_from(public)?);
        let length = size.checked_sub(public).ok_or(EINVAL)?;
        let (name, align) = (name.as_char_ptr(), layout.align().try_into()?);
        // SAFETY: The name and the constructor last as long as the module.
        let raw = unsafe {
            bindings::rust_ib_create_cache(name, size, align, public, length, Some(leave_as_is))
        };
        // INVARIANT: The cache was just made.
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    /// An uninitialised object. Any context.
    #[inline]
    pub fn allocate<T>(&self) -> Result<NonNull<T>> {
        // SAFETY: The cache is valid.
        let object = unsafe { bindings::rust_ib_cache_alloc_atomic(self.0.as_ptr()) };
        NonNull::new(object.cast()).ok_or(ENOMEM)
    }

    /// Frees an object without dropping it. Any context.
    ///
    /// # Safety
    ///
    /// It must come from this cache, and not be used again.
    #[inline]
    pub unsafe fn free<T>(&self, object: *mut T) {
        // SAFETY: The caller vouches for it.
        unsafe { bindings::kmem_cache_free(self.0.as_ptr(), object.cast()) }
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The cache is ours by the type invariant.
        unsafe { bindings::kmem_cache_destroy(self.0.as_ptr()) }
    }
}
