// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDS sockets.

use crate::{
    control::{Ancillary, Control, ControlBuffer, Received},
    sys::{self, SOL_RDS},
};
use anyhow::{ensure, Context, Result};
use libc::{c_int, socklen_t};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use std::{
    io::{self, IoSlice, IoSliceMut},
    mem,
    net::{SocketAddr, UdpSocket},
    os::fd::AsRawFd,
    ptr,
    time::Duration,
};

/// The largest message that RDS carries.
pub const MAX_MESSAGE_SIZE: usize = 1 << 20;

/// How long a silence lasts before it counts as a failure.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);

/// Enough for 128 notifications at once.
const CONTROL_BYTES: usize = 4096;

fn open() -> Result<Socket> {
    Socket::new(Domain::from(libc::AF_RDS), Type::SEQPACKET, None).context("opening an RDS socket")
}

fn checked(result: c_int) -> io::Result<()> {
    match result {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn transferred(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn header_for(data: *mut libc::iovec) -> libc::msghdr {
    libc::msghdr {
        msg_iov: data,
        msg_iovlen: 1,
        // SAFETY: It has only integers and pointers, which may all be zero.
        ..unsafe { mem::zeroed() }
    }
}

/// A bound socket. The calls for datagrams are the same as UDP's.
pub struct RdsSocket(UdpSocket);

impl RdsSocket {
    pub fn bind(address: SocketAddr, tos: u8) -> Result<Self> {
        let socket = open()?;
        socket
            .bind(&address.into())
            .with_context(|| format!("binding to {address}"))?;
        if tos != 0 {
            // SAFETY: The request reads one byte.
            checked(unsafe { libc::ioctl(socket.as_raw_fd(), sys::SIOCRDSSETTOS as _, &tos) })
                .context("setting the type of service")?;
        }
        let socket = Self(socket.into());
        socket.set_timeout(DEFAULT_TIMEOUT)?;
        Ok(socket)
    }

    /// How long a send or a receive may wait.
    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(timeout))?;
        self.0.set_write_timeout(Some(timeout))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Whether binding chose the InfiniBand transport, and not TCP or the loop.
    pub fn uses_rdma(&self) -> io::Result<bool> {
        let mut transport = [0; size_of::<c_int>()];
        get_option(&self.raw(), sys::SO_RDS_TRANSPORT, &mut transport).1?;
        Ok(c_int::from_ne_bytes(transport) == sys::RDS_TRANS_IB)
    }

    pub fn raw(&self) -> SockRef<'_> {
        SockRef::from(&self.0)
    }

    fn set_option<T>(&self, level: c_int, option: c_int, value: &T) -> io::Result<()> {
        let (place, size) = (ptr::from_ref(value).cast(), size_of::<T>() as socklen_t);
        // SAFETY: The kernel reads `value`. Pointers within it are the caller's to vouch for.
        checked(unsafe { libc::setsockopt(self.0.as_raw_fd(), level, option, place, size) })
    }

    /// Sets `RDS_RECVERR` or `RDS_CONG_MONITOR`.
    pub fn set_flag(&self, option: c_int, is_on: bool) -> io::Result<()> {
        self.set_option(SOL_RDS, option, &c_int::from(is_on))
    }

    pub fn set_rx_trace(&self, trace: sys::rds_rx_trace_so) -> io::Result<()> {
        self.set_option(SOL_RDS, sys::SO_RDS_MSG_RXPATH_LATENCY, &trace)
    }

    /// Registers memory with `RDS_GET_MR` or `RDS_GET_MR_FOR_DEST`, and returns its cookie.
    pub fn get_mr(&self, option: c_int, vec: sys::rds_iovec, flags: u64) -> io::Result<u64> {
        let mut cookie = 0u64;
        let cookie_addr = &raw mut cookie as u64;
        if option == sys::RDS_GET_MR_FOR_DEST {
            let arguments = sys::rds_get_mr_for_dest_args {
                // The RDS core ignores it.
                dest_addr: Default::default(),
                vec,
                cookie_addr,
                flags,
            };
            self.set_option(SOL_RDS, option, &arguments)?;
        } else {
            let arguments = sys::rds_get_mr_args {
                vec,
                cookie_addr,
                flags,
            };
            self.set_option(SOL_RDS, sys::RDS_GET_MR, &arguments)?;
        }
        Ok(cookie)
    }

    /// Frees an MR. Cookie 0 instead invalidates all that were freed.
    pub fn free_mr(&self, cookie: u64, flags: u64) -> io::Result<()> {
        let arguments = sys::rds_free_mr_args { cookie, flags };
        self.set_option(SOL_RDS, sys::RDS_FREE_MR, &arguments)
    }

    /// Makes the two buffers hold at least so many bytes. Only root may pass the system's limits.
    pub fn reserve(&self, send: usize, receive: usize) -> Result<()> {
        let buffers = [
            (send, libc::SO_SNDBUF, libc::SO_SNDBUFFORCE, "wmem_max"),
            (receive, libc::SO_RCVBUF, libc::SO_RCVBUFFORCE, "rmem_max"),
        ];
        for (bytes, option, forced, limit) in buffers {
            let suffices = || -> io::Result<bool> {
                let size = match option {
                    libc::SO_SNDBUF => self.raw().send_buffer_size()?,
                    _ => self.raw().recv_buffer_size()?,
                };
                // The kernel reports twice what it lets messages use.
                Ok(size / 2 >= bytes)
            };
            if !suffices()? {
                let value = c_int::try_from(bytes)?;
                self.set_option(libc::SOL_SOCKET, forced, &value)
                    .or_else(|_| self.set_option(libc::SOL_SOCKET, option, &value))?;
                ensure!(
                    suffices()?,
                    "run as root, or raise net.core.{limit} to {bytes}"
                );
            }
        }
        Ok(())
    }

    pub fn send(&self, message: &[u8], to: SocketAddr) -> Result<()> {
        // RDS refuses the MSG_NOSIGNAL that the standard library adds.
        let sent = self
            .raw()
            .send_to(message, &to.into())
            .with_context(|| format!("sending to {to}"))?;
        ensure!(
            sent == message.len(),
            "sent {sent} of {} bytes",
            message.len()
        );
        Ok(())
    }

    /// Receives the next message, which must be from `from`.
    pub fn receive<'a>(&self, buffer: &'a mut [u8], from: SocketAddr) -> Result<&'a [u8]> {
        let (length, sender) = self
            .0
            .recv_from(buffer)
            .with_context(|| format!("waiting for {from}"))?;
        let is_expected = (sender.ip(), sender.port()) == (from.ip(), from.port());
        ensure!(is_expected, "a message came from {sender}, not {from}");
        Ok(&buffer[..length])
    }

    /// Receives the next message from anyone.
    pub fn receive_any(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.recv_from(buffer)
    }

    pub fn send_with(
        &self,
        message: &[u8],
        control: Option<&Control>,
        to: SocketAddr,
        flags: c_int,
    ) -> io::Result<()> {
        let (to, mut data) = (SockAddr::from(to), IoSlice::new(message));
        let mut header = header_for(ptr::from_mut(&mut data).cast());
        (header.msg_name, header.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
        let mut buffer = ControlBuffer::default();
        if let Some(control) = control {
            control.attach(&mut header, &mut buffer);
        }
        // SAFETY: `header` points to locals that outlive the call, and an `IoSlice` is an `iovec`.
        transferred(unsafe { libc::sendmsg(self.0.as_raw_fd(), &header, flags) }).map(drop)
    }

    pub fn receive_with(&self, longest: usize) -> Result<Received> {
        let mut message = vec![0; longest];
        let mut control = vec![0u64; CONTROL_BYTES / size_of::<u64>()];
        let mut data = IoSliceMut::new(&mut message);
        let mut header = header_for(ptr::from_mut(&mut data).cast());
        header.msg_control = control.as_mut_ptr().cast();
        header.msg_controllen = CONTROL_BYTES;
        // SAFETY: `header` points to buffers of the sizes that it states, and an `IoSliceMut` is an
        // `iovec`.
        let length = transferred(unsafe { libc::recvmsg(self.0.as_raw_fd(), &mut header, 0) })?;
        ensure!(
            header.msg_flags & libc::MSG_TRUNC == 0,
            "a message is longer than {longest} bytes"
        );
        // SAFETY: The call has succeeded, and `control` is still there.
        let controls = unsafe { Ancillary::all_of(&header) }?;
        message.truncate(length);
        Ok(Received {
            message: (!controls.iter().any(Ancillary::is_notification)).then_some(message),
            controls,
        })
    }

    /// Waits until a message can be received.
    pub fn wait(&self) -> Result<()> {
        self.0.peek_from(&mut []).context("waiting for a message")?;
        Ok(())
    }

    /// Pings the host of an address. The answer shows that all earlier messages to it have arrived.
    pub fn ping(&self, mut kernel: SocketAddr) -> Result<()> {
        kernel.set_port(0);
        self.send(&[], kernel)?;
        self.receive(&mut [], kernel)?;
        Ok(())
    }
}

