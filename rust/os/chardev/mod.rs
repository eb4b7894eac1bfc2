// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Character devices that come and go. `MiscDevice` has no `poll`, and no data for each node.
//!
//! A [`Class`] is a folder in `/sys/class`, a [`Family`] is a major number whose files implement
//! [`Operations`], and a [`Node`] is one minor of it. Only root can open a node, unless udev
//! says otherwise.

mod attributes;
mod operations;

pub use attributes::Group;
pub use operations::Operations;

use attributes::Groups;
use core::{marker::PhantomData, ptr, ptr::NonNull};
use kernel::{
    bindings, container_of,
    device::Device,
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
    types::Opaque,
};
use operations::Table;

/// A class whose nodes are in `/dev/infiniband`.
///
/// # Invariants
///
/// The pointer is a class that only `drop` destroys.
pub struct Class(*mut bindings::class);

// SAFETY: Any task may destroy a class.
unsafe impl Send for Class {}
// SAFETY: The driver core does its own locking.
unsafe impl Sync for Class {}

impl Class {
    /// Creates `/sys/class/NAME`.
    pub fn new(name: &'static CStr) -> Result<Self> {
        // SAFETY: The name outlives the class.
        let raw = from_err_ptr(unsafe { bindings::class_create(name.as_char_ptr()) })?;
        // SAFETY: The field is read only for a device, and the class has none yet.
        unsafe { (*raw).devnode = Some(Self::node_path) };
        Ok(Self(raw))
    }

    /// Context: a task that may sleep.
    ///
    /// # Safety
    ///
    /// `device` must be valid, and have a name.
    unsafe extern "C" fn node_path(
        device: *const bindings::device,
        _mode: *mut bindings::umode_t,
    ) -> *mut c_char {
        let format = c"infiniband/%s".as_char_ptr();
        // SAFETY: The format takes one string, which the caller vouches for.
        unsafe { bindings::kasprintf(bindings::GFP_KERNEL, format, (*device).kobj.name) }
    }
}

impl Drop for Class {
    fn drop(&mut self) {
        // SAFETY: It is ours by the type invariant, and each of its nodes held a reference to it.
        unsafe { bindings::class_destroy(self.0) }
    }
}

/// A range of device numbers for nodes of one kind.
///
/// # Invariants
///
/// The `size` numbers from `first` are allocated until `drop`.
pub struct Family<T> {
    name: &'static CStr,
    first: bindings::dev_t,
    size: u32,
    groups: Groups,
    class: Arc<Class>,
    _files: PhantomData<fn() -> T>,
}

impl<T: Operations> Family<T> {
    /// Allocates numbers for `size` nodes, which will be named `name` and a number.
    pub fn new(class: Arc<Class>, name: &'static CStr, size: u32) -> Result<Self> {
        let groups = Groups::new::<T>()?;
        let mut first = 0;
        // SAFETY: Both pointers are valid for the call.
        to_result(unsafe {
            bindings::alloc_chrdev_region(&mut first, 0, size, name.as_char_ptr())
        })?;
        Ok(Self {
            name,
            first,
            size,
            groups,
            class,
            _files: PhantomData,
        })
    }
}

impl<T> Drop for Family<T> {
    fn drop(&mut self) {
        // SAFETY: The numbers are ours by the type invariant.
        unsafe { bindings::unregister_chrdev_region(self.first, self.size) }
    }
}

/// What a node's open files keep alive: `cdev` holds `device`, whose release frees all of this.
struct Shared<T: Operations> {
    device: Opaque<bindings::device>,
    cdev: Opaque<bindings::cdev>,
    target: T::Target,
}

impl<T: Operations> Shared<T> {
    /// # Safety
    ///
    /// `device` must be that of a `Shared<T>`.
    unsafe fn of_device(device: *mut bindings::device) -> *mut Self {
        // SAFETY: The caller vouches for the container.
        unsafe { container_of!(Opaque::cast_from(device), Self, device) }.cast_mut()
    }

    /// Context: a task that may sleep.
    ///
    /// # Safety
    ///
    /// Only the driver core may call it, for the last reference to a `Shared<T>`'s device.
    unsafe extern "C" fn release(device: *mut bindings::device) {
        // SAFETY: `Node::new` leaked the box, and nothing refers to it any more.
        drop(unsafe { KBox::from_raw(Self::of_device(device)) });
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

impl<T: Operations> Node<T> {
    /// Adds the node `number` of `family`. Its files are opened on `target`.
    pub fn new(
        family: &Arc<Family<T>>,
        number: u32,
        parent: Option<&Device>,
        target: T::Target,
    ) -> Result<Self> {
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
        let operations = Table::<T>::get();
        // SAFETY: Both structs are zeroed, in their final place and not yet shared. The class and
        // the groups last until `drop` has deleted the device. `Device` is transparent, and
        // adding takes a reference to the parent.
        unsafe {
            bindings::device_initialize(device);
            (*device).release = Some(Shared::<T>::release);
            (*device).class = family.class.0;
            (*device).groups = family.groups.as_raw();
            (*device).devt = family.first + number;
            (*device).parent = parent.map_or(ptr::null(), ptr::from_ref).cast_mut().cast();
            bindings::cdev_init(cdev, operations);
            (*cdev).owner = operations.owner;
        }
        let (format, name) = (c"%s%u".as_char_ptr(), family.name.as_char_ptr());
        // SAFETY: The device is initialised, and the arguments match the format.
        to_result(unsafe { bindings::dev_set_name(device, format, name, number) })
            // SAFETY: Both are initialised and in one allocation, which the device's release frees.
            .and_then(|()| to_result(unsafe { bindings::cdev_device_add(cdev, device) }))
            // SAFETY: This gives up the reference that initialising made.
            .inspect_err(|_| unsafe { bindings::put_device(device) })?;
        Ok(Self {
            shared: shared.into(),
            _family: family.clone(),
        })
    }
}

impl<T: Operations> Drop for Node<T> {
    fn drop(&mut self) {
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
