// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The DMA mapping behind an MR.

use crate::dma::MappedList;
use core::{mem, ops::Range};
use kernel::prelude::*;
use os::loan::{Lender, Loan};

/// A list of whole pages, and the bytes of it that are registered.
pub(super) struct Window {
    list: MappedList,
    range: Range<usize>,
}

impl Window {
    fn sync(&self, for_device: bool) {
        self.list.sync(self.range.clone(), for_device);
    }
}

/// Syncs the memory of a registration, whose end waits until this is dropped.
///
/// A sync may copy every byte, which is too slow for the lock under which a registration is found.
pub struct Syncer(Loan<Window>);

impl Syncer {
    /// Has the CPU see what peers wrote, or the adapter what the CPU did. Any context.
    pub fn sync(&self, for_device: bool) {
        self.0.sync(for_device);
    }
}

/// Dropping it waits for each [`Syncer`], and then unmaps.
pub(super) enum Mapping {
    /// Never synced. DMA debugging would take a page that is mapped twice for unmapped.
    Coherent(MappedList),
    /// On bounce buffers, or behind caches that the adapter does not see.
    Synced(Lender<Window>),
}

impl Mapping {
    /// Passes the bytes at `range` to the adapter.
    pub(super) fn new(list: MappedList, range: Range<usize>) -> Result<Self> {
        if list.is_coherent() {
            return Ok(Self::Coherent(list));
        }
        let window = Lender::new(Window { list, range })?;
        window.sync(true);
        Ok(Self::Synced(window))
    }

    pub(super) fn is_coherent(&self) -> bool {
        matches!(self, Self::Coherent(_))
    }

    pub(super) fn sync(&self, for_device: bool) {
        if let Self::Synced(window) = self {
            window.sync(for_device);
        }
    }

    pub(super) fn syncer(&self) -> Option<Syncer> {
        match self {
            Self::Coherent(_) => None,
            Self::Synced(window) => Some(Syncer(window.lend())),
        }
    }

    /// Keeps the mapping and the pages for good, for an adapter that may never let go of them.
    pub(super) fn leak(self) {
        match &self {
            Self::Coherent(list) => list.leak_pages(),
            Self::Synced(window) => window.list.leak_pages(),
        }
        mem::forget(self);
    }
}
