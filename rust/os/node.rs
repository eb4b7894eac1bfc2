// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A device node that anyone may open, and that only answers ioctls.
//!
//! The `kernel` crate's registration can set neither a mode nor a path, and has no data.

use core::marker::PhantomData;
use kernel::{
    bindings, container_of,
    error::to_result,
    fs::File,
    miscdevice::{MiscDevice, MiscDeviceOptions, MiscDeviceRegistration},
    prelude::*,
    sync::{Arc, ArcBorrow},
    types::Opaque,
    uaccess::UserPtr,
    ModuleMetadata,
};

const ANYONE: u16 = 0o666;

/// Answers the ioctls of a [`PublicNode`].
pub trait Ioctls: Send + Sync + 'static {
    /// The module that an open file holds.
    type Owner: ModuleMetadata;

    /// Context: a task that may sleep, of 32 or 64 bits.
    fn ioctl(&self, command: u32, argument: UserPtr) -> Result;
}

struct Entry<T> {
    raw: Opaque<bindings::miscdevice>,
    handler: Arc<T>,
}

/// Only [`PublicNode`] registers this.
struct Operations<T>(PhantomData<T>);

#[vtable]
impl<T: Ioctls> MiscDevice for Operations<T> {
    type OwnerModule = T::Owner;
    type Ptr = Arc<T>;

    fn open(_: &File, misc: &MiscDeviceRegistration<Self>) -> Result<Arc<T>> {
        // SAFETY: The device is the `raw` of an entry, whose deregistration waits for this call.
        let entry = unsafe { &*container_of!(Opaque::cast_from(misc.as_raw()), Entry<T>, raw) };
        Ok(entry.handler.clone())
    }

    fn ioctl(handler: ArcBorrow<'_, T>, _: &File, command: u32, argument: usize) -> Result<isize> {
        handler.ioctl(command, UserPtr::from_addr(argument))?;
        Ok(0)
    }
}

/// A node that exists until this is dropped, which waits until nothing holds the module.
///
/// # Invariants
///
/// The entry is registered.
pub struct PublicNode<T: Ioctls>(Pin<KBox<Entry<T>>>);

// SAFETY: Any task may deregister a device, and `T` is `Send` and `Sync`.
unsafe impl<T: Ioctls> Send for PublicNode<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Ioctls> Sync for PublicNode<T> {}

impl<T: Ioctls> PublicNode<T> {
    /// Makes `/dev/path`, which sysfs calls `name`.
    pub fn register(name: &'static CStr, path: &'static CStr, handler: Arc<T>) -> Result<Self> {
        let raw = Opaque::new(bindings::miscdevice {
            nodename: path.as_char_ptr(),
            mode: ANYONE,
            ..MiscDeviceOptions { name }.into_raw::<Operations<T>>()
        });
        let entry = KBox::pin(Entry { raw, handler }, GFP_KERNEL)?;
        // SAFETY: The struct is pinned, and `drop` deregisters it before it is freed.
        to_result(unsafe { bindings::misc_register(entry.raw.get()) })?;
        Ok(Self(entry))
    }
}

impl<T: Ioctls> Drop for PublicNode<T> {
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariant.
        unsafe { bindings::misc_deregister(self.0.raw.get()) };
        crate::module::wait_until_unused();
    }
}
