// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! An open port, whichever way it is reached.

use crate::{device, umad, Batch, Envelope};
use anyhow::{Context, Result};
use std::{
    env,
    ffi::CString,
    io,
    os::{fd::RawFd, unix::ffi::OsStrExt},
    path::PathBuf,
    time::Duration,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// rust_ib's MAD device if it is there, and otherwise libibumad.
    Auto,
    Device,
    Libibumad,
}

/// Which MADs a program sends, and which requests it serves.
#[derive(Clone, Copy, Debug)]
pub struct Agent<'a> {
    pub class: u8,
    pub class_version: u8,
    /// Each has one owner on a port. Replies arrive without any.
    pub methods: &'a [u8],
    /// Whether the kernel segments and reassembles long messages.
    pub rmpp: bool,
}

impl Agent<'_> {
    pub(crate) fn method_mask(&self) -> u128 {
        let bit = |method: u8| 1u128.checked_shl(method.into()).unwrap_or(0);
        self.methods.iter().fold(0, |mask, &it| mask | bit(it))
    }
}

/// In messages. 0 is the device's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueSizes {
    pub qp0_send: u32,
    pub qp0_receive: u32,
    pub qp1_send: u32,
    pub qp1_receive: u32,
}

/// So that a flood of requests does not keep the caller from answering any.
pub(crate) const RECEIVE_RECORDS: usize = 128;

pub(crate) trait Channel {
    fn register(&mut self, agent: &Agent) -> io::Result<u32>;
    /// Sends one or more of `count` records from `offset` on, and returns how many.
    fn send(&mut self, batch: &mut Batch, offset: usize, count: usize) -> io::Result<usize>;
    fn receive(&mut self, batch: &mut Batch, wait_ms: i32) -> io::Result<()>;
    fn set_queues(&mut self, sizes: QueueSizes) -> io::Result<()>;
}

/// Keeps a port's IsSM bit set. It is no `OwnedFd`, since a simulator's descriptor is not the
/// kernel's.
pub struct Advertisement(RawFd);

impl Drop for Advertisement {
    fn drop(&mut self) {
        // SAFETY: The descriptor is open, and nothing else knows it.
        unsafe { libc::close(self.0) };
    }
}

pub struct Port {
    pub(crate) channel: Box<dyn Channel>,
    pub(crate) backend: Backend,
    pub(crate) device: String,
    pub(crate) number: u8,
    pub(crate) guid: u64,
    pub(crate) issm: PathBuf,
}

impl Port {
    /// Of the InfiniBand ports that fit, opens the first that is active, or else the first with a
    /// link.
    pub fn open(backend: Backend, device: Option<&str>, number: Option<u8>) -> Result<Self> {
        // Under ibsim-run the user means the simulated subnet, which only libibumad leads to.
        let simulated = env::var("LD_PRELOAD").is_ok_and(|list| list.contains("umad2sim"));
        match backend {
            Backend::Device => device::open(device, number),
            Backend::Auto if device::is_present() && !simulated => device::open(device, number),
            _ => umad::open(device, number),
        }
    }

    /// Never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    pub fn device(&self) -> &str {
        &self.device
    }

    pub fn number(&self) -> u8 {
        self.number
    }

    pub fn guid(&self) -> u64 {
        self.guid
    }

    /// Returns the agent's number, for [`Envelope::id`].
    pub fn register(&mut self, agent: &Agent) -> io::Result<u32> {
        self.channel.register(agent)
    }

    /// Only rust_ib's device has queues to size.
    pub fn set_queues(&mut self, sizes: QueueSizes) -> io::Result<()> {
        self.channel.set_queues(sizes)
    }

    /// Marks the port as a subnet manager's for as long as the result lives.
    pub fn advertise_manager(&self) -> Result<Advertisement> {
        let path = CString::new(self.issm.as_os_str().as_bytes())?;
        let flags = libc::O_RDONLY | libc::O_NONBLOCK | libc::O_CLOEXEC;
        // `File::open` calls open64, which the simulator's library does not intercept.
        // SAFETY: `path` is a C string, and these flags need no mode.
        let descriptor = unsafe { libc::open(path.as_ptr(), flags) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error()).context(self.issm.display().to_string());
        }
        Ok(Advertisement(descriptor))
    }

    /// Sends and empties `batch`, without waiting. A message that the kernel will not take goes to
    /// `refused`, and does not stop the others.
    pub fn send(&mut self, batch: &mut Batch, mut refused: impl FnMut(Envelope, &[u8], io::Error)) {
        let (mut offset, mut left) = (0, batch.len());
        while left > 0 {
            let done = match self.channel.send(batch, offset, left) {
                Ok(sent) => sent,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                Err(error) => {
                    let (envelope, mad) = batch.message(offset);
                    refused(envelope, mad, error);
                    1
                }
            };
            offset = (0..done).fold(offset, |offset, _| batch.after(offset));
            left -= done;
        }
        batch.clear();
    }

    /// Replaces the contents of `batch` with what has arrived, waiting up to `patience` for the
    /// first message. It may return early with none. An error means that the port is gone.
    pub fn receive(&mut self, batch: &mut Batch, patience: Duration) -> io::Result<()> {
        batch.clear();
        let wait_ms = patience.as_micros().div_ceil(1000).min(60_000) as i32;
        self.channel.receive(batch, wait_ms)
    }
}
