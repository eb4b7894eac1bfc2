// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! PCI configuration space. QEMU emulates the BARs and the MSI-X table from what it reads here.

use zerocopy::little_endian::{U16, U32, U64};

use super::msix;
use crate::layout::{layout, overlay, FromZeros, IntoBytes};

pub const SIZE: u64 = 256;

const MELLANOX: u16 = 0x15b3;
const CONNECTX_3: u16 = 0x1003;
const INFINIBAND_CONTROLLER: [u8; 3] = [0x00, 0x07, 0x02];
const HAS_CAPABILITIES: u16 = 1 << 4;
const BUS_MASTER: u16 = 1 << 2;
const MEMORY_64: u64 = 1 << 2;
const PREFETCHABLE: u64 = 1 << 3;
const MSIX_CAPABILITY: u8 = 0x11;

layout! {
    pub struct ConfigSpace: 76 bytes {
        vendor: U16,
        device: U16,
        command: U16,
        status: U16,
        revision: u8,
        class: [u8; 3],
        _header: [u8; 4],
        bars: [U64; 3],
        _cardbus: U32,
        subsystem_vendor: U16,
        _subsystem_and_rom: [u8; 6],
        first_capability: u8,
        _no_interrupt_pin: [u8; 11],
        msix_id: u8,
        _next_capability: u8,
        msix_control: U16,
        msix_table: U32,
        msix_pending: U32,
    }
}

impl ConfigSpace {
    pub fn new() -> Self {
        Self {
            vendor: MELLANOX.into(),
            device: CONNECTX_3.into(),
            status: HAS_CAPABILITIES.into(),
            class: INFINIBAND_CONTROLLER,
            bars: [MEMORY_64, MEMORY_64 | PREFETCHABLE, 0].map(U64::new),
            subsystem_vendor: MELLANOX.into(),
            first_capability: std::mem::offset_of!(Self, msix_id) as u8,
            msix_id: MSIX_CAPABILITY,
            msix_control: (msix::VECTORS as u16 - 1).into(),
            msix_table: msix::TABLE_OFFSET.into(),
            msix_pending: msix::PENDING_OFFSET.into(),
            ..Self::new_zeroed()
        }
    }

    pub fn read(&self, offset: u64, data: &mut [u8]) {
        for (byte, position) in data.iter_mut().zip(offset as usize..) {
            *byte = self.as_bytes().get(position).copied().unwrap_or(0);
        }
    }

    /// Only the command register is the model's to keep.
    pub fn write(&mut self, offset: u64, data: &[u8]) {
        if offset == std::mem::offset_of!(Self, command) as u64 {
            self.command = overlay(data);
        }
    }

    pub fn is_bus_master(&self) -> bool {
        self.command.get() & BUS_MASTER != 0
    }
}
