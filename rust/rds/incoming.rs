// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A message on its way to a socket.

use crate::{
    series::{
        self,
        fields::{conn, inc, USERCOPY_OFFSET},
    },
    transport::{Connection, Payload, Transport},
    HEADER_SIZE,
};
use core::alloc::Layout;
use kernel::{
    container_of,
    iov::IovIterDest,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu,
    },
    types::Opaque,
};
use os::{bindings, loan::Loan, slab::Slab};

/// The latency stamps that are the transport's to set.
const HEADER_STAMP: usize = bindings::RDS_MSG_RX_HDR as usize;
const START_STAMP: usize = bindings::RDS_MSG_RX_START as usize;

/// What the core's reference count owns.
#[repr(C)]
struct Inner<T: Transport> {
    raw: Opaque<bindings::rds_incoming>,
    connection: Loan<Connection<T>>,
    holds_module: Atomic<bool>,
    payload: T::Payload,
}

/// The cache for a transport's messages.
pub(super) fn cache<T: Transport>() -> Result<Slab> {
    Slab::new(
        c"rust_ib_incoming",
        Layout::new::<Inner<T>>(),
        USERCOPY_OFFSET,
    )
}

/// A message that is being received. It may be made and dropped in any context.
///
/// # Invariants
///
/// It holds the only reference to an initialised `Inner` from the transport's cache.
pub struct Incoming<T: Transport>(*mut Inner<T>);

// SAFETY: It owns its message, whose parts are `Send`.
unsafe impl<T: Transport> Send for Incoming<T> {}

impl<T: Transport> Incoming<T> {
    /// Starts a message, without sleeping. The core charges the socket what `header` says.
    #[inline]
    pub fn new(
        connection: &Connection<T>,
        header: [u8; HEADER_SIZE],
        payload: impl FnOnce() -> T::Payload,
    ) -> Result<Self> {
        let slab = &connection.transport().messages;
        let incoming = slab.allocate::<Inner<T>>()?.as_ptr();
        // SAFETY: The object is ours. The core sets the one remaining field on delivery.
        unsafe {
            (&raw mut (*incoming).connection).write(connection.lend_for_life());
            (&raw mut (*incoming).holds_module).write(Atomic::new(false));
            (&raw mut (*incoming).payload).write(payload());
            let (raw, conn) = ((*incoming).raw.get(), connection.as_raw());
            bindings::rds_inc_init(raw, conn, conn::c_faddr(conn));
            *inc::i_hdr(raw).cast() = header;
            series::screen(&mut *inc::i_hdr(raw));
            let now = bindings::rust_ib_local_clock();
            (*inc::i_rx_lat_trace(raw))[HEADER_STAMP] = now;
            (*inc::i_rx_lat_trace(raw))[START_STAMP] = now;
        }
        // INVARIANT: It was just initialised, with a count of one.
        Ok(Self(incoming))
    }

    /// The bytes so far.
    #[inline]
    pub fn payload(&mut self) -> &mut T::Payload {
        // SAFETY: Nothing else refers to the message, by the type invariant.
        unsafe { &mut (*self.0).payload }
    }

    /// Gives the message to its socket, if there is one and it is no duplicate.
    ///
    /// Context: a softirq, or a task that may sleep. To keep their order, a connection's messages
    /// must be delivered one at a time.
    #[inline]
    pub fn deliver(self) {
        // SAFETY: The message and its connection are valid. The core takes its own reference.
        unsafe {
            let (raw, conn) = ((*self.0).raw.get(), (*self.0).connection.as_raw());
            let (from, to) = (conn::c_faddr(conn), conn::c_laddr(conn));
            bindings::rds_recv_incoming(conn, from, to, raw, kernel::bindings::GFP_ATOMIC);
            // The socket may belong to another transport, and then does not hold this module. If
            // it is too late to hold it, unloading waits for the message instead.
            if bindings::rust_ib_refcount_read(inc::i_refcount(raw)) > 1 {
                let held = bindings::rust_ib_module_get();
                (*self.0).holds_module.store(held, Relaxed);
            }
        }
    }
}

impl<T: Transport> Drop for Incoming<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The reference is ours. The last one to go calls `free`.
        unsafe { bindings::rds_inc_put((*self.0).raw.get()) }
    }
}

/// Context: a task in `recvmsg`, which may sleep. Several may read one message at once.
///
/// # Safety
///
/// Only the core may call it, holding a reference to a message that `T` delivered.
pub(super) unsafe extern "C" fn copy_to_user<T: Transport>(
    raw: *mut bindings::rds_incoming,
    to: *mut bindings::iov_iter,
) -> c_int {
    // SAFETY: The message is an `Inner<T>` whose payload no longer changes.
    let incoming = unsafe { &*container_of!(Opaque::cast_from(raw), Inner<T>, raw) };
    // SAFETY: The iterator is a destination, and is ours during the call.
    let to = unsafe { IovIterDest::from_raw(to.cast()) };
    let mut copied = 0;
    let read = incoming.payload.read(|piece| {
        let wanted = piece.len().min(to.len());
        copied += wanted;
        if to.copy_to_iter(piece) == wanted {
            Ok(())
        } else {
            Err(EFAULT)
        }
    });
    if let Err(error) = read {
        return error.to_errno();
    }
    // SAFETY: It adds to a per-CPU counter.
    unsafe { bindings::rust_ib_rds_count_copy_to_user(copied as u64) };
    c_int::try_from(copied).unwrap_or(EMSGSIZE.to_errno())
}

/// Context: any.
///
/// # Safety
///
/// Only the core may call it, when the last reference to an `Inner<T>` has gone.
pub(super) unsafe extern "C" fn free<T: Transport>(raw: *mut bindings::rds_incoming) {
    // Unloading waits for a grace period after the last message, so this code stays mapped.
    let _rcu = rcu::read_lock();
    // SAFETY: `Incoming::new` made the object, and nothing else refers to it. The loan is given
    // back last, since it keeps the cache.
    unsafe {
        let incoming = container_of!(Opaque::cast_from(raw), Inner<T>, raw).cast_mut();
        let connection = (&raw const (*incoming).connection).read();
        (*incoming).payload.release(&connection);
        (&raw mut (*incoming).payload).drop_in_place();
        // `deliver` took this reference, before it put its own to the message.
        if (*incoming).holds_module.load(Relaxed) {
            bindings::rust_ib_module_put();
        }
        connection.transport().messages.free(incoming);
    }
}
