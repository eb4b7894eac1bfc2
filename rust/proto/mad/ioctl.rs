// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The numbers of the device's ioctls, in the encoding of `<asm-generic/ioctl.h>`.

use super::abi::{Batch, QueueSizes, RegisterAgent, RegisterAgent2};

/// `RDMA_IOCTL_MAGIC`.
const MAGIC: u32 = 0x1b;
const WRITE: u32 = 1;
const READ: u32 = 2;

const fn encode<T>(direction: u32, number: u32) -> u32 {
    (direction << 30) | ((size_of::<T>() as u32) << 16) | (MAGIC << 8) | number
}

/// `_IOWR` with the RDMA subsystem's type.
pub(crate) const fn read_write<T>(number: u32) -> u32 {
    encode::<T>(READ | WRITE, number)
}

/// `IB_USER_MAD_REGISTER_AGENT`.
pub const REGISTER_AGENT: u32 = read_write::<RegisterAgent>(0x01);
/// `IB_USER_MAD_UNREGISTER_AGENT`.
pub const UNREGISTER_AGENT: u32 = encode::<u32>(WRITE, 0x02);
/// `IB_USER_MAD_ENABLE_PKEY`.
pub const ENABLE_PKEY: u32 = encode::<()>(0, 0x03);
/// `IB_USER_MAD_REGISTER_AGENT2`.
pub const REGISTER_AGENT2: u32 = read_write::<RegisterAgent2>(0x04);
/// Sends a [`Batch`].
pub const SEND_BATCH: u32 = encode::<Batch>(WRITE, 0xc0);
/// Receives a [`Batch`].
pub const RECEIVE_BATCH: u32 = encode::<Batch>(WRITE, 0xc1);
/// Sets the [`QueueSizes`].
pub const SET_QUEUES: u32 = encode::<QueueSizes>(WRITE, 0xc2);
