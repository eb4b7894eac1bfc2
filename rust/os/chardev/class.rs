// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A folder in `/sys/class`, and where its nodes go in `/dev`.

use kernel::{bindings, error::from_err_ptr, prelude::*, task::might_sleep};

/// Where the nodes of a class are, and who may open them unless udev says otherwise.
pub trait NodePolicy {
    /// The folder in `/dev`.
    const FOLDER: &'static CStr;
    /// Whether anyone may, or only root.
    const IS_PUBLIC: bool;
}

const ANYONE: bindings::umode_t = 0o666;

/// A class of devices.
///
/// # Invariants
///
/// The pointer is a class that only `drop` destroys.
pub struct DeviceClass(*mut bindings::class);

// SAFETY: Any task may destroy a class.
unsafe impl Send for DeviceClass {}
// SAFETY: The driver core does its own locking.
unsafe impl Sync for DeviceClass {}

impl DeviceClass {
    /// Creates `/sys/class/NAME`.
    pub fn new<P: NodePolicy>(name: &'static CStr) -> Result<Self> {
        might_sleep();
        // SAFETY: The name outlives the class.
        let raw = from_err_ptr(unsafe { bindings::class_create(name.as_char_ptr()) })?;
        // SAFETY: The field is read only for a device, and the class has none yet.
        unsafe { (*raw).devnode = Some(Self::node_path::<P>) };
        // INVARIANT: The class was just made.
        Ok(Self(raw))
    }

    pub(super) fn as_raw(&self) -> *mut bindings::class {
        self.0
    }

    /// Context: a task that may sleep.
    ///
    /// # Safety
    ///
    /// `device` must be valid, and have a name. `mode` must be null or valid for writes.
    unsafe extern "C" fn node_path<P: NodePolicy>(
        device: *const bindings::device,
        mode: *mut bindings::umode_t,
    ) -> *mut c_char {
        let (format, folder) = (c"%s/%s".as_char_ptr(), P::FOLDER.as_char_ptr());
        // SAFETY: The caller vouches for the mode and the name, and the format takes two strings.
        unsafe {
            if P::IS_PUBLIC && !mode.is_null() {
                mode.write(ANYONE);
            }
            bindings::kasprintf(bindings::GFP_KERNEL, format, folder, (*device).kobj.name)
        }
    }
}

impl Drop for DeviceClass {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is ours by the type invariant, and each of its nodes held a reference to it.
        unsafe { bindings::class_destroy(self.0) }
    }
}
