// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Asking the module's mlx4 extension provider.
//!
//! Errors are `ENXIO` if there is no provider, and `ENODEV` for a device that it does not serve.

use proto::exp::abi::{self, Command, DeviceAttributes, Name, Query, SizeReceive};
use proto::exp::sizing::Receives;
use std::{
    ffi::OsStr,
    fs::File,
    io::{Error, ErrorKind, Result},
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::Path,
};

fn call<C: Command>(mut command: C) -> Result<C> {
    let path = Path::new("/dev").join(OsStr::from_bytes(abi::NODE.to_bytes()));
    let node = File::open(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::from_raw_os_error(libc::ENXIO),
        _ => error,
    })?;
    // SAFETY: The number holds the size of `C`, for which any bytes are valid.
    match unsafe { libc::ioctl(node.as_raw_fd(), C::NUMBER.into(), &raw mut command) } {
        0 => Ok(command),
        _ => Err(Error::last_os_error()),
    }
}

fn name(device: &[u8]) -> Result<Name> {
    Name::new(device).ok_or(Error::from_raw_os_error(libc::ENODEV))
}

/// The attributes of the device with this name.
pub fn query(device: &[u8]) -> Result<DeviceAttributes> {
    let query = Query {
        device: name(device)?,
        attr: DeviceAttributes::default(),
    };
    Ok(call(query)?.attr)
}

/// What a queue pair should ask the driver for, to have the inline receive that it wants.
pub fn size_receives(device: &[u8], wanted: Receives, has_queue: bool) -> Result<Receives> {
    let granted = call(SizeReceive {
        device: name(device)?,
        flags: if has_queue { 0 } else { abi::SIZE_NO_RQ },
        max_recv_sge: wanted.sges,
        max_inl_recv: wanted.inline,
        reserved: 0,
    })?;
    Ok(Receives {
        sges: granted.max_recv_sge,
        inline: granted.max_inl_recv,
    })
}
