// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The `RDS_INFO_IB_CONNECTIONS` records, and their IPv6 twins.

use crate::{
    series::fields::conn,
    transport::{registered, Connection, PathInfo, Transport},
};
use core::net::IpAddr;
use kernel::prelude::*;
use os::{bindings, net};

/// The two kinds of record.
pub(super) trait Record {
    const OPTION: u32;

    /// Sets the fields of a zeroed record, leaving its padding alone. Returns false if the
    /// connection does not belong in this list.
    fn fill(&mut self, ends: [IpAddr; 2], tos: u8, path: &PathInfo) -> bool;
}

macro_rules! fill_common {
    ($record:ident, $tos:ident, $path:ident) => {
        [$record.src_gid, $record.dst_gid] = $path.gids;
        $record.max_send_wr = $path.max_send_wr;
        $record.max_recv_wr = $path.max_recv_wr;
        $record.max_send_sge = $path.max_send_sge;
        $record.rdma_mr_max = $path.rdma_mr_max;
        $record.rdma_mr_size = $path.rdma_mr_size;
        ($record.tos, $record.sl) = ($tos, $path.sl);
    };
}

impl Record for bindings::rds_info_rdma_connection {
    const OPTION: u32 = bindings::RDS_INFO_IB_CONNECTIONS;

    fn fill(&mut self, ends: [IpAddr; 2], tos: u8, path: &PathInfo) -> bool {
        let [IpAddr::V4(local), IpAddr::V4(remote)] = ends else {
            return false;
        };
        [self.src_addr, self.dst_addr] = [local, remote].map(|ip| u32::from_ne_bytes(ip.octets()));
        fill_common!(self, tos, path);
        true
    }
}

impl Record for bindings::rds6_info_rdma_connection {
    const OPTION: u32 = bindings::RDS6_INFO_IB_CONNECTIONS;

    fn fill(&mut self, ends: [IpAddr; 2], tos: u8, path: &PathInfo) -> bool {
        [self.src_addr, self.dst_addr] = ends.map(net::to_in6);
        fill_common!(self, tos, path);
        true
    }
}

/// Context: under the RCU read lock.
///
/// # Safety
///
/// Only the core may call it, within `list`, with a connection of any transport and a zeroed `R`.
unsafe extern "C" fn visit<T: Transport, R: Record>(
    raw: *mut bindings::rds_connection,
    record: *mut c_void,
) -> c_int {
    // SAFETY: The transport deregisters `list` before it goes, and the read lock keeps the
    // connection. Its table tells whether it is ours.
    let (connection, record) = unsafe {
        if !registered::<T>().is_some_and(|transport| transport.is_table(*conn::c_trans(raw))) {
            return 0;
        }
        (Connection::<T>::from_raw(raw), &mut *record.cast::<R>())
    };
    let ends = [connection.local().ip, connection.remote().ip];
    let filled = record.fill(ends, connection.tos(), &T::describe(connection));
    filled.into()
}

/// Context: a task in `getsockopt`.
///
/// # Safety
///
/// Only the core may call it.
unsafe extern "C" fn list<T: Transport, R: Record>(
    socket: *mut bindings::socket,
    room: c_uint,
    to: *mut bindings::rds_info_iterator,
    lengths: *mut bindings::rds_info_lengths,
) {
    let mut record = core::mem::MaybeUninit::<(u64, R)>::uninit();
    // SAFETY: The arguments are the core's, and the buffer has room for a record, aligned.
    unsafe {
        let (buffer, size) = (record.as_mut_ptr().cast(), size_of::<R>());
        bindings::rds_for_each_conn_info(
            socket,
            room,
            to,
            lengths,
            Some(visit::<T, R>),
            buffer,
            size,
        )
    }
}

/// Each socket option, with the function that serves it.
pub(super) fn options<T: Transport>() -> [(c_int, bindings::rds_info_func); 2] {
    fn option<T: Transport, R: Record>() -> (c_int, bindings::rds_info_func) {
        (R::OPTION as c_int, Some(list::<T, R>))
    }
    [
        option::<T, bindings::rds_info_rdma_connection>(),
        option::<T, bindings::rds6_info_rdma_connection>(),
    ]
}
