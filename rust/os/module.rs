// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The references that others hold to this module.
//!
//! C header: [`include/linux/module.h`](srctree/include/linux/module.h)

use crate::bindings;
use kernel::{
    task::might_sleep,
    time::{delay::fsleep, Delta},
};

const PAUSE: Delta = Delta::from_millis(10);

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
