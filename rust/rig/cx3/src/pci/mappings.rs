// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Which bus addresses lead to memory, and what a device may do there.
//!
//! Without an IOMMU there are a few large mappings. With one, each page comes and goes alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use vm_memory::{MmapRegion, VolatileMemory, VolatileSlice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights {
    pub read: bool,
    pub write: bool,
}

impl Rights {
    pub const ALL: Self = Self {
        read: true,
        write: true,
    };
}

/// A run of bytes in a block of the host's memory.
#[derive(Clone)]
pub struct Mapping {
    pub memory: Arc<MmapRegion>,
    pub offset: u64,
    pub length: u64,
    pub rights: Rights,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MapError {
    #[error("the mapping is empty, or leaves the memory or the address space")]
    OutOfRange,
    #[error("the mapping overlaps another")]
    Overlap,
}

/// Mappings by their first address. None is empty or overlaps another.
#[derive(Default)]
pub(super) struct Mappings(BTreeMap<u64, Mapping>);

impl Mappings {
    pub fn insert(&mut self, address: u64, mapping: Mapping) -> Result<(), MapError> {
        let limit = mapping.offset.checked_add(mapping.length);
        let fits = limit.is_some_and(|limit| limit <= mapping.memory.size() as u64);
        let end = address
            .checked_add(mapping.length)
            .filter(|&end| fits && end > address)
            .ok_or(MapError::OutOfRange)?;
        if self.last_within(address, end).is_some() {
            return Err(MapError::Overlap);
        }
        self.0.insert(address, mapping);
        Ok(())
    }

    /// Removes all that lies in a range and keeps all outside it. Returns how many bytes went.
    pub fn remove(&mut self, address: u64, length: u64) -> u64 {
        let end = address.saturating_add(length);
        let mut removed = 0;
        while let Some((start, mapping)) = self.last_within(address, end) {
            let mapping = mapping.clone();
            self.0.remove(&start);
            let head = address.saturating_sub(start);
            let tail = (start + mapping.length).saturating_sub(end);
            removed += mapping.length - head - tail;
            for (skipped, length) in [(0, head), (mapping.length - tail, tail)] {
                if length > 0 {
                    let rest = Mapping {
                        offset: mapping.offset + skipped,
                        length,
                        ..mapping.clone()
                    };
                    self.0.insert(start + skipped, rest);
                }
            }
        }
        removed
    }

    /// The memory from `address` to the end of its mapping.
    pub fn find(&self, address: u64) -> Option<(VolatileSlice<'_>, Rights)> {
        let (start, mapping) = self.last_within(address, address.checked_add(1)?)?;
        let skipped = address - start;
        let (offset, length) = (mapping.offset + skipped, mapping.length - skipped);
        let memory = mapping.memory.get_slice(offset as usize, length as usize);
        Some((memory.ok()?, mapping.rights))
    }

    /// The highest mapping that has a byte in `address..end`.
    fn last_within(&self, address: u64, end: u64) -> Option<(u64, &Mapping)> {
        let (&start, mapping) = self.0.range(..end).next_back()?;
        (address < end && address < start + mapping.length).then_some((start, mapping))
    }
}
