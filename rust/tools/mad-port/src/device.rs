// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The way through rust_ib's MAD device: `include/uapi/rust_ib_mad.h`.

use crate::{
    channel::{Channel, Opened, RECEIVE_RECORDS},
    local::{LocalPort, CLASSES},
    smp::MAD_SIZE,
    Agent, Batch, QueueSizes,
};
use anyhow::{ensure, Context, Result};
use proto::mad::{
    abi::{self, HEADER_SIZE},
    ioctl,
};
use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::Path,
};

const CLASS: &str = "rust_ib_mad";
const NODES: &str = "/dev/infiniband";

pub fn is_present() -> bool {
    Path::new(CLASSES).join(CLASS).exists()
}

pub fn ports() -> Vec<LocalPort> {
    LocalPort::list(CLASSES.as_ref(), CLASS)
}

pub fn open(device: Option<&str>, number: Option<u8>) -> Result<Opened> {
    ensure!(is_present(), "no MAD device: load rust_ib, without mad=0");
    let all = ports();
    let chosen = (all.iter())
        .filter(|it| device.is_none_or(|name| name == it.device))
        .filter(|it| number.is_none_or(|number| number == it.number))
        .min_by_key(|it| it.link())
        .with_context(|| LocalPort::none_fits(&all))?;
    let path = format!("{NODES}/rust_umad{}", chosen.node);
    let mut options = File::options();
    options.read(true).write(true);
    let file = options.custom_flags(libc::O_NONBLOCK).open(&path);
    Ok(Opened {
        channel: Box::new(Device(file.context(format!("cannot open {path}"))?)),
        device: chosen.device.clone(),
        number: chosen.number,
        guid: chosen.guid,
        issm: format!("{NODES}/rust_issm{}", chosen.node).into(),
    })
}

struct Device(File);

impl Device {
    /// # Safety
    ///
    /// `request` must take a `T`, and any memory that the `T` names must be the caller's to write.
    unsafe fn ioctl<T>(&self, request: u32, argument: &mut T) -> io::Result<usize> {
        // SAFETY: The file is open, and the caller vouches for the argument.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request.into(), &raw mut *argument) };
        usize::try_from(result).map_err(|_| io::Error::last_os_error())
    }

    fn transfer(&self, request: u32, buffer: &mut [u8], count: usize) -> io::Result<usize> {
        let [size, count] = [buffer.len(), count].map(|it| it.try_into().unwrap_or(u32::MAX));
        let mut records = abi::Batch::new(buffer.as_mut_ptr() as u64, size, count);
        // SAFETY: Both batch requests take this structure, and it names no more than `buffer`.
        unsafe { self.ioctl(request, &mut records) }
    }

    fn wait(&self, wait_ms: i32) {
        let mut wanted = libc::pollfd {
            fd: self.0.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // The read that follows tells what happened.
        // SAFETY: `wanted` is one valid entry.
        unsafe { libc::poll(&mut wanted, 1, wait_ms) };
    }
}

impl Channel for Device {
    fn register(&mut self, agent: &Agent) -> io::Result<u32> {
        let qpn = (!agent.class.is_subnet_management()).into();
        let (methods, rmpp) = (agent.method_mask(), agent.rmpp.into());
        let mut registration =
            abi::RegisterAgent2::new(qpn, agent.class.0, agent.class_version, methods, rmpp);
        // SAFETY: The request takes this structure, which names no memory.
        unsafe { self.ioctl(ioctl::REGISTER_AGENT2, &mut registration) }?;
        Ok(registration.id)
    }

    fn send(&mut self, batch: &mut Batch, offset: usize, count: usize) -> io::Result<usize> {
        self.transfer(ioctl::SEND_BATCH, batch.records(offset), count)
    }

    fn receive(&mut self, batch: &mut Batch, wait_ms: i32) -> io::Result<()> {
        self.wait(wait_ms);
        let mut room = RECEIVE_RECORDS * (HEADER_SIZE + MAD_SIZE);
        loop {
            match self.transfer(ioctl::RECEIVE_BATCH, batch.room(room), RECEIVE_RECORDS) {
                Ok(count) => batch.keep(count),
                Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => {
                    room = batch.next_umad_header().length as usize;
                    continue;
                }
                Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => {}
                Err(error) => return Err(error),
            }
            return Ok(());
        }
    }

    fn set_queues(&mut self, sizes: QueueSizes) -> io::Result<()> {
        let sizes = [
            sizes.qp0_send,
            sizes.qp0_receive,
            sizes.qp1_send,
            sizes.qp1_receive,
        ];
        let mut queues = abi::QueueSizes::new(sizes);
        // SAFETY: The request takes this structure, which names no memory.
        unsafe { self.ioctl(ioctl::SET_QUEUES, &mut queues) }.map(drop)
    }
}
