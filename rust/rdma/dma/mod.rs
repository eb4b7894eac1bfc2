// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Memory that an adapter reads or writes.

mod list;
mod pool;
mod span;

pub(crate) use list::MappedList;
pub(crate) use pool::{Buffer, Pool};
pub use pool::{ChunkSize, Growth};
pub(crate) use span::MappedSpan;

use crate::device::Device;
use kernel::prelude::*;
use os::bindings;

pub(crate) type Direction = bindings::dma_data_direction;
pub(crate) const TO_DEVICE: Direction = bindings::DMA_TO_DEVICE;
pub(crate) const FROM_DEVICE: Direction = bindings::DMA_FROM_DEVICE;
pub(crate) const BOTH_WAYS: Direction = bindings::DMA_BIDIRECTIONAL;

fn checked(device: &Device, address: u64) -> Result<u64> {
    // SAFETY: The device is valid.
    match unsafe { bindings::rust_ib_dma_mapping_error(device.as_raw(), address) } {
        0 => Ok(address),
        _ => Err(ENOMEM),
    }
}

/// What buffers are rounded up to, so that no two owners share a cache line.
pub(crate) fn cache_line() -> usize {
    // SAFETY: It reads a property of the CPU.
    unsafe { bindings::rust_ib_dma_cache_alignment() as usize }
}
