// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The core's calls for registering memory.
//!
//! The core keeps a pointer for each registration. It is made from the key and points nowhere, so
//! that a socket can hold one for as long as it likes.

use crate::{
    keys::FreedKey,
    pages::OfferedPages,
    transport::{registered, Connection, Invalidation, Transport},
};
use kernel::prelude::*;
use os::{
    bindings, is_traced,
    net::{self, Address},
    series::EOPNOTSUPP,
    trace,
};

/// Keeps the pointer for key 0 from being null.
const HANDLE_BIT: usize = 1 << 32;

/// Context: that of [`Transport::get_mr`].
///
/// # Safety
///
/// Only the core may call it, for a socket that is bound to `T`, with the pages that it has pinned.
pub(super) unsafe extern "C" fn get_mr<T: Transport>(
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
                ip: net::from_in6(*bindings::rust_ib_rds_bound_address(socket)),
                scope: bindings::rust_ib_rds_bound_scope(socket),
            };
            let pages = OfferedPages::new(entries, count, start as usize, length as usize)?;
            (registered::<T>().ok_or(ENODEV)?, address, pages)
        };
        // SAFETY: It is null or the socket's, and so of `T`, and lasts for as long as the socket.
        let connection =
            unsafe { (!connection.is_null()).then(|| Connection::from_raw(connection)) };
        let given = T::get_mr(transport, address, connection, pages)
            .map_err(|(error, _)| error)?
            .get();
        // SAFETY: It is valid for writes.
        unsafe { key.write(given) };
        Ok(given)
    };
    let result = register();
    if is_traced!(rust_ib_mr_register) {
        let error = result.err().map_or(0, Error::to_errno);
        // SAFETY: It takes only numbers.
        unsafe { trace!(rust_ib_mr_register(length, result.unwrap_or(0), error)) };
    }
    result.map_or_else(Error::to_ptr, |key| {
        (key as usize | HANDLE_BIT) as *mut c_void
    })
}

/// Context: that of [`Transport::sync_mr`].
///
/// # Safety
///
/// Only the core may call it, with a result of `get_mr`.
pub(super) unsafe extern "C" fn sync_mr<T: Transport>(handle: *mut c_void, direction: c_int) {
    // SAFETY: A socket or a connection holds the registration.
    if let Some(transport) = unsafe { registered::<T>() } {
        let for_device = direction == bindings::DMA_TO_DEVICE as c_int;
        transport.sync_mr(handle as u32, for_device);
    }
}

/// Context: any.  The core does not say which, so the preemption count must.
///
/// # Safety
///
/// Only the core may call it, once, with a result of `get_mr`.
pub(super) unsafe extern "C" fn free_mr<T: Transport>(handle: *mut c_void, invalidate: c_int) {
    // SAFETY: A socket or a connection held the registration, and the context can always be read.
    let (transport, may_sleep) = unsafe { (registered::<T>(), bindings::rust_ib_may_sleep()) };
    if is_traced!(rust_ib_mr_free) {
        // SAFETY: It takes only numbers.
        unsafe { trace!(rust_ib_mr_free(handle as u32, invalidate != 0)) };
    }
    let invalidation = match (invalidate, may_sleep) {
        (0, _) => Invalidation::Lazy,
        (_, false) => Invalidation::Soon,
        (_, true) => Invalidation::Now,
    };
    if let Some(transport) = transport {
        transport.free_mr(FreedKey(handle as u32), invalidation);
    }
}

/// Context: that of [`Transport::flush_mrs`].
///
/// # Safety
///
/// Only the core may call it, for a socket that is bound to `T`.
pub(super) unsafe extern "C" fn flush_mrs<T: Transport>() {
    // SAFETY: The socket holds the module.
    if let Some(transport) = unsafe { registered::<T>() } {
        transport.flush_mrs();
    }
}
