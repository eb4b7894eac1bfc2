// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDS sockets.

use anyhow::{ensure, Context, Result};
use libc::{c_int, socklen_t};
use socket2::{Domain, Socket, Type};
use std::{
    ffi::CStr,
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    os::fd::AsRawFd,
    time::Duration,
};

/// The largest message that RDS carries.
pub const MAX_MESSAGE_SIZE: usize = 1 << 20;

/// How long a silence lasts before it counts as a failure.
const PATIENCE: Duration = Duration::from_secs(180);

const SOL_RDS: c_int = 276;
const RDS_INFO_COUNTERS: c_int = 10000;
const SIOCRDSSETTOS: libc::c_ulong = 0x89e0;
const COUNTER_NAME_SIZE: usize = 32;
const COUNTER_SIZE: usize = COUNTER_NAME_SIZE + size_of::<u64>();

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

    /// Makes the two buffers hold at least so many bytes. Enlarging one takes root.
    pub fn reserve(&self, send: usize, receive: usize) -> Result<()> {
        let socket = socket2::SockRef::from(&self.0);
        let buffers = [
            (socket.send_buffer_size()?, send, libc::SO_SNDBUFFORCE),
            (socket.recv_buffer_size()?, receive, libc::SO_RCVBUFFORCE),
        ];
        // The kernel reports twice what it lets messages use.
        for (_, bytes, option) in buffers
            .into_iter()
            .filter(|&(size, bytes, _)| size / 2 < bytes)
        {
            let wanted = c_int::try_from(bytes)?;
            let (value, size) = ((&raw const wanted).cast(), size_of::<c_int>() as socklen_t);
            // SAFETY: The option reads one `int`.
            checked(unsafe {
                libc::setsockopt(self.0.as_raw_fd(), libc::SOL_SOCKET, option, value, size)
            })
            .context("enlarging the socket's buffers")?;
        }
        Ok(())
    }

    pub fn send(&self, message: &[u8], to: SocketAddr) -> Result<()> {
        // RDS refuses the MSG_NOSIGNAL that the standard library adds.
        let sent = socket2::SockRef::from(&self.0)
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
        ensure!(sender == from, "a message came from {sender}, not {from}");
        Ok(&buffer[..length])
    }

    /// Waits until a message can be received.
    pub fn wait(&self) -> Result<()> {
        self.0.peek_from(&mut []).context("waiting for a message")?;
        Ok(())
    }

    /// Pings `host`. The answer also shows that all earlier messages to it have arrived.
    pub fn ping(&self, host: IpAddr) -> Result<()> {
        let kernel = SocketAddr::new(host, 0);
        self.send(&[], kernel)?;
        self.receive(&mut [], kernel)?;
        Ok(())
    }
}

/// The name and the value of each counter.
pub fn counters() -> Result<Vec<(String, u64)>> {
    let socket = open()?;
    let mut table = vec![0u8; 1024 * COUNTER_SIZE];
    let mut length = socklen_t::try_from(table.len())?;
    let place = table.as_mut_ptr().cast();
    // SAFETY: The option writes at most `length` bytes.
    checked(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            SOL_RDS,
            RDS_INFO_COUNTERS,
            place,
            &mut length,
        )
    })
    .context("reading the counters")?;
    table.truncate(length as usize);
    table
        .chunks_exact(COUNTER_SIZE)
        .map(|counter| {
            let (name, value) = counter.split_at(COUNTER_NAME_SIZE);
            let name = CStr::from_bytes_until_nul(name)?
                .to_string_lossy()
                .into_owned();
            Ok((name, u64::from_ne_bytes(value.try_into()?)))
        })
        .collect()
}
