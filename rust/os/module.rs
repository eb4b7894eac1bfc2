// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! This module, and the references that others hold to it.
//!
//! C header: [`include/linux/module.h`](srctree/include/linux/module.h)

use crate::bindings;
use kernel::{
    task::might_sleep,
    time::{delay::fsleep, Delta},
};

const PAUSE: Delta = Delta::from_millis(10);

/// This module, as C's `THIS_MODULE`.
pub const fn this() -> *mut bindings::module {
    extern "C" {
        static mut __this_module: bindings::module;
    }
    &raw mut __this_module
}

/// Sleeps until no socket, open file or other module holds this module.
///
/// That is so from the start when it is unloaded. The wait is for a load that fails after programs
/// have got hold of the module, which the loader would free under them.
pub fn wait_until_unused() {
    might_sleep();
    // SAFETY: It reads this module's count. Nothing wakes a waiter when that falls.
    while unsafe { bindings::rust_ib_module_in_use() } {
        fsleep(PAUSE);
    }
}
