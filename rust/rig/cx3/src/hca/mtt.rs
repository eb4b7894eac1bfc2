// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The memory translation table (MTT), and the queue buffers that are reached through it.

use super::capabilities::MTT_BYTES;
use super::error::{CommandResult, Fault, Status};
use super::icm::{Icm, PAGE_SHIFT};
use crate::layout::{layout, overlay, Field, IntoBytes, U32, U64};
use crate::pci::dma::{Dma, DmaError};

const PRESENT: u64 = 1;
const ADDRESS: u64 = !7;
pub const LOG_MAX_PAGE: u8 = 31;

/// The size of an entry in an event or completion queue.
pub const ENTRY_BYTES: usize = 32;
const OWNER: Field = Field::bit(7);

/// The host's memory, with the tables that govern the adapter's access to it.
pub struct Memory {
    pub dma: Dma,
    pub icm: Icm,
}

fn entry_offset(table: u64, index: u64) -> u64 {
    table.wrapping_add(index.wrapping_mul(MTT_BYTES.into()))
}

impl Memory {
    /// The host address of page `index` in the run of entries at `table`. The driver writes
    /// entries without telling the adapter.
    pub fn page(&self, table: u64, index: u64) -> Result<u64, Fault> {
        let entry = self
            .dma
            .get::<U64>(self.icm.mtt_entry(entry_offset(table, index))?)?
            .get();
        if entry & PRESENT == 0 {
            return Err(Fault::PageNotPresent(entry_offset(table, index)));
        }
        Ok(entry & ADDRESS)
    }

    pub fn set_page(&self, table: u64, index: u64, entry: U64) -> Result<(), Fault> {
        Ok(self.dma.write(
            self.icm.mtt_entry(entry_offset(table, index))?,
            entry.as_bytes(),
        )?)
    }
}

layout! {
    /// How every kind of queue context names its pages.
    pub struct PageList: 8 bytes {
        log_page_size: u8,
        _reserved: [u8; 2],
        table_high: u8,
        table_low: U32,
    }
}

/// The pages of a queue, translated once when the queue is created.
#[derive(Clone)]
pub struct Buffer {
    pages: Vec<u64>,
    page_shift: u8,
}

impl Buffer {
    pub fn new(memory: &Memory, list: PageList, bytes: u64) -> CommandResult<Self> {
        let page_shift = list.log_page_size.saturating_add(PAGE_SHIFT);
        Status::BadParameter.when(page_shift > LOG_MAX_PAGE, "the page size is too large")?;
        let table = (u64::from(list.table_high) << 32) | u64::from(list.table_low.get());
        let pages = (0..bytes.div_ceil(1 << page_shift)).map(|index| memory.page(table, index));
        Ok(Self {
            pages: pages.collect::<Result<_, _>>()?,
            page_shift,
        })
    }
}

/// Entries of one size in a buffer, counted by an index that runs on from lap to lap.
pub struct Ring {
    buffer: Buffer,
    offset: u64,
    log_entries: u8,
    log_stride: u8,
}

impl Ring {
    pub fn new(buffer: Buffer, offset: u64, log_entries: u8, log_stride: u8) -> Self {
        Self {
            buffer,
            offset,
            log_entries,
            log_stride,
        }
    }

    /// A ring that the adapter fills, with nothing in it for software before index `first`.
    pub fn for_output(
        memory: &Memory,
        list: PageList,
        log_entries: u8,
        first: u32,
    ) -> CommandResult<Self> {
        let buffer = Buffer::new(memory, list, (ENTRY_BYTES as u64) << log_entries)?;
        let ring = Self::new(buffer, 0, log_entries, ENTRY_BYTES.ilog2() as u8);
        for ahead in 0..ring.entries() {
            let previous_lap = first.wrapping_add(ahead).wrapping_sub(ring.entries());
            ring.publish(&memory.dma, previous_lap, [0; ENTRY_BYTES])?;
        }
        Ok(ring)
    }

    pub fn entries(&self) -> u32 {
        1 << self.log_entries
    }

    pub fn stride(&self) -> usize {
        1 << self.log_stride
    }

    /// The ownership bit of entry `index` once its producer has written it.
    pub fn lap(&self, index: u32) -> bool {
        index & self.entries() != 0
    }

    /// No entry is larger than a page, so each is contiguous.
    pub fn address(&self, index: u32) -> u64 {
        let Buffer { pages, page_shift } = &self.buffer;
        let offset = self.offset + (u64::from(index % self.entries()) << self.log_stride);
        pages[(offset >> page_shift) as usize].wrapping_add(offset % (1 << page_shift))
    }

    pub fn read(&self, dma: &Dma, index: u32) -> Result<Vec<u8>, DmaError> {
        let mut entry = vec![0; self.stride()];
        dma.read(self.address(index), &mut entry)?;
        Ok(entry)
    }

    /// Writes an entry, its ownership bit last.
    pub fn publish(
        &self,
        dma: &Dma,
        index: u32,
        mut entry: [u8; ENTRY_BYTES],
    ) -> Result<(), DmaError> {
        OWNER.set_in_byte(&mut entry[ENTRY_BYTES - 1], self.lap(index));
        let (body, last_word) = entry.split_at(ENTRY_BYTES - size_of::<U32>());
        dma.write(self.address(index), body)?;
        dma.release(self.address(index) + body.len() as u64, overlay(last_word))
    }
}
