// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Scatterlists of whole pages that are made once, and filled again and again.

use core::slice;
use kernel::{dma::DmaAddress, page::PAGE_SIZE, prelude::*, types::Opaque};
use os::bindings;

/// An initialised scatterlist.
pub(crate) type SgArray = KVVec<Opaque<bindings::scatterlist>>;

/// Entries that have no page, and a page's length on the bus.
pub(crate) fn sg_array(count: usize) -> Result<SgArray> {
    let mut entries = SgArray::with_capacity(count, GFP_KERNEL)?;
    for _ in 0..count {
        entries.push(Opaque::zeroed(), GFP_KERNEL)?;
    }
    // SAFETY: The array has so many entries, and `Opaque` is transparent.
    unsafe {
        bindings::rust_ib_sg_init_table(Opaque::cast_into(entries.as_ptr()), count as c_uint);
        for entry in &entries {
            bindings::rust_ib_set_sg_dma_len(entry.get(), PAGE_SIZE as c_uint);
        }
    }
    Ok(entries)
}

/// The bus address of each page of a mapped list.
pub(crate) struct BusPages<'a> {
    segments: slice::Iter<'a, Opaque<bindings::scatterlist>>,
    next: DmaAddress,
    left: usize,
}

impl<'a> BusPages<'a> {
    pub(crate) fn new(entries: &'a SgArray, segments: usize) -> Self {
        Self {
            segments: entries.get(..segments).unwrap_or_default().iter(),
            next: 0,
            left: 0,
        }
    }
}

impl Iterator for BusPages<'_> {
    type Item = DmaAddress;

    #[inline(always)]
    fn next(&mut self) -> Option<DmaAddress> {
        if self.left == 0 {
            let segment = self.segments.next()?.get();
            // SAFETY: The entry is initialised.
            let (start, length) = unsafe {
                (
                    (*segment).dma_address,
                    bindings::rust_ib_sg_dma_len(segment),
                )
            };
            (self.next, self.left) = (start, length as usize);
        }
        let page = self.next;
        self.left = self.left.checked_sub(PAGE_SIZE)?;
        self.next = page.wrapping_add(PAGE_SIZE as u64);
        Some(page)
    }
}
