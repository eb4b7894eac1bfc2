// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The rest of the `kernel` crate that those files name.

pub use std::ffi;

pub mod sync {
    pub(crate) use crate::atomic;
}

pub mod processor {
    pub use loom::thread::yield_now as cpu_relax;
}

pub mod task {
    pub fn might_sleep() {}
}

pub mod types {
    pub type Opaque<T> = std::cell::UnsafeCell<T>;
}

pub mod prelude {
    pub type Result<T = ()> = std::result::Result<T, &'static str>;

    pub const EBUSY: &str = "busy";
    pub const GFP_KERNEL: () = ();

    pub struct KBox<T>(Box<T>);

    impl<T> KBox<T> {
        pub fn new(value: T, (): ()) -> Result<Self> {
            Ok(Self(Box::new(value)))
        }

        pub fn leak<'a>(this: Self) -> &'a mut T {
            Box::leak(this.0)
        }

        pub unsafe fn from_raw(raw: *mut T) -> Self {
            // SAFETY: The caller vouches for it.
            Self(unsafe { Box::from_raw(raw) })
        }
    }
}
