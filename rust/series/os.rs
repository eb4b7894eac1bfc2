// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the `kernel` crate lacks in the older of the supported series.

use kernel::{bindings, error::Error};

macro_rules! codes {
    ($($name:ident)*) => {$(
        #[doc = concat!("C's `", stringify!($name), "`.")]
        // SAFETY: An `Error` is a negative errno and nothing else. No constructor is `const`.
        pub const $name: Error = unsafe { core::mem::transmute(-(bindings::$name as i32)) };
    )*};
}

codes! {
    EADDRINUSE EADDRNOTAVAIL EALREADY ECONNREFUSED ENETDOWN ENOKEY ENOTCONN EOPNOTSUPP
    EPROTONOSUPPORT EPROTOTYPE
}

#[cfg(not(LINUX_7_2))]
pub use kernel::sync::poll::PollCondVarBox;
#[cfg(LINUX_7_2)]
pub use poll::PollCondVarBox;

#[cfg(LINUX_7_2)]
mod poll {
    use core::ops::Deref;
    use kernel::{
        prelude::*,
        sync::{poll::PollCondVar, LockClassKey},
    };

    /// A `PollCondVar` on the heap. Unlike the later one, dropping it waits for a grace period.
    pub struct PollCondVarBox(Pin<KBox<PollCondVar>>);

    impl PollCondVarBox {
        /// One that nothing waits for.
        pub fn new(name: &'static CStr, class: Pin<&'static LockClassKey>) -> Result<Self> {
            KBox::pin_init(PollCondVar::new(name, class), GFP_KERNEL).map(Self)
        }
    }

    impl Deref for PollCondVarBox {
        type Target = PollCondVar;

        fn deref(&self) -> &PollCondVar {
            &self.0
        }
    }
}
