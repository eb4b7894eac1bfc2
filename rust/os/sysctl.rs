// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Numbers under `/proc/sys/net`.
//!
//! C header: [`include/linux/sysctl.h`](srctree/include/linux/sysctl.h)

use crate::{bindings, net::Namespace};
use core::{ops::RangeInclusive, ptr};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    task::might_sleep,
};

const ROOT_WRITES: u16 = 0o644;

/// A number that root may change within its range. It is meant to be a `static`.
pub struct Setting {
    name: &'static CStr,
    range: RangeInclusive<c_ulong>,
    value: Atomic<c_ulong>,
}

impl Setting {
    /// A setting that is not yet in a [`Table`].
    pub const fn new(name: &'static CStr, default: usize, range: RangeInclusive<usize>) -> Self {
        Self {
            name,
            range,
            value: Atomic::new(default),
        }
    }

    /// The current value. Any context.
    #[inline]
    pub fn get(&self) -> usize {
        self.value.load(Relaxed)
    }

    /// Sets a default that is known only at run time.
    pub fn set(&self, value: usize) {
        self.value.store(value, Relaxed);
    }

    fn entry(&'static self) -> bindings::ctl_table {
        let limit = |limit: &'static c_ulong| ptr::from_ref(limit).cast_mut().cast();
        bindings::ctl_table {
            procname: self.name.as_char_ptr(),
            data: self.value.as_ptr().cast(),
            maxlen: size_of::<c_ulong>() as c_int,
            mode: ROOT_WRITES,
            proc_handler: Some(bindings::proc_doulongvec_minmax),
            extra1: limit(self.range.start()),
            extra2: limit(self.range.end()),
            ..Default::default()
        }
    }
}

/// Settings that stay visible until this is dropped.
///
/// # Invariants
///
/// `header` is the registration of `_entries`.
pub struct Table {
    header: *mut bindings::ctl_table_header,
    _entries: KVec<bindings::ctl_table>,
}

// SAFETY: Any task may unregister a table.
unsafe impl Send for Table {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Table {}

impl Table {
    /// Shows `settings` in the folder `path`. Fails with `EEXIST` if a name is taken, and also
    /// without memory, since C does not say which it was.
    pub fn register(
        net: &'static Namespace,
        path: &CStr,
        settings: &[&'static Setting],
    ) -> Result<Self> {
        might_sleep();
        let mut entries = KVec::with_capacity(settings.len(), GFP_KERNEL)?;
        for setting in settings {
            entries.push(setting.entry(), GFP_KERNEL)?;
        }
        // SAFETY: The entries stay on the heap until `drop` has unregistered them, and point to
        // statics. The handler only reads the limits, and writes the value with `WRITE_ONCE`.
        let header = unsafe {
            bindings::register_net_sysctl_sz(
                net.as_raw(),
                path.as_char_ptr(),
                entries.as_mut_ptr(),
                entries.len(),
            )
        };
        if header.is_null() {
            return Err(EEXIST);
        }
        // INVARIANT: The entries were just registered, and moving the vector leaves them in place.
        Ok(Self {
            header,
            _entries: entries,
        })
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is registered by the type invariant. This waits for readers and writers.
        unsafe { bindings::unregister_net_sysctl_table(self.header) }
    }
}
