// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Keeping another module from loading.

use crate::bindings;
use kernel::{container_of, error::to_result, prelude::*, types::Opaque};

struct Entry {
    raw: Opaque<bindings::notifier_block>,
    module: &'static CStr,
    explain: fn(),
}

/// Has a module fail to load with `EBUSY`, before any of its code runs, until this is dropped.
///
/// # Invariants
///
/// The entry is registered.
pub struct Veto(Pin<KBox<Entry>>);

// SAFETY: Any task may unregister a notifier.
unsafe impl Send for Veto {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Veto {}

impl Veto {
    /// Refuses `module`, and calls `explain` each time.
    pub fn new(module: &'static CStr, explain: fn()) -> Result<Self> {
        let raw = Opaque::new(bindings::notifier_block {
            notifier_call: Some(Self::notify),
            ..Default::default()
        });
        let entry = KBox::pin(
            Entry {
                raw,
                module,
                explain,
            },
            GFP_KERNEL,
        )?;
        // SAFETY: The block is pinned, and `drop` unregisters it before it is freed.
        to_result(unsafe { bindings::register_module_notifier(entry.raw.get()) })?;
        Ok(Self(entry))
    }

    /// Context: a task that loads or unloads any module, and may sleep.
    ///
    /// # Safety
    ///
    /// Only the module loader may call it, with the `raw` of an entry.
    unsafe extern "C" fn notify(
        raw: *mut bindings::notifier_block,
        state: c_ulong,
        module: *mut c_void,
    ) -> c_int {
        // SAFETY: Unregistering waits for this call, and the module is valid during it.
        let (entry, name) = unsafe {
            let name = CStr::from_char_ptr(bindings::rust_ib_module_name(module.cast()));
            (&*container_of!(Opaque::cast_from(raw), Entry, raw), name)
        };
        let mut errno = 0;
        if state == bindings::MODULE_STATE_COMING as c_ulong && name == entry.module {
            (entry.explain)();
            errno = EBUSY.to_errno();
        }
        // SAFETY: It only computes.
        unsafe { bindings::rust_ib_notifier_from_errno(errno) }
    }
}

impl Drop for Veto {
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariant.
        unsafe { bindings::unregister_module_notifier(self.0.raw.get()) };
    }
}
