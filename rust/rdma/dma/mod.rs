// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Memory that an adapter reads or writes.
//!
//! It is mapped with `ib_dma_*` and not with `kernel::dma`, since software devices have no DMA.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

mod array;
mod chunk;
mod list;
mod pool;
mod span;

pub(crate) use array::{sg_array, BusPages, SgArray};
pub(crate) use chunk::{Buffer, Chunk, ChunkSource};
pub use chunk::{ChunkSize, Growth};
pub(crate) use list::MappedList;
pub(crate) use pool::ChunkPool;
pub(crate) use span::MappedSpan;

use crate::device::Device;
use kernel::{dma::DmaAddress, prelude::*};
use os::bindings;

fn checked(device: &Device, address: DmaAddress) -> Result<DmaAddress> {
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
