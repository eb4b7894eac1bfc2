// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The table through which the RDS core calls a [`Transport`].

use crate::{
    connection::State,
    incoming, memory,
    operation::{Offered, Part},
    outgoing::Outgoing,
    series::fields::{conn, cp, AtomicOp, RdmaOp},
    transport::{registered, Connection, Registered, Transport},
};
use kernel::{error::from_result, prelude::*, sync::atomic::Relaxed};
use os::{
    bindings,
    net::{self, Address},
    series::{EADDRNOTAVAIL, EPROTOTYPE},
};

/// The name that `rds-info` prints, and that programs look for.
const NAME: &[u8] = b"infiniband";

/// The core stops the kernel at a longer one.
const LONGEST_COUNTER_NAME: usize = 31;

pub(super) fn table<T: Transport>() -> bindings::rds_transport {
    let mut table = bindings::rds_transport {
        t_owner: os::module::this(),
        t_type: bindings::RDS_TRANS_IB,
        laddr_check: Some(laddr_check::<T>),
        conn_alloc: Some(conn_alloc::<T>),
        conn_free: Some(conn_free::<T>),
        conn_path_connect: Some(connect::<T>),
        conn_path_shutdown: Some(shutdown::<T>),
        xmit: Some(xmit::<T>),
        xmit_path_complete: Some(xmit_path_complete::<T>),
        xmit_rdma: Some(xmit_rdma::<T>),
        xmit_atomic: Some(xmit_atomic::<T>),
        recv_path: Some(recv_path::<T>),
        get_mr: Some(memory::get_mr::<T>),
        sync_mr: Some(memory::sync_mr::<T>),
        free_mr: Some(memory::free_mr::<T>),
        flush_mrs: Some(memory::flush_mrs::<T>),
        inc_copy_to_user: Some(incoming::copy_to_user::<T>),
        inc_free: Some(incoming::free::<T>),
        stats_info_copy: Some(copy_counters::<T>),
        t_unloading: Some(is_unloading::<T>),
        get_tos_map: Some(map_tos),
        ..Default::default()
    };
    for (to, from) in table.t_name.iter_mut().zip(NAME) {
        *to = *from;
    }
    table
}

/// Context: that of [`Transport::laddr_check`].
///
/// # Safety
///
/// Only the core may call it, with a valid address.
unsafe extern "C" fn laddr_check<T: Transport>(
    net: *mut bindings::net,
    ip: *const bindings::in6_addr,
    scope: u32,
) -> c_int {
    // SAFETY: The address is valid, and this is such a callback.
    let (ip, transport) = unsafe { (net::from_in6(*ip), registered::<T>()) };
    match transport {
        Some(transport) if net != transport.net.as_raw() => EPROTOTYPE.to_errno(),
        Some(transport) if transport.laddr_check(Address { ip, scope }) => 0,
        _ => EADDRNOTAVAIL.to_errno(),
    }
}

/// Context: atomic.
///
/// # Safety
///
/// Only the core may call it, once for each new connection of `T`.
unsafe extern "C" fn conn_alloc<T: Transport>(
    raw: *mut bindings::rds_connection,
    _: bindings::gfp_t,
) -> c_int {
    from_result(|| {
        // SAFETY: The connection is valid, and has its transport.
        let transport = unsafe { Registered::<T>::of(raw) };
        let connection = Connection::<T>::new(raw, transport.origin());
        let connection = KBox::try_pin_init(connection, GFP_ATOMIC)?;
        // SAFETY: The connection has its one path, and nothing else sees it yet. The box stays in
        // place until `conn_free` has unlisted it.
        unsafe {
            transport.list(&connection)?;
            // Only with this does an address get a second end for talking to itself. The core
            // leaves it clear if the address happens to be away just now.
            if connection.local() == connection.remote() {
                conn::set_c_loopback(raw);
            }
            let connection = KBox::into_raw(Pin::into_inner_unchecked(connection));
            // INVARIANT: This ties the two halves of the connection together.
            *cp::cp_transport_data(*conn::c_path(raw)) = connection.cast();
        }
        Ok(0)
    })
}

/// Context: a task that may sleep, or, for a connection that lost a race to be created, under a
/// spinlock with interrupts off.
///
/// # Safety
///
/// Only the core may call it, once, with what `conn_alloc` stored.
unsafe extern "C" fn conn_free<T: Transport>(data: *mut c_void) {
    let connection = data.cast::<Connection<T>>();
    // SAFETY: The core frees its half only after this call. Either nothing has seen the
    // connection, or unloading has waited for all loans. Off the list, the box is ours alone.
    unsafe {
        (*connection).transport().unlist(&*connection);
        drop(KBox::from_raw(connection));
    }
}

/// Context: that of [`Transport::connect`].
///
/// # Safety
///
/// Only the core may call it, with a path of `T`.
unsafe extern "C" fn connect<T: Transport>(path: *mut bindings::rds_conn_path) -> c_int {
    // SAFETY: Destroying the connection waits for its workqueue.
    let connection = unsafe { Connection::<T>::from_raw(*cp::cp_conn(path)) };
    connection.mark_in_use();
    connection.trace_state(c"connecting");
    T::connect(connection);
    // An error would have the core try again without a shutdown.
    0
}

