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
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(socket.into()))
    }

    pub fn raw(&self) -> SockRef<'_> {
        SockRef::from(&self.0)
    }

    pub fn set_option(&self, level: c_int, option: c_int, value: &[u8]) -> io::Result<()> {
        let (place, size) = (value.as_ptr().cast(), value.len() as socklen_t);
        // SAFETY: The kernel reads `value`. Pointers within it are the caller's to vouch for.
        checked(unsafe { libc::setsockopt(self.0.as_raw_fd(), level, option, place, size) })
    }

    /// Makes the two buffers hold at least so many bytes. Enlarging one takes root.
    pub fn reserve(&self, send: usize, receive: usize) -> Result<()> {
        let socket = self.raw();
        let buffers = [
            (socket.send_buffer_size()?, send, libc::SO_SNDBUFFORCE),
            (socket.recv_buffer_size()?, receive, libc::SO_RCVBUFFORCE),
        ];
        // The kernel reports twice what it lets messages use.
        for (_, bytes, option) in buffers
            .into_iter()
            .filter(|&(size, bytes, _)| size / 2 < bytes)
        {
            self.set_option(
                libc::SOL_SOCKET,
                option,
                &c_int::try_from(bytes)?.to_ne_bytes(),
            )
            .context("enlarging the socket's buffers")?;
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

/// The records of one of the `RDS_INFO` options.
pub fn table(option: c_int) -> Result<Vec<Vec<u8>>> {
    let socket = open()?;
    let mut table = vec![0u8; 1 << 18];
    let mut length = socklen_t::try_from(table.len())?;
    let place = table.as_mut_ptr().cast();
    // SAFETY: The option writes at most `length` bytes.
    let each = unsafe { libc::getsockopt(socket.as_raw_fd(), SOL_RDS, option, place, &mut length) };
    checked(each).context("reading the table")?;
    table.truncate(length as usize);
    Ok(table
        .chunks_exact(each as usize)
        .map(<[u8]>::to_vec)
        .collect())
}
