// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the in-tree mlx4 driver knows of an adapter.
//!
//! C header: [`include/linux/mlx4/device.h`](srctree/include/linux/mlx4/device.h)

use crate::device::Device;
use os::bindings;

/// What only `mlx4_core` knows of an adapter.
#[derive(Clone, Copy, Debug)]
pub struct CoreCaps {
    /// The most SGEs of a receive.
    pub max_rq_sg: u32,
    /// The UARs, which are its pages of doorbells.
    pub num_uars: u32,
    /// Those of them that the driver keeps.
    pub reserved_uars: u32,
}

/// A device of `mlx4_ib`. Its methods may be called in any context.
pub struct Mlx4<'a>(&'a Device);

impl<'a> Mlx4<'a> {
    /// Returns `None` for a device of any other driver.
    pub fn of(device: &'a Device) -> Option<Self> {
        device.identity().is_mlx4().then_some(Self(device))
    }

    /// What only `mlx4_core` knows.
    pub fn core_caps(&self) -> CoreCaps {
        // SAFETY: The parent of an mlx4 device is the PCI function, whose driver data leads to
        // the `mlx4_dev`. That is set up before the device is registered, and torn down only after
        // it is removed.
        let caps = unsafe { &*bindings::rust_ib_mlx4_caps(self.0.as_raw()) };
        let count = |value| u32::try_from(value).unwrap_or(0);
        CoreCaps {
            max_rq_sg: count(caps.max_rq_sg),
            num_uars: count(caps.num_uars),
            reserved_uars: count(caps.reserved_uars),
        }
    }

    /// The entries of the MTT, the table of pages that all its MRs and queues share.
    pub fn mtt_entries(&self) -> usize {
        // SAFETY: As for `core_caps`.
        usize::try_from(unsafe { bindings::rust_ib_mlx4_mtt_quota(self.0.as_raw()) }).unwrap_or(0)
    }

    /// Whether datagram queue pairs can have segmentation offload.
    pub fn can_segment(&self) -> bool {
        self.0.attributes().kernel_cap_flags & u64::from(bindings::IBK_UD_TSO) != 0
    }
}
