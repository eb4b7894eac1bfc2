// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! An MR through which a send queue reaches scattered pages with one SGE.
//!
//! It is registered by a work request just ahead of its use, and invalidated just ahead of the
//! next. It never allows remote access, so in between only this queue could name it.

use super::{
    chain::{SendFlags, WrChain},
    QueuePair,
};
use crate::{
    dma::{sg_array, BusPages, SgArray},
    mlx4::Mlx4,
    mr::Mr,
    pd::ProtectionDomain,
};
use core::mem::take;
use kernel::{
    dma::{DataDirection, DmaAddress},
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
    task::might_sleep,
    types::Opaque,
};
use os::{bindings, series::EOPNOTSUPP};

/// An invalidation and a registration.
pub(super) const REGISTRATION_WRS: u64 = 2;

/// The pages of one MR, if the adapter allows as many. mlx4 takes this many entries for 511.
const MOST_PAGES: usize = 512;

/// With fewer, registering would not pay.
const FEWEST_PAGES: usize = 16;

/// Those of one domain take at most one part in so many of the adapter's MRs and page table.
const ADAPTER_SHARE: usize = 8;

/// What is sent of the listed pages.
#[derive(Clone, Copy)]
pub(super) struct ListedSends {
    /// The number of entries, which follow those of the SENDs before.
    pub(super) pages: u16,
    /// The written bytes of each SEND.
    pub(super) written: u16,
    /// With the bus address of a page that ends in those, each entry follows them in a SEND of its
    /// own. Otherwise all make one SEND, and the last starts with them.
    pub(super) header: Option<DmaAddress>,
    /// Those of the last SEND. A fence holds for the first.
    pub(super) flags: SendFlags,
}

impl ListedSends {
    /// Queues a SEND for each page, of the SGEs that `next` gives.
    ///
    /// # Safety
    ///
    /// As for [`WrChain::push`], for each.
    #[inline(always)]
    unsafe fn queue_each<const SGES: usize>(
        &self,
        chain: &mut WrChain,
        qp: &QueuePair,
        mut next: impl FnMut() -> Option<[bindings::ib_sge; SGES]>,
    ) -> Result {
        let mut fenced = self.flags.fenced;
        for _ in 1..self.pages {
            let flags = SendFlags {
                solicited_if_signaled: true,
                fenced: take(&mut fenced),
                ..Default::default()
            };
            // SAFETY: The caller vouches for it.
            unsafe { chain.push_send(qp, &next().ok_or(EINVAL)?, flags) }?;
        }
        // SAFETY: The caller vouches for it.
        unsafe {
            chain.push_send(
                qp,
                &next().ok_or(EINVAL)?,
                SendFlags {
                    fenced,
                    ..self.flags
                },
            )
        }
    }
}

const PAGE: u32 = PAGE_SIZE as u32;

#[inline]
fn sge(addr: DmaAddress, length: u32, lkey: u32) -> bindings::ib_sge {
    bindings::ib_sge { addr, length, lkey }
}

