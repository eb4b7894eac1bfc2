// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The files that hold a guest's memory.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use vm_memory::{FileOffset, MmapRegion};

/// Each file, by its device, inode and length.
///
/// Behind an IOMMU the same file comes with every page. An `mmap` for each would be slow, and
/// would pass the host's limit on mappings.
#[derive(Default)]
pub(super) struct MemoryFiles(HashMap<(u64, u64, u64), Arc<MmapRegion>>);

impl MemoryFiles {
    /// The whole of `file`.
    pub fn memory_of(&mut self, file: File) -> io::Result<Arc<MmapRegion>> {
        let status = file.metadata()?;
        let memory = match self.0.entry((status.dev(), status.ino(), status.len())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let memory = MmapRegion::from_file(FileOffset::new(file, 0), status.len() as usize);
                new.insert(Arc::new(memory.map_err(io::Error::other)?))
            }
        };
        Ok(Arc::clone(memory))
    }
}
