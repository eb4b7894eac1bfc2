// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The way through libibumad, which leads to `ib_umad` or to a simulator.

use crate::{
    channel::{Channel, Opened, RECEIVE_RECORDS},
    local::{LocalPort, CLASSES},
    smp::MAD_SIZE,
    Agent, Batch, QueueSizes, UmadHeader,
};
use anyhow::{ensure, Context, Result};
use ib_sys::umad::{umad_port_t, Libibumad};
use proto::mad::abi::HEADER_SIZE;
use std::{
    ffi::{c_int, CStr, CString},
    io, mem, ptr,
    sync::OnceLock,
};
use zerocopy::IntoBytes;

const LIBRARY: &str = "libibumad.so.3";

/// It stays loaded after its port has closed.
fn load() -> Result<&'static Libibumad> {
    static LOADED: OnceLock<Libibumad> = OnceLock::new();
    if let Some(library) = LOADED.get() {
        return Ok(library);
    }
    // SAFETY: The library has no initializer that asks anything of its caller.
    let library = unsafe { Libibumad::new(LIBRARY) }?;
    Ok(LOADED.get_or_init(|| library))
}

/// The library returns a negated errno.
fn checked(result: c_int) -> io::Result<c_int> {
    match result {
        0.. => Ok(result),
        _ => Err(io::Error::from_raw_os_error(-result)),
    }
}

fn describe(library: &Libibumad, device: Option<&str>, number: Option<u8>) -> Result<umad_port_t> {
    let device = device.map(CString::new).transpose()?;
    let device = device.as_deref().map_or(ptr::null(), CStr::as_ptr);
    let mut port = umad_port_t::default();
    // SAFETY: `device` is null or a C string, and `port` is the structure to fill.
    checked(unsafe { library.umad_get_port(device, number.unwrap_or(0).into(), &mut port) })?;
    // SAFETY: The call above filled it. This frees only `pkeys`, which nothing reads.
    unsafe { library.umad_release_port(&mut port) };
    Ok(port)
}

pub fn ports() -> Vec<LocalPort> {
    LocalPort::list(CLASSES.as_ref(), "infiniband_mad")
}

/// ibsim gives a program one port, and only the library's own calls see its sysfs.
pub fn simulated_port() -> Option<LocalPort> {
    let port = describe(load().ok()?, None, None).ok()?;
    let name = CStr::from_bytes_until_nul(port.ca_name.as_bytes()).ok()?;
    Some(LocalPort {
        device: name.to_string_lossy().into_owned(),
        number: port.portnum.try_into().ok()?,
        guid: u64::from_be(port.port_guid),
        node: 0,
        folder: CLASSES.into(),
    })
}

pub fn open(device: Option<&str>, number: Option<u8>) -> Result<Opened> {
    let library = load().context("load rust_ib, or install libibumad")?;
    let port = describe(library, device, number)
        .context("libibumad finds no such InfiniBand port; is the adapter's driver loaded?")?;
    let name = CStr::from_bytes_until_nul(port.ca_name.as_bytes())?;
    let device = name.to_string_lossy().into_owned();
    let place = format!("{device} port {}", port.portnum);
    ensure!(
        !port.link_layer.as_bytes().starts_with(b"Ethernet"),
        "{place} is a RoCE port, which has no subnet management"
    );
    let failure = || format!("cannot open {place}, which needs root, and rust_ib or ib_umad");

    // SAFETY: `name` is a C string.
    let opened = unsafe { library.umad_open_port(name.as_ptr(), port.portnum) };
    let id = checked(opened).with_context(failure)?;
    let umad = Umad { library, id };
    // SAFETY: It has no preconditions.
    let header_size = unsafe { umad.library.umad_size() };
    ensure!(header_size == HEADER_SIZE, "ib_umad is too old");

    let mut issm = [0u8; 256];
    let (path, room) = (issm.as_mut_ptr().cast(), issm.len() as c_int);
    // SAFETY: `name` is a C string, and `path` has `room` bytes.
    checked(unsafe {
        umad.library
            .umad_get_issm_path(name.as_ptr(), port.portnum, path, room)
    })
    .with_context(failure)?;
    Ok(Opened {
        channel: Box::new(umad),
        device,
        number: port.portnum.try_into()?,
        guid: u64::from_be(port.port_guid),
        issm: CStr::from_bytes_until_nul(&issm)?.to_str()?.into(),
    })
}

/// # Invariants
///
/// `id` is an open port, whose records start with a [`UmadHeader`].
struct Umad {
    library: &'static Libibumad,
    id: c_int,
}

impl Umad {
    /// A signal ends the wait as if nothing had come. A port that is gone counts as readable.
    fn is_readable(&self, wait_ms: i32) -> bool {
        // SAFETY: The port is open.
        unsafe { self.library.umad_poll(self.id, wait_ms) == 0 }
    }

    fn receive_one(&self, batch: &mut Batch) -> io::Result<()> {
        let mut length = MAD_SIZE as c_int;
        loop {
            let record = batch.room(HEADER_SIZE + length as usize).as_mut_ptr();
            // SAFETY: `record` is aligned, and has room for a umad header and `length` bytes.
            match unsafe {
                self.library
                    .umad_recv(self.id, record.cast(), &mut length, 0)
            } {
                // `length` is now what it takes.
                result if result == -libc::ENOSPC => {}
                result => break checked(result).map(drop)?,
            }
        }
        // The report of a timeout has the length of the request.
        let umad_header = UmadHeader {
            length: (HEADER_SIZE + length as usize) as u32,
            ..batch.next_umad_header()
        };
        batch
            .room(HEADER_SIZE)
            .copy_from_slice(umad_header.as_bytes());
        batch.keep(1);
        Ok(())
    }
}

impl Channel for Umad {
    fn register(&mut self, agent: &Agent) -> io::Result<u32> {
        let (class, version) = (agent.class.0.into(), agent.class_version.into());
        let (rmpp, methods) = (agent.rmpp.into(), agent.method_mask());
        let mut mask = [methods as i64, (methods >> 64) as i64];
        // SAFETY: The port is open, and `mask` has the 128 bits that are read.
        let id = unsafe {
            self.library
                .umad_register(self.id, class, version, rmpp, mask.as_mut_ptr())
        };
        checked(id).map(|id| id as u32)
    }

    fn send(&mut self, batch: &mut Batch, offset: usize, _count: usize) -> io::Result<usize> {
        let (umad_header, mad) = batch.message(offset);
        let (agent, length) = (umad_header.id as c_int, mad.len() as c_int);
        let (timeout, retries) = (
            umad_header.timeout_ms as c_int,
            umad_header.retries as c_int,
        );
        let record = batch.records(offset).as_mut_ptr().cast();
        // SAFETY: `record` is an aligned, writable umad header, followed by `length` bytes.
        checked(unsafe {
            self.library
                .umad_send(self.id, agent, record, length, timeout, retries)
        })?;
        Ok(1)
    }

    fn receive(&mut self, batch: &mut Batch, mut wait_ms: i32) -> io::Result<()> {
        while batch.len() < RECEIVE_RECORDS && self.is_readable(mem::take(&mut wait_ms)) {
            match self.receive_one(batch) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                result => result?,
            }
        }
        Ok(())
    }

    fn set_queues(&mut self, _sizes: QueueSizes) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Drop for Umad {
    fn drop(&mut self) {
        // SAFETY: The port is open, and is not used again.
        unsafe { self.library.umad_close_port(self.id) };
    }
}
