// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The guest's memory, as a bus master sees it.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use vm_memory::{Bytes, VolatileSlice};

use super::mappings::{MapError, Mapping, Mappings};
use crate::layout::{Layout, U32};

const PAGE_BYTES: u64 = 4096;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DmaError {
    #[error("DMA to {0:#x}, which is not mapped")]
    NotMapped(u64),
    #[error("DMA write to {0:#x}, which is not mapped for writing")]
    NotWritable(u64),
    #[error("DMA read of {0:#x}, which is not mapped for reading")]
    NotReadable(u64),
    #[error("DMA to the word at {0:#x}, which is not aligned")]
    NotAligned(u64),
    #[error("DMA while bus mastering is off")]
    NotMaster,
}

#[derive(Clone, Copy)]
enum Direction {
    Read,
    Write,
}

#[derive(Default)]
struct Counters {
    pages_mapped: u64,
    pages_mapped_read_only: u64,
    pages_unmapped: u64,
    faults: Cell<u64>,
}

pub struct Dma {
    /// The device's, for the log.
    name: String,
    mappings: Mappings,
    counters: Counters,
    pub is_master: bool,
}

impl Dma {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            mappings: Mappings::default(),
            counters: Counters::default(),
            is_master: false,
        }
    }

    pub fn map(&mut self, address: u64, mapping: Mapping) -> Result<(), MapError> {
        let (pages, rights) = (mapping.length.div_ceil(PAGE_BYTES), mapping.rights);
        self.mappings.insert(address, mapping)?;
        self.counters.pages_mapped += pages;
        if !rights.write {
            self.counters.pages_mapped_read_only += pages;
        }
        Ok(())
    }

    /// QEMU also unmaps the ROMs that the model never mapped, so an unknown range is no error.
    pub fn unmap(&mut self, address: u64, size: u64) {
        self.counters.pages_unmapped += self.mappings.remove(address, size).div_ceil(PAGE_BYTES);
    }

    pub fn unmap_all(&mut self) {
        self.unmap(0, u64::MAX);
    }

    pub fn counters(&self) -> [(&'static str, u64); 4] {
        let counters = &self.counters;
        [
            ("pages_mapped", counters.pages_mapped),
            ("pages_mapped_read_only", counters.pages_mapped_read_only),
            ("pages_unmapped", counters.pages_unmapped),
            ("dma_faults", counters.faults.get()),
        ]
    }

    pub fn clear_counters(&mut self) {
        self.counters = Counters::default();
    }

    /// A transport may recover from the error without a trace, so each is recorded here.
    fn fault(&self, error: DmaError) -> DmaError {
        log::error!("{}: DMA fault: {error}", self.name);
        self.counters.faults.set(self.counters.faults.get() + 1);
        error
    }

    /// The memory from `address` to the end of its mapping, if that allows the access.
    fn reach(&self, address: u64, direction: Direction) -> Result<VolatileSlice<'_>, DmaError> {
        if !self.is_master {
            return Err(DmaError::NotMaster);
        }
        let error = match (self.mappings.find(address), direction) {
            (None, _) => DmaError::NotMapped(address),
            (Some((_, rights)), Direction::Read) if !rights.read => DmaError::NotReadable(address),
            (Some((_, rights)), Direction::Write) if !rights.write => {
                DmaError::NotWritable(address)
            }
            (Some((memory, _)), _) => return Ok(memory),
        };
        Err(self.fault(error))
    }

    pub fn read(&self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        let mut done = 0;
        while done < data.len() {
            let memory = self.reach(address + done as u64, Direction::Read)?;
            done += memory.copy_to(&mut data[done..]);
        }
        Ok(())
    }

    /// As on a bus, the bytes before a forbidden page still arrive.
    pub fn write(&self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        let mut done = 0;
        while done < data.len() {
            let memory = self.reach(address + done as u64, Direction::Write)?;
            memory.copy_from(&data[done..]);
            done += memory.len();
        }
        Ok(())
    }

    pub fn get<T: Layout>(&self, address: u64) -> Result<T, DmaError> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes())?;
        Ok(value)
    }

    /// Reads a word by which the guest announces other memory, before any of that memory.
    pub fn acquire(&self, address: u64) -> Result<u32, DmaError> {
        self.reach(address, Direction::Read)?
            .load(0, Ordering::Acquire)
            .map(u32::from_be)
            .map_err(|_| self.fault(DmaError::NotAligned(address)))
    }

    /// Writes a word by which the device announces other memory, after all of that memory.
    pub fn release(&self, address: u64, word: U32) -> Result<(), DmaError> {
        self.reach(address, Direction::Write)?
            .store(word.get().to_be(), 0, Ordering::SeqCst)
            .map_err(|_| self.fault(DmaError::NotAligned(address)))
    }
}