/// Context: that of [`Transport::shutdown`].
///
/// # Safety
///
/// Only the core may call it, with a path of `T`.
unsafe extern "C" fn shutdown<T: Transport>(path: *mut bindings::rds_conn_path) {
    // SAFETY: Destroying the connection waits for its workqueue.
    let connection = unsafe { Connection::<T>::from_raw(*cp::cp_conn(path)) };
    // Destroying repeats the shutdown, while other connections are being freed.
    if !connection.transport().unloading.is_quiescent() {
        connection.trace_state(c"closing");
        T::shutdown(connection);
        connection.users.wait();
        connection.trace_state(c"down");
    }
    // SAFETY: The core holds the transmit bit, and with it the message that it was sending.
    unsafe {
        // The core would take it for resent, and then drop it for having a read or a write.
        let message = *cp::cp_xmit_rm(path);
        if !message.is_null() && Part::has_unstarted_rdma(message) {
            bindings::rust_ib_rds_requeue(path, message);
        }
    }
    if connection.is_hurried.xchg(false, Relaxed) {
        // SAFETY: The core divides by the delay unless it has just found it to be 0. It does that
        // after this call and in this task, so the store cannot come between.
        unsafe { bindings::rust_ib_rds_forget_delay(path) };
    }
}

/// Context: that of [`Transport::xmit`].
///
/// # Safety
///
/// Only the core may call it, with a connection of `T` and its position in `message`.
unsafe extern "C" fn xmit<T: Transport>(
    raw: *mut bindings::rds_connection,
    message: *mut bindings::rds_message,
    header_offset: c_uint,
    entry: c_uint,
    offset: c_uint,
) -> c_int {
    // SAFETY: The core holds the connection's transmit bit and the message during the call.
    let (connection, mut message) = unsafe {
        let message = Outgoing::new(message, header_offset != 0, entry as usize, offset as usize);
        (Connection::<T>::from_raw(raw), message)
    };
    message.release_registration();
    from_result(|| {
        T::xmit(connection, &mut message)?;
        match message.consumed() {
            // 0 would have the core spin, and this has it wait.
            0 => Err(ENOMEM),
            consumed => Ok(consumed.try_into()?),
        }
    })
}

/// Context: that of [`Transport::xmit_path_complete`].
///
/// # Safety
///
/// Only the core may call it, with a path of `T`.
unsafe extern "C" fn xmit_path_complete<T: Transport>(path: *mut bindings::rds_conn_path) {
    // SAFETY: The core holds the connection's transmit bit during the call.
    T::xmit_path_complete(unsafe { Connection::<T>::from_raw(*cp::cp_conn(path)) });
}

/// # Safety
///
/// The arguments must be those of the core's call to transmit an operation on a connection of `T`.
unsafe fn xmit_op<T: Transport>(raw: *mut bindings::rds_connection, part: Part) -> c_int {
    // SAFETY: The core holds the connection's transmit bit and the message during the call.
    unsafe {
        let connection = Connection::<T>::from_raw(raw);
        if let Some(offered) =
            Offered::new(part, &connection.messages, &connection.transport().held)
        {
            T::xmit_rdma(connection, offered);
        }
        // The message of one that failed at once must not follow it.
        if part.was_accepted() && connection.state() == State::Up {
            0
        } else {
            ENOMEM.to_errno()
        }
    }
}

/// Context: that of [`Transport::xmit_rdma`].
///
/// # Safety
///
/// Only the core may call it, with a connection of `T`.
unsafe extern "C" fn xmit_rdma<T: Transport>(
    raw: *mut bindings::rds_connection,
    op: *mut RdmaOp,
) -> c_int {
    // SAFETY: This is such a call.
    unsafe { xmit_op::<T>(raw, Part::Rdma(op)) }
}

/// Context: that of [`Transport::xmit_rdma`].
///
/// # Safety
///
/// Only the core may call it, with a connection of `T`.
unsafe extern "C" fn xmit_atomic<T: Transport>(
    raw: *mut bindings::rds_connection,
    op: *mut AtomicOp,
) -> c_int {
    // SAFETY: This is such a call.
    unsafe { xmit_op::<T>(raw, Part::Atomic(op)) }
}

/// Context: that of [`Transport::recv_path`].
///
/// # Safety
///
/// Only the core may call it, with a path of `T`.
unsafe extern "C" fn recv_path<T: Transport>(path: *mut bindings::rds_conn_path) -> c_int {
    // SAFETY: Destroying the connection waits for its workqueue.
    T::recv_path(unsafe { Connection::<T>::from_raw(*cp::cp_conn(path)) });
    0
}

/// Context: that of [`Transport::counters`].
///
/// # Safety
///
/// Only the core may call it, with room in `to` for `room` counters.
unsafe extern "C" fn copy_counters<T: Transport>(
    to: *mut bindings::rds_info_iterator,
    room: c_uint,
) -> c_uint {
    // SAFETY: The core calls this through the slot.
    let Some(transport) = (unsafe { registered::<T>() }) else {
        return 0;
    };
    let mut count = 0;
    transport.counters(|name, mut value| {
        if name.count_bytes() > LONGEST_COUNTER_NAME {
            return;
        }
        count += 1;
        if count <= room {
            // SAFETY: There is room for this one, and its name is short enough.
            unsafe { bindings::rds_stats_info_copy(to, &mut value, &name.as_char_ptr(), 1) };
        }
    });
    count
}

/// Context: any.
///
/// # Safety
///
/// Only the core may call it, with a connection of `T`.
unsafe extern "C" fn is_unloading<T: Transport>(raw: *mut bindings::rds_connection) -> bool {
    // SAFETY: The connection is valid during the call, and has its transport.
    unsafe { Registered::<T>::of(raw) }.is_unloading()
}

/// Every type of service that a socket asks for is used as it is.
///
/// Context: a task in `ioctl`.
extern "C" fn map_tos(tos: u8) -> u8 {
    tos
}
