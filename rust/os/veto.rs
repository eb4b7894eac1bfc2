// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Keeping another module from loading.
//!
//! C header: [`include/linux/module.h`](srctree/include/linux/module.h)

use super::notifier::{ChainCall, NotifierBlock, NotifierCall};
use crate::bindings;
use kernel::prelude::*;

struct Refusal {
    module: &'static CStr,
    explain: fn(),
}

// SAFETY: Both functions are of the chain that `notify` is written for.
unsafe impl NotifierCall for Refusal {
    const CHAIN: [ChainCall; 2] = [
        bindings::register_module_notifier,
        bindings::unregister_module_notifier,
    ];

    /// Context: a task that loads or unloads any module, and may sleep.
    unsafe fn notify(&self, state: c_ulong, module: *mut c_void) -> Result {
        // SAFETY: The module is valid during the call.
        let name = unsafe { CStr::from_char_ptr(bindings::rust_ib_module_name(module.cast())) };
        if state == bindings::MODULE_STATE_COMING as c_ulong && name == self.module {
            (self.explain)();
            return Err(EBUSY);
        }
        Ok(())
    }
}

/// Has a module fail to load with `EBUSY`, before any of its code runs, until this is dropped.
pub struct Veto {
    _notifier: NotifierBlock<Refusal>,
}

impl Veto {
    /// Refuses `module`, and calls `explain` each time.
    pub fn new(module: &'static CStr, explain: fn()) -> Result<Self> {
        NotifierBlock::new(Refusal { module, explain }).map(|_notifier| Self { _notifier })
    }
}
