// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Device numbers, and the nodes that have them.

use super::{
    attributes::Groups, class::DeviceClass, file_operations::FileOperations,
    operations::Operations, shared::Shared,
};
use core::{
    marker::PhantomData,
    ptr::{self, NonNull},
};
use kernel::{
    bindings,
    device::Device,
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    task::might_sleep,
    types::Opaque,
};

/// A range of device numbers for nodes of one kind.
///
/// Once it has had a node, dropping it waits until nothing holds the module, as open files do.
///
/// # Invariants
///
/// The `size` numbers from `first` are allocated until `drop`.
pub struct Family<T> {
    name: &'static CStr,
    first: bindings::dev_t,
    size: u32,
    groups: Groups,
    class: Arc<DeviceClass>,
    had_node: Atomic<bool>,
    _files: PhantomData<fn() -> T>,
}

impl<T: Operations> Family<T> {
    /// Allocates numbers for `size` nodes, named `name` and, if there can be several, a number.
    pub fn new(class: Arc<DeviceClass>, name: &'static CStr, size: u32) -> Result<Self> {
        might_sleep();
        let groups = Groups::new::<T>()?;
        let mut first = 0;
        // SAFETY: Both pointers are valid for the call.
        to_result(unsafe {
            bindings::alloc_chrdev_region(&mut first, 0, size, name.as_char_ptr())
        })?;
        // INVARIANT: The numbers were just allocated.
        Ok(Self {
            name,
            first,
            size,
            groups,
            class,
            had_node: Atomic::new(false),
            _files: PhantomData,
        })
    }
}

impl<T> Drop for Family<T> {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The numbers are ours by the type invariant.
        unsafe { bindings::unregister_chrdev_region(self.first, self.size) };
        if self.had_node.load(Relaxed) {
            crate::module::wait_until_unused();
        }
    }
}

/// A node in `/dev` and its folder in sysfs, until this is dropped. Open files outlive it.
///
/// # Invariants
///
/// `shared` is added, and this holds a reference to its device.
pub struct Node<T: Operations> {
    shared: NonNull<Shared<T>>,
    _family: Arc<Family<T>>,
}

// SAFETY: Any task may delete a device, and the target is `Send` and `Sync`.
unsafe impl<T: Operations> Send for Node<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Operations> Sync for Node<T> {}

impl<T: Operations> Node<T> {
    /// Adds the node `number` of `family`. Its files are opened on `target`.
    pub fn new(
        family: &Arc<Family<T>>,
        number: u32,
        parent: Option<&Device>,
        target: T::Target,
    ) -> Result<Self> {
        might_sleep();
        if number >= family.size {
            return Err(ENOSPC);
        }
        let shared = Shared::<T> {
            device: Opaque::zeroed(),
            cdev: Opaque::zeroed(),
            target,
        };
        let shared: &Shared<T> = KBox::leak(KBox::new(shared, GFP_KERNEL)?);
        let (device, cdev) = (shared.device.get(), shared.cdev.get());
        let operations = FileOperations::<T>::get();
        // SAFETY: Both structs are zeroed, in their final place and not yet shared. The class and
        // the groups last until `drop` has deleted the device. `Device` is transparent, and
        // adding takes a reference to the parent.
        unsafe {
            bindings::device_initialize(device);
            (*device).release = Some(Shared::<T>::release);
            (*device).class = family.class.as_raw();
            (*device).groups = family.groups.as_raw();
            (*device).devt = family.first + number;
            (*device).parent = parent.map_or(ptr::null(), ptr::from_ref).cast_mut().cast();
            bindings::cdev_init(cdev, operations);
            (*cdev).owner = operations.owner;
        }
        family.had_node.store(true, Relaxed);
        let format = if family.size == 1 { c"%s" } else { c"%s%u" };
        let (format, name) = (format.as_char_ptr(), family.name.as_char_ptr());
        // SAFETY: The device is initialised, and there is an argument for each conversion.
        to_result(unsafe { bindings::dev_set_name(device, format, name, number) })
            // SAFETY: Both are initialised and in one allocation, which the device's release frees.
            .and_then(|()| to_result(unsafe { bindings::cdev_device_add(cdev, device) }))
            // SAFETY: This gives up the reference that initialising made.
            .inspect_err(|_| unsafe { bindings::put_device(device) })?;
        // INVARIANT: It was just added, and the reference is the one that initialising made.
        Ok(Self {
            shared: shared.into(),
            _family: family.clone(),
        })
    }
}

impl<T: Operations> Drop for Node<T> {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: By the type invariant it is added and referenced. Deleting waits for readers of
        // its attributes, and nothing is used after the put.
        unsafe {
            let shared = self.shared.as_ref();
            let device = shared.device.get();
            bindings::cdev_device_del(shared.cdev.get(), device);
            bindings::put_device(device);
        }
    }
}
