// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The way through libibumad, which leads to `ib_umad` or to a simulator.

use crate::{
    port::{Channel, RECEIVE_RECORDS},
    smp::MAD_SIZE,
    Agent, Backend, Batch, Envelope, Port, QueueSizes,
};
use anyhow::{ensure, Context, Result};
use libloading::Library;
use proto::mad::abi::HEADER_SIZE;
use std::{
    ffi::{c_char, c_int, c_uint, c_void, CStr, CString},
    io, mem, ptr,
};
use zerocopy::IntoBytes;

const LIBRARY: &str = "libibumad.so.3";
const NAME_SIZE: usize = 20;

/// `umad_port_t`.
#[repr(C)]
struct Description {
    device: [u8; NAME_SIZE],
    number: c_int,
    addresses_and_states: [c_uint; 8],
    gid: [u64; 2],
    pkey_count: c_uint,
    pkeys: *mut u16,
    link_layer: [u8; NAME_SIZE],
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Functions {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: The library has no initializer that asks anything of its caller.
                let library = unsafe { Library::new(LIBRARY) }?;
                // It stays loaded, so that the pointers stay valid.
                let library = mem::ManuallyDrop::new(library);
                Ok(Self {$(
                    // SAFETY: The field has the type that <infiniband/umad.h> declares.
                    $name: *unsafe { library.get(stringify!($name).as_bytes()) }?,
                )*})
            }
        }
    };
}

functions! {
    umad_get_port(*const c_char, c_int, *mut Description) -> c_int;
    umad_release_port(*mut Description) -> c_int;
    umad_get_issm_path(*const c_char, c_int, *mut c_char, c_int) -> c_int;
    umad_open_port(*const c_char, c_int) -> c_int;
    umad_close_port(c_int) -> c_int;
    umad_size() -> usize;
    umad_register(c_int, c_int, c_int, u8, *mut [u64; 2]) -> c_int;
    umad_send(c_int, c_int, *mut c_void, c_int, c_int, c_int) -> c_int;
    umad_recv(c_int, *mut c_void, *mut c_int, c_int) -> c_int;
    umad_poll(c_int, c_int) -> c_int;
}

/// The library returns a negated errno.
fn checked(result: c_int) -> io::Result<c_int> {
    match result {
        0.. => Ok(result),
        _ => Err(io::Error::from_raw_os_error(-result)),
    }
}

fn describe(library: &Functions, device: Option<&str>, number: Option<u8>) -> Result<Description> {
    let device = device.map(CString::new).transpose()?;
    let device = device.as_deref().map_or(ptr::null(), CStr::as_ptr);
    // SAFETY: It has only integers and a pointer, which may all be zero.
    let mut port: Description = unsafe { mem::zeroed() };
    // SAFETY: `device` is null or a C string, and `port` is the structure to fill.
    checked(unsafe { (library.umad_get_port)(device, number.unwrap_or(0).into(), &mut port) })?;
    // SAFETY: The call above filled it. This frees only `pkeys`, which nothing reads.
    unsafe { (library.umad_release_port)(&mut port) };
    Ok(port)
}

pub fn open(device: Option<&str>, number: Option<u8>) -> Result<Port> {
    let library = Functions::load().context("load rust_ib, or install libibumad")?;
    let port = describe(&library, device, number)
        .context("libibumad finds no such InfiniBand port; is the adapter's driver loaded?")?;
    let name = CStr::from_bytes_until_nul(&port.device)?;
    let device = name.to_string_lossy().into_owned();
    let place = format!("{device} port {}", port.number);
    ensure!(
        !port.link_layer.starts_with(b"Ethernet"),
        "{place} is a RoCE port, which has no subnet management"
    );
    let failure = || format!("cannot open {place}, which needs root, and rust_ib or ib_umad");

    // SAFETY: `name` is a C string.
    let opened = unsafe { (library.umad_open_port)(name.as_ptr(), port.number) };
    let id = checked(opened).with_context(failure)?;
    let umad = Umad { library, id };
    // SAFETY: It has no preconditions.
    let header_size = unsafe { (umad.library.umad_size)() };
    ensure!(header_size == HEADER_SIZE, "ib_umad is too old");

    let mut issm = [0u8; 256];
    let (path, room) = (issm.as_mut_ptr().cast(), issm.len() as c_int);
    // SAFETY: `name` is a C string, and `path` has `room` bytes.
    checked(unsafe { (umad.library.umad_get_issm_path)(name.as_ptr(), port.number, path, room) })
        .with_context(failure)?;
    Ok(Port {
        channel: Box::new(umad),
        backend: Backend::Libibumad,
        device,
        number: port.number.try_into()?,
        guid: u64::from_be(port.gid[1]),
        issm: CStr::from_bytes_until_nul(&issm)?.to_str()?.into(),
    })
}

/// # Invariants
///
/// `id` is an open port, whose records start with an [`Envelope`].
struct Umad {
    library: Functions,
    id: c_int,
}

impl Umad {
    /// A signal ends the wait as if nothing had come. A port that is gone counts as readable.
    fn is_readable(&self, wait_ms: i32) -> bool {
        // SAFETY: The port is open.
        unsafe { (self.library.umad_poll)(self.id, wait_ms) == 0 }
    }

    fn receive_one(&self, batch: &mut Batch) -> io::Result<()> {
        let mut length = MAD_SIZE as c_int;
        loop {
            let record = batch.room(HEADER_SIZE + length as usize).as_mut_ptr();
            // SAFETY: `record` is aligned, and has room for an envelope and `length` bytes.
            match unsafe { (self.library.umad_recv)(self.id, record.cast(), &mut length, 0) } {
                // `length` is now what it takes.
                result if result == -libc::ENOSPC => {}
                result => break checked(result).map(drop)?,
            }
        }
        // The report of a timeout has the length of the request.
        let envelope = Envelope {
            length: (HEADER_SIZE + length as usize) as u32,
            ..batch.next_envelope()
        };
        batch.room(HEADER_SIZE).copy_from_slice(envelope.as_bytes());
        batch.keep(1);
        Ok(())
    }
}

impl Channel for Umad {
    fn register(&mut self, agent: &Agent) -> io::Result<u32> {
        let (class, version) = (agent.class.into(), agent.class_version.into());
        let (rmpp, methods) = (agent.rmpp.into(), agent.method_mask());
        let mut mask = [methods as u64, (methods >> 64) as u64];
        // SAFETY: The port is open, and `mask` has the 128 bits that are read.
        let id = unsafe { (self.library.umad_register)(self.id, class, version, rmpp, &mut mask) };
        checked(id).map(|id| id as u32)
    }

    fn send(&mut self, batch: &mut Batch, offset: usize, _count: usize) -> io::Result<usize> {
        let (envelope, mad) = batch.message(offset);
        let (agent, length) = (envelope.id as c_int, mad.len() as c_int);
        let (timeout, retries) = (envelope.timeout_ms as c_int, envelope.retries as c_int);
        let record = batch.records(offset).as_mut_ptr().cast();
        // SAFETY: `record` is an aligned, writable envelope, followed by `length` bytes.
        checked(unsafe {
            (self.library.umad_send)(self.id, agent, record, length, timeout, retries)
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
        unsafe { (self.library.umad_close_port)(self.id) };
    }
}
