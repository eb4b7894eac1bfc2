// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The allocation behind a node.

use super::operations::Operations;
use kernel::{bindings, container_of, prelude::*, types::Opaque};

/// What a node's open files keep alive: `cdev` holds `device`, whose release frees all of this.
pub(super) struct Shared<T: Operations> {
    pub(super) device: Opaque<bindings::device>,
    pub(super) cdev: Opaque<bindings::cdev>,
    pub(super) target: T::Target,
}

impl<T: Operations> Shared<T> {
    /// # Safety
    ///
    /// `device` must be that of a `Shared<T>`.
    pub(super) unsafe fn of_device(device: *mut bindings::device) -> *mut Self {
        // SAFETY: The caller vouches for the container.
        unsafe { container_of!(Opaque::cast_from(device), Self, device) }.cast_mut()
    }

    /// Context: a task that may sleep.
    ///
    /// # Safety
    ///
    /// Only the driver core may call it, for the last reference to a `Shared<T>`'s device.
    pub(super) unsafe extern "C" fn release(device: *mut bindings::device) {
        // SAFETY: `Node::new` leaked the box, and nothing refers to it any more.
        drop(unsafe { KBox::from_raw(Self::of_device(device)) });
    }
}
