// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The core's calls for registering memory.
//!
//! The core keeps a pointer for each registration. It is made from the key and points nowhere, so
//! that a socket can hold one for as long as it likes.

use super::{callbacks::registered, Connection, Transport};
use crate::{
    address::{self, Address},
    bindings,
    mr::{OfferedPages, Refused},
};
use kernel::prelude::*;

/// Keeps the pointer for key 0 from being null.
const HANDLE_BIT: usize = 1 << 32;

/// How soon a freed registration must stop working.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revocation {
    /// Before the call returns. The caller may sleep.
    Now,
    /// As soon as can be. The caller must not sleep.
    Soon,
    /// When it suits. The caller must not sleep.
    Lazy,
}

/// Context: that of [`Transport::register`].
///
/// # Safety
///
/// Only the core may call it, for a socket that is bound to `T`, with the pages that it has pinned.
pub(super) unsafe extern "C" fn register<T: Transport>(
    entries: *mut bindings::scatterlist,
    count: c_ulong,
    socket: *mut bindings::rds_sock,
    key: *mut u32,
    connection: *mut bindings::rds_connection,
    start: u64,
    length: u64,
    on_demand: c_int,
) -> *mut c_void {
    let register = || {
        if on_demand != bindings::ODP_NOT_NEEDED as c_int {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The socket holds the module, and its address no longer changes. The array and
        // its pins are the transport's to take.
        let (transport, address, pages) = unsafe {
            let address = Address {
                ip: address::from_in6(*bindings::rust_ib_rds_bound_address(socket)),
                scope: bindings::rust_ib_rds_bound_scope(socket),
            };
            let pages = OfferedPages::new(entries, count, start as usize, length as usize)?;
            (registered::<T>().ok_or(ENODEV)?, address, pages)
        };
        // SAFETY: It is null or the socket's, and so of `T`, and lasts for as long as the socket.
        let connection =
            unsafe { (!connection.is_null()).then(|| Connection::from_raw(connection)) };
        let given = T::register(transport, address, connection, pages)
            .map_err(|Refused(error, _)| error)?;
        // SAFETY: It is valid for writes.
        unsafe { key.write(given) };
        Ok((given as usize | HANDLE_BIT) as *mut c_void)
    };
    register().unwrap_or_else(Error::to_ptr)
}

/// Context: that of [`Transport::sync_memory`].
///
/// # Safety
///
/// Only the core may call it, with a result of `register`.
pub(super) unsafe extern "C" fn sync<T: Transport>(handle: *mut c_void, direction: c_int) {
    // SAFETY: A socket or a connection holds the registration.
    if let Some(transport) = unsafe { registered::<T>() } {
        let for_device = direction == bindings::DMA_TO_DEVICE as c_int;
        transport.sync_memory(handle as u32, for_device);
    }
}

/// Context: any. A task that calls it with bottom halves on may sleep, as the core assumes too.
///
/// # Safety
///
/// Only the core may call it, once, with a result of `register`.
pub(super) unsafe extern "C" fn free<T: Transport>(handle: *mut c_void, invalidate: c_int) {
    // SAFETY: A socket or a connection held the registration, and the context can always be read.
    let (transport, in_interrupt) =
        unsafe { (registered::<T>(), bindings::rust_ib_in_interrupt()) };
    let revocation = match (invalidate, in_interrupt) {
        (0, _) => Revocation::Lazy,
        (_, true) => Revocation::Soon,
        (_, false) => Revocation::Now,
    };
    if let Some(transport) = transport {
        transport.free_memory(handle as u32, revocation);
    }
}

/// Context: that of [`Transport::flush_memory`].
///
/// # Safety
///
/// Only the core may call it, for a socket that is bound to `T`.
pub(super) unsafe extern "C" fn flush<T: Transport>() {
    // SAFETY: The socket holds the module.
    if let Some(transport) = unsafe { registered::<T>() } {
        transport.flush_memory();
    }
}