/// An MR for [`super::SendQueue::add_mr`], with a list of pages to send from.
///
/// # Invariants
///
/// `entries` is an initialised scatterlist. The first `listed` are whole pages, to each of which it
/// holds a reference, and are mapped towards the device if `is_mapped`. Only a send queue changes
/// that, and drops it only when the adapter has let go.
pub struct SendMr {
    mr: Mr,
    is_registered: bool,
    entries: SgArray,
    /// Bus addresses alone: those of the listed pages, each after that of its header.
    interleaved: SgArray,
    listed: usize,
    is_mapped: bool,
    pub(super) sends: KVVec<ListedSends>,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: Any context may unmap and put the pages.
unsafe impl Send for SendMr {}

impl SendMr {
    /// Fails with `EAGAIN` if the domain has its share of the adapter's MRs.
    pub fn new(domain: &Arc<ProtectionDomain>) -> Result<KBox<Self>> {
        might_sleep();
        let device = domain.device();
        let capacity = device.limits().max_fast_reg_pages.min(MOST_PAGES);
        if capacity < FEWEST_PAGES {
            return Err(EOPNOTSUPP);
        }
        // Other drivers do not tell the size of their table, or keep it in the host's memory.
        let table = Mlx4::of(device).map_or(usize::MAX, |mlx4| mlx4.mtt_entries());
        if domain.send_mrs() >= device.limits().max_mr.min(table / MOST_PAGES) / ADAPTER_SHARE {
            return Err(EAGAIN);
        }
        // INVARIANT: Nothing is listed.
        let this = Self {
            sends: KVVec::with_capacity(capacity / 2, GFP_KERNEL)?,
            entries: sg_array(capacity)?,
            interleaved: sg_array(capacity)?,
            mr: Mr::new(domain, capacity)?,
            is_registered: false,
            listed: 0,
            is_mapped: false,
            domain: domain.clone(),
        };
        domain.count_send_mrs(1);
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    pub(super) fn is_of(&self, qp: &QueuePair) -> bool {
        Arc::ptr_eq(&self.domain, &qp.domain)
    }

    fn list(&self) -> *mut bindings::scatterlist {
        Opaque::cast_into(self.entries.as_ptr())
    }

    /// The number of pages that are listed.
    #[inline]
    pub(super) fn listed(&self) -> usize {
        self.listed
    }

    /// How many pages can follow them, for SENDs with a header or for one with a trailer. An MR
    /// has only one of the two kinds.
    #[inline]
    pub(super) fn room(&self, has_header: bool) -> usize {
        let is_other_kind = |first: &ListedSends| first.header.is_some() != has_header;
        let most = match has_header {
            _ if self.sends.len() == self.sends.capacity() => 0,
            _ if self.sends.first().is_some_and(is_other_kind) => 0,
            true => self.entries.len() / 2,
            false => self.entries.len() - 1,
        };
        most.saturating_sub(self.listed)
    }

    /// Lists `count` of `pages`. Fails with `EINVAL` at the first that is missing.
    ///
    /// # Safety
    ///
    /// Each must have a reference, and the list must not be mapped.
    #[inline(always)]
    pub(super) unsafe fn extend(
        &mut self,
        count: usize,
        mut pages: impl Iterator<Item = Option<*mut bindings::page>>,
    ) -> Result {
        let free = self.entries.get(self.listed..).unwrap_or_default();
        for entry in free.get(..count).ok_or(ENOSPC)? {
            let page = pages.next().flatten().ok_or(EINVAL)?;
            // SAFETY: The entry is initialised, and the caller vouches for the page.
            unsafe { bindings::rust_ib_sg_get_page(entry.get(), page) };
            // INVARIANT: The next entry has a page, with our reference.
            self.listed += 1;
        }
        Ok(())
    }

    /// Maps the listed pages and queues their SENDs. The work requests get the numbers that
    /// [`REGISTRATION_WRS`] and the SENDs add up to.
    ///
    /// # Safety
    ///
    /// The queue must be of this domain, and have room for those. `self` must then be left alone
    /// until they have completed or the QP is destroyed, whether or not this succeeds.
    pub(super) unsafe fn queue_sends(&mut self, chain: &mut WrChain, qp: &QueuePair) -> Result {
        let (device, direction) = (qp.device().as_raw(), DataDirection::ToDevice as u32);
        let (list, count) = (self.list(), self.listed as c_int);
        // SAFETY: The entries are valid by the type invariant.
        let segments = unsafe { bindings::rust_ib_dma_map_sg(device, list, count, direction, 0) };
        let segments = usize::try_from(segments).ok().filter(|&it| it != 0);
        let segments = segments.ok_or(ENOMEM)?;
        // INVARIANT: They were just mapped.
        self.is_mapped = true;
        let has_headers = self.sends.first().is_some_and(|it| it.header.is_some());
        // SAFETY: The list is mapped as so many segments, and the caller vouches for the rest.
        unsafe {
            match (has_headers, qp.cap.max_send_sge) {
                (false, _) => self.queue_trailed(chain, qp, segments),
                (true, 1) => self.queue_interleaved(chain, qp, segments),
                (true, _) => self.queue_pairs(chain, qp, segments),
            }
        }
    }

    /// The SGE for all of `list`, but for its length.
    ///
    /// # Safety
    ///
    /// As for [`Self::queue_sends`], and `list` must have so many `segments` of whole pages.
    unsafe fn join(
        &mut self,
        chain: &mut WrChain,
        qp: &QueuePair,
        (list, segments): (*mut bindings::scatterlist, usize),
    ) -> Result<bindings::ib_sge> {
        // SAFETY: The caller vouches for it.
        unsafe {
            // An IOMMU has made the pages neighbours already.
            if segments == 1 {
                chain.skip(REGISTRATION_WRS);
                return Ok(sge((*list).dma_address, 0, qp.domain.local_key()));
            }
            match self.prepare(list, segments) == segments {
                true => self.register(chain, qp, DataDirection::ToDevice),
                false => Err(EINVAL),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::queue_sends`], once the list is mapped as so many `segments`.
    unsafe fn queue_trailed(
        &mut self,
        chain: &mut WrChain,
        qp: &QueuePair,
        segments: usize,
    ) -> Result {
        // SAFETY: The caller vouches for it.
        let mut next = unsafe { self.join(chain, qp, (self.list(), segments)) }?;
        for sends in &self.sends {
            let span = u32::from(sends.pages) * PAGE;
            next.length = span - PAGE + u32::from(sends.written);
            // SAFETY: The caller vouches for the room, and keeps the pages mapped.
            unsafe { chain.push_send(qp, &[next], sends.flags) }?;
            next.addr += u64::from(span);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Self::queue_trailed`].
    unsafe fn queue_interleaved(
        &mut self,
        chain: &mut WrChain,
        qp: &QueuePair,
        segments: usize,
    ) -> Result {
        let mut pages = BusPages::new(&self.entries, segments);
        let mut pairs = self.interleaved.chunks_exact(2);
        for sends in &self.sends {
            for pair in pairs.by_ref().take(sends.pages.into()) {
                if let [first, second] = pair {
                    // SAFETY: The entries are initialised, and ours alone.
                    unsafe {
                        (*first.get()).dma_address = sends.header.ok_or(EINVAL)?;
                        (*second.get()).dma_address = pages.next().ok_or(EINVAL)?;
                    }
                }
            }
        }
        let list = Opaque::cast_into(self.interleaved.as_ptr());
        // SAFETY: So many entries have the address of a mapped page.
        let whole = unsafe { self.join(chain, qp, (list, 2 * self.listed)) }?;
        let mut end = whole.addr;
        self.sends.iter().try_for_each(|sends| {
            let length = u32::from(sends.written) + PAGE;
            let next = || {
                end = end.wrapping_add(2 * PAGE_SIZE as u64);
                Some([sge(end.wrapping_sub(length.into()), length, whole.lkey)])
            };
            // SAFETY: The caller vouches for the room, and keeps the pages mapped.
            unsafe { sends.queue_each(chain, qp, next) }
        })
    }

    /// With two SGEs a header and its page need no registration.
    ///
    /// # Safety
    ///
    /// As for [`Self::queue_trailed`].
    unsafe fn queue_pairs(&self, chain: &mut WrChain, qp: &QueuePair, segments: usize) -> Result {
        let (mut pages, lkey) = (
            BusPages::new(&self.entries, segments),
            qp.domain.local_key(),
        );
        chain.skip(REGISTRATION_WRS);
        self.sends.iter().try_for_each(|sends| {
            let written = u32::from(sends.written);
            let header = sge(
                sends.header.ok_or(EINVAL)? + u64::from(PAGE - written),
                written,
                lkey,
            );
            let next = || Some([header, sge(pages.next()?, PAGE, lkey)]);
            // SAFETY: The caller vouches for the room, and keeps the pages mapped.
            unsafe { sends.queue_each(chain, qp, next) }
        })
    }

    /// Gives the MR the first of `segments` up to a gap, and returns how many that is.
    ///
    /// # Safety
    ///
    /// `list` must have so many, mapped for this device. No work request may be using the MR.
    pub(super) unsafe fn prepare(
        &mut self,
        list: *mut bindings::scatterlist,
        segments: usize,
    ) -> usize {
        let (mr, mut offset) = (self.mr.as_raw(), 0);
        // SAFETY: The caller vouches for both.
        let taken = unsafe {
            let page_size = PAGE_SIZE as c_uint;
            bindings::ib_map_mr_sg(mr, list, segments as c_int, &mut offset, page_size)
        };
        // With an offset it has run out of room within a segment.
        usize::try_from(taken).map_or(0, |taken| if offset == 0 { taken } else { 0 })
    }

    /// Queues the registration of what has been prepared, and returns the SGE for all of that.
    ///
    /// # Safety
    ///
    /// As for [`Self::queue_sends`], with [`REGISTRATION_WRS`] work requests.
    pub(super) unsafe fn register(
        &mut self,
        chain: &mut WrChain,
        qp: &QueuePair,
        direction: DataDirection,
    ) -> Result<bindings::ib_sge> {
        let (mr, old_key, flags) = (self.mr.as_raw(), self.mr.key(), SendFlags::default());
        let key = self.mr.set_key((old_key as u8).wrapping_add(1));
        let access = match direction {
            DataDirection::ToDevice => 0,
            _ => bindings::IB_ACCESS_LOCAL_WRITE as c_int,
        };
        // SAFETY: The caller vouches for the room and for the MR.
        unsafe {
            match core::mem::replace(&mut self.is_registered, true) {
                true => chain.push(qp, bindings::IB_WR_LOCAL_INV, &[], flags, |work| {
                    work.plain.ex.invalidate_rkey = old_key;
                })?,
                false => chain.skip(1),
            }
            chain.push(qp, bindings::IB_WR_REG_MR, &[], flags, |work| {
                (work.reg.mr, work.reg.key, work.reg.access) = (mr, key, access);
            })?;
            Ok(bindings::ib_sge {
                addr: (*mr).iova,
                length: (*mr).length.try_into()?,
                lkey: (*mr).lkey,
            })
        }
    }

    /// Empties the list. Any context.
    ///
    /// # Safety
    ///
    /// The adapter must have finished with the pages.
    pub(super) unsafe fn release(&mut self) {
        let (list, listed) = (self.list(), take(&mut self.listed));
        let (device, direction) = (self.domain.device(), DataDirection::ToDevice as u32);
        self.sends.clear();
        // SAFETY: The mapping and the references are ours by the type invariant.
        unsafe {
            let was_mapped = take(&mut self.is_mapped);
            if was_mapped && bindings::rust_ib_dma_need_unmap(device.as_raw()) {
                bindings::rust_ib_dma_unmap_sg(
                    device.as_raw(),
                    list,
                    listed as c_int,
                    direction,
                    0,
                );
            }
            for at in 0..listed {
                bindings::rust_ib_sg_put_page(list.add(at));
            }
        }
    }
}

impl Drop for SendMr {
    fn drop(&mut self) {
        // SAFETY: The adapter has let go, by the type invariant.
        unsafe { self.release() };
        self.domain.count_send_mrs(-1);
    }
}