/// Returns the length of the value, which is also known if `value` is too short, and the result.
fn get_option(socket: &Socket, option: c_int, value: &mut [u8]) -> (usize, io::Result<usize>) {
    let mut length = socklen_t::try_from(value.len()).unwrap_or(socklen_t::MAX);
    let (file, place) = (socket.as_raw_fd(), value.as_mut_ptr().cast());
    // SAFETY: The option writes at most `length` bytes.
    let result = unsafe { libc::getsockopt(file, SOL_RDS, option, place, &mut length) };
    (length as usize, checked(result).map(|()| result as usize))
}

/// The records of one of the `RDS_INFO` options.
pub fn table(option: c_int) -> Result<Vec<Vec<u8>>> {
    let socket = open()?;
    let mut table = vec![0u8; 1 << 14];
    loop {
        match get_option(&socket, option, &mut table) {
            (length, Ok(each)) => {
                let records = table[..length].chunks_exact(each.max(1));
                return Ok(records.map(<[u8]>::to_vec).collect());
            }
            (length, Err(error)) if error.raw_os_error() == Some(libc::ENOSPC) => {
                table.resize(2 * length, 0);
            }
            (_, Err(error)) => return Err(error).context("reading a table of RDS"),
        }
    }
}

/// Whether an error is a send or a receive that has timed out.
pub fn is_timeout(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(
        kind,
        Some(io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
    )
}
