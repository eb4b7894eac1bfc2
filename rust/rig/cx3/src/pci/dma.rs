// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The guest's memory, as a bus master sees it.

use std::sync::atomic::Ordering;
use std::sync::Arc;

use vm_memory::{
    Bytes, GuestAddress, GuestMemoryMmap, GuestRegionCollectionError, GuestRegionMmap,
};

use crate::layout::{Layout, U32};

#[derive(Debug, thiserror::Error)]
pub enum DmaError {
    #[error("DMA to {0:#x}, where there is no memory")]
    NoMemory(u64),
    #[error("DMA while bus mastering is off")]
    NotMaster,
}

#[derive(Default)]
pub struct Dma {
    memory: GuestMemoryMmap,
    pub is_master: bool,
}

impl Dma {
    pub fn map(&mut self, region: Arc<GuestRegionMmap>) -> Result<(), GuestRegionCollectionError> {
        self.memory = self.memory.insert_region(region)?;
        Ok(())
    }

    /// QEMU also unmaps the ROMs that the model never mapped, so an unknown range is no error.
    pub fn unmap(&mut self, address: u64, size: u64) {
        if let Ok((rest, _)) = self.memory.remove_region(GuestAddress(address), size) {
            self.memory = rest;
        }
    }

    pub fn unmap_all(&mut self) {
        self.memory = GuestMemoryMmap::new();
    }

    fn access<T, E>(
        &self,
        address: u64,
        access: impl FnOnce(&GuestMemoryMmap, GuestAddress) -> Result<T, E>,
    ) -> Result<T, DmaError> {
        if !self.is_master {
            return Err(DmaError::NotMaster);
        }
        access(&self.memory, GuestAddress(address)).map_err(|_| DmaError::NoMemory(address))
    }

    pub fn read(&self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.access(address, |memory, at| memory.read_slice(data, at))
    }

    pub fn write(&self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.access(address, |memory, at| memory.write_slice(data, at))
    }

    pub fn get<T: Layout>(&self, address: u64) -> Result<T, DmaError> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes())?;
        Ok(value)
    }

    /// Reads a word by which the guest announces other memory, before any of that memory.
    pub fn acquire(&self, address: u64) -> Result<u32, DmaError> {
        self.access(address, |memory, at| memory.load(at, Ordering::Acquire))
            .map(u32::from_be)
    }

    /// Writes a word by which the device announces other memory, after all of that memory.
    pub fn release(&self, address: u64, word: U32) -> Result<(), DmaError> {
        self.access(address, |memory, at| {
            memory.store(word.get().to_be(), at, Ordering::SeqCst)
        })
    }
}
