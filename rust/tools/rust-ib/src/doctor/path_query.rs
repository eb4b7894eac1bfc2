// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Has the kernel ask the SA for a path, as it does for a new connection.
//!
//! rdma_cm's device is open to all users. librdmacm would need a verbs provider too.

use ib_sys::ucma::*;
use std::{
    fs::File,
    io::{self, Write},
    time::Duration,
};
use zerocopy::{
    big_endian::{U128, U16},
    FromZeros, Immutable, IntoBytes,
};

const DEVICE: &str = "/dev/infiniband/rdma_cm";

/// `struct sockaddr_ib`, which the kernel's headers for programs lack.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct SockaddrIb {
    family: u16,
    pkey: U16,
    flow_info: u32,
    gid: U128,
    service_id: u64,
    service_id_mask: u64,
    scope_id: u64,
}

fn address(gid: u128, pkey: u16) -> __kernel_sockaddr_storage {
    let address = SockaddrIb {
        family: libc::AF_IB as u16,
        pkey: pkey.into(),
        gid: gid.into(),
        ..SockaddrIb::default()
    };
    let mut storage = __kernel_sockaddr_storage::new_zeroed();
    storage.as_mut_bytes()[..size_of::<SockaddrIb>()].copy_from_slice(address.as_bytes());
    storage
}

/// Closing it destroys its ids.
struct Channel(File);

impl Channel {
    /// # Safety
    ///
    /// If the command has a response, `request` must name `room` bytes that are free to be written.
    unsafe fn call<T>(&mut self, cmd: u32, request: T, room: usize) -> io::Result<()>
    where
        T: IntoBytes + Immutable,
    {
        let header = rdma_ucm_cmd_hdr {
            cmd,
            in_: size_of::<T>() as u16,
            out: room as u16,
        };
        (self.0).write_all(&[header.as_bytes(), request.as_bytes()].concat())
    }

    fn create_id(&mut self) -> io::Result<u32> {
        let mut created = rdma_ucm_create_id_resp::default();
        let request = rdma_ucm_create_id {
            // With 0, the kernel would drop the id's events.
            uid: 1,
            response: &raw mut created as u64,
            ps: RDMA_PS_IB as u16,
            ..Default::default()
        };
        // SAFETY: The request names `created`, for which any bytes are valid.
        unsafe { self.call(RDMA_USER_CM_CMD_CREATE_ID, request, size_of_val(&created)) }?;
        Ok(created.id)
    }

    /// Waits for the outcome of a step: 0, or an errno.
    fn outcome(&mut self) -> io::Result<i32> {
        let mut event = rdma_ucm_event_resp::default();
        let request = rdma_ucm_get_event {
            response: &raw mut event as u64,
        };
        // SAFETY: The request names `event`, for which any bytes are valid.
        unsafe { self.call(RDMA_USER_CM_CMD_GET_EVENT, request, size_of_val(&event)) }?;
        Ok(event.status.wrapping_neg() as i32)
    }
}

#[derive(Clone, Copy)]
pub enum Answer {
    Path,
    /// By the SA, or by the kernel of a host whose manager has ended. The status is not passed on.
    Refused,
    None,
}

/// Asks for the path from the port with `gid` to itself.
pub fn ask(gid: u128, pkey: u16, timeout: Duration) -> io::Result<Answer> {
    let mut channel = Channel(File::options().read(true).write(true).open(DEVICE)?);
    let id = channel.create_id()?;
    let timeout_ms = timeout.as_millis().min(i32::MAX as u128) as u32;
    let ends = rdma_ucm_resolve_addr {
        id,
        timeout_ms,
        src_size: size_of::<SockaddrIb>() as u16,
        dst_size: size_of::<SockaddrIb>() as u16,
        reserved: 0,
        src_addr: address(gid, pkey),
        dst_addr: address(gid, pkey),
    };
    // SAFETY: This command has no response.
    unsafe { channel.call(RDMA_USER_CM_CMD_RESOLVE_ADDR, ends, 0) }?;
    // If that step has failed, so does the next.
    channel.outcome()?;
    let route = rdma_ucm_resolve_route { id, timeout_ms };
    // SAFETY: Nor has this one.
    unsafe { channel.call(RDMA_USER_CM_CMD_RESOLVE_ROUTE, route, 0) }?;
    match channel.outcome()? {
        0 => Ok(Answer::Path),
        libc::EINVAL => Ok(Answer::Refused),
        libc::ETIMEDOUT => Ok(Answer::None),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}
