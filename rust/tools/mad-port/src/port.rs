// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! An open port, whichever way it is reached.

use crate::{
    channel::{Agent, Opened, QueueSizes},
    device, umad, Batch, LocalPort, UmadHeader,
};
use anyhow::{Context, Result};
use std::{
    env,
    ffi::CString,
    io,
    os::{fd::RawFd, unix::ffi::OsStrExt},
    time::Duration,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// rust_ib's MAD device if it is there, and otherwise libibumad.
    Auto,
    Device,
    Libibumad,
}

/// Under ibsim-run the user means the simulated subnet, which only libibumad leads to.
fn is_simulated() -> bool {
    env::var("LD_PRELOAD").is_ok_and(|list| list.contains("umad2sim"))
}

impl Backend {
    fn is_device(self) -> bool {
        self == Self::Device || (self == Self::Auto && device::is_present() && !is_simulated())
    }

    /// The ports that it leads to now, and on which a manager could run.
    pub fn ports(self) -> Vec<LocalPort> {
        match self.is_device() {
            true => device::ports(),
            false if is_simulated() => Vec::from_iter(umad::simulated_port()),
            false => umad::ports(),
        }
    }
}

/// Keeps a port's IsSM bit set. It is no `OwnedFd`, since a simulator's descriptor is not the
/// kernel's.
pub struct IsSm(RawFd);

impl Drop for IsSm {
    fn drop(&mut self) {
        // SAFETY: The descriptor is open, and nothing else knows it.
        unsafe { libc::close(self.0) };
    }
}

pub struct Port {
    backend: Backend,
    opened: Opened,
}

impl Port {
    /// Of the InfiniBand ports that fit, opens the first that is active, or else the first with a
    /// link.
    pub fn open(backend: Backend, device: Option<&str>, number: Option<u8>) -> Result<Self> {
        let (backend, opened) = match backend.is_device() {
            true => (Backend::Device, device::open(device, number)?),
            false => (Backend::Libibumad, umad::open(device, number)?),
        };
        Ok(Self { backend, opened })
    }

    /// Never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    pub fn device(&self) -> &str {
        &self.opened.device
    }

    pub fn number(&self) -> u8 {
        self.opened.number
    }

    pub fn guid(&self) -> u64 {
        self.opened.guid
    }

    /// Returns the agent's number, for [`UmadHeader::id`].
    pub fn register(&mut self, agent: &Agent) -> io::Result<u32> {
        self.opened.channel.register(agent)
    }

    /// Only rust_ib's device has queues to size.
    pub fn set_queues(&mut self, sizes: QueueSizes) -> io::Result<()> {
        self.opened.channel.set_queues(sizes)
    }

    /// Marks the port as a subnet manager's for as long as the result lives.
    pub fn set_is_sm(&self) -> Result<IsSm> {
        let path = CString::new(self.opened.issm.as_os_str().as_bytes())?;
        let flags = libc::O_RDONLY | libc::O_NONBLOCK | libc::O_CLOEXEC;
        // `File::open` calls open64, which the simulator's library does not intercept.
        // SAFETY: `path` is a C string, and these flags need no mode.
        let descriptor = unsafe { libc::open(path.as_ptr(), flags) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error()).context(self.opened.issm.display().to_string());
        }
        Ok(IsSm(descriptor))
    }

    /// Sends and empties `batch`, without waiting. A message that the kernel will not take goes to
    /// `refused`, and does not stop the others.
    pub fn send(
        &mut self,
        batch: &mut Batch,
        mut refused: impl FnMut(UmadHeader, &[u8], io::Error),
    ) {
        let (mut offset, mut left) = (0, batch.len());
        while left > 0 {
            let done = match self.opened.channel.send(batch, offset, left) {
                Ok(sent) => sent,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                Err(error) => {
                    let (umad_header, mad) = batch.message(offset);
                    refused(umad_header, mad, error);
                    1
                }
            };
            offset = (0..done).fold(offset, |offset, _| batch.after(offset));
            left -= done;
        }
        batch.clear();
    }

    /// Replaces the contents of `batch` with what has arrived, waiting up to `timeout` for the
    /// first message. It may return early with none. An error means that the port is gone.
    pub fn receive(&mut self, batch: &mut Batch, timeout: Duration) -> io::Result<()> {
        batch.clear();
        let wait_ms = timeout.as_micros().div_ceil(1000).min(60_000) as i32;
        self.opened.channel.receive(batch, wait_ms)
    }
}
