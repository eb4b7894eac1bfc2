// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDS sockets.

use anyhow::{ensure, Context, Result};
use libc::{c_int, socklen_t};
use socket2::{Domain, SockRef, Socket, Type};
use std::{
    io,
    net::{SocketAddr, UdpSocket},
    os::fd::AsRawFd,
    time::Duration,
};

/// The largest message that RDS carries.
pub const MAX_MESSAGE_SIZE: usize = 1 << 20;

/// How long a silence lasts before it counts as a failure.
const PATIENCE: Duration = Duration::from_secs(180);

pub const SOL_RDS: c_int = 276;
const SO_RDS_TRANSPORT: c_int = 8;
const TRANSPORT_IB: c_int = 0;
const SIOCRDSSETTOS: libc::c_ulong = 0x89e0;

fn open() -> Result<Socket> {
    Socket::new(Domain::from(libc::AF_RDS), Type::SEQPACKET, None).context("opening an RDS socket")
}

fn checked(result: c_int) -> io::Result<()> {
    match result {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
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
            checked(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCRDSSETTOS, &tos) })
                .context("setting the type of service")?;
        }
        let socket = Self(socket.into());
        socket.set_patience(PATIENCE)?;
        Ok(socket)
    }

    /// How long a send or a receive may wait.
    pub fn set_patience(&self, patience: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(patience))?;
        self.0.set_write_timeout(Some(patience))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Whether binding chose the InfiniBand transport, and not TCP or the loop.
    pub fn uses_rdma(&self) -> io::Result<bool> {
        let mut transport = [0; size_of::<c_int>()];
        get_option(&self.raw(), SO_RDS_TRANSPORT, &mut transport).1?;
        Ok(c_int::from_ne_bytes(transport) == TRANSPORT_IB)
    }

    pub fn raw(&self) -> SockRef<'_> {
        SockRef::from(&self.0)
    }

    pub fn set_option(&self, level: c_int, option: c_int, value: &[u8]) -> io::Result<()> {
        let (place, size) = (value.as_ptr().cast(), value.len() as socklen_t);
        // SAFETY: The kernel reads `value`. Pointers within it are the caller's to vouch for.
        checked(unsafe { libc::setsockopt(self.0.as_raw_fd(), level, option, place, size) })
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
                let value = c_int::try_from(bytes)?.to_ne_bytes();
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

/// Whether an error is a send or a receive running out of patience.
pub fn is_timeout(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(
        kind,
        Some(io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
    )
}
