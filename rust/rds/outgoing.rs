// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A message on its way out.

use crate::{
    operation::RdmaInfo,
    series::fields::{data, header_of, rm, ro},
    HEADER_SIZE,
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    ffi::c_ulong,
    page::PAGE_SIZE,
    sync::atomic::{atomic_load, Relaxed},
};
use os::{
    bindings,
    span::{PageSpan, Piece},
};

/// A position in a message that the core wants sent. Its methods may be called in any context.
///
/// The core learns how far it moved, so a transport cannot report more than there was.
///
/// # Invariants
///
/// The core holds `raw` as the message being transmitted during `'a`. If `remaining` is not 0,
/// `offset` lies within entry `entry` of its data.
pub struct Outgoing<'a> {
    raw: *mut bindings::rds_message,
    /// As they were when the call began.
    flags: c_ulong,
    entry: usize,
    offset: usize,
    remaining: usize,
    header_sent: bool,
    consumed: usize,
    _held: PhantomData<&'a ()>,
}

impl<'a> Outgoing<'a> {
    /// Wraps the arguments of the core's call to transmit.
    ///
    /// # Safety
    ///
    /// They must be those of a call that lasts for `'a`.
    #[inline]
    pub(super) unsafe fn new(
        raw: *mut bindings::rds_message,
        header_sent: bool,
        entry: usize,
        offset: usize,
    ) -> Self {
        // SAFETY: The message is valid, and has `op_nents` entries that no longer change.
        let unsent: usize = unsafe {
            let data = rm::data(raw);
            (entry..*data::op_nents(data) as usize)
                .map(|at| (*(*data::op_sg(data)).add(at)).length as usize)
                .sum()
        };
        // INVARIANT: The caller vouches for the message, and the position is the core's own.
        Self {
            raw,
            // SAFETY: The message is valid, and its flags are changed atomically.
            flags: unsafe { atomic_load(rm::m_flags(raw), Relaxed) },
            entry,
            offset,
            remaining: unsent.saturating_sub(offset),
            header_sent,
            consumed: 0,
            _held: PhantomData,
        }
    }

    /// Ends the message's hold on the registration whose cookie it carries, unless it is the last.
    /// The hold would last until the message is acknowledged, and put off an invalidating free.
    #[inline]
    pub(super) fn release_registration(&mut self) {
        // SAFETY: The core reads the field again only when the message is freed, and the hold that
        // it stands for is given up together with it.
        unsafe {
            let held = ro::op_rdma_mr(rm::rdma(self.raw));
            if !(*held).is_null() && bindings::rust_ib_rds_mr_put_unless_last(*held) {
                *held = core::ptr::null_mut();
            }
        }
    }

    /// What the core counts as sent: the payload passed over, and the header once.
    #[inline]
    pub(super) fn consumed(&self) -> usize {
        self.consumed
    }

    /// The header as the core made it, without an acknowledgement, a checksum or most flags.
    #[inline]
    pub fn header(&self) -> [u8; HEADER_SIZE] {
        // SAFETY: The header has no padding, and does not change once the message is queued.
        unsafe { *header_of(self.raw).cast() }
    }

    #[inline]
    fn has_flag(&self, bit: u32) -> bool {
        self.flags & (1 << bit) != 0
    }

    /// Whether the core wants the peer to acknowledge it at once.
    #[inline]
    pub fn wants_ack(&self) -> bool {
        self.has_flag(bindings::RDS_MSG_ACK_REQUIRED)
    }

    /// Whether it was sent before a reconnect.
    #[inline]
    pub fn is_retransmission(&self) -> bool {
        self.has_flag(bindings::RDS_MSG_RETRANSMITTED)
    }

    /// Whether its operation has failed, so that it must not be delivered.
    #[inline]
    pub fn is_discarded(&self) -> bool {
        self.has_flag(bindings::RDS_MSG_FLUSH)
    }

    /// The RDMA cookie that the sender attached for the receiver.
    #[inline]
    pub fn rdma_cookie(&self) -> Option<u64> {
        // SAFETY: The field does not change once the message is queued.
        Some(unsafe { *rm::m_rdma_cookie(self.raw) }).filter(|&cookie| cookie != 0)
    }

    /// The RDMA operation that went before it.
    #[inline]
    pub fn rdma_info(&self) -> Option<RdmaInfo> {
        // SAFETY: The core holds the message.
        unsafe { RdmaInfo::of(rm::rdma(self.raw)) }
    }

    /// Whether nothing of it has been passed over.
    #[inline]
    pub fn is_fresh(&self) -> bool {
        !self.header_sent
    }

    /// Whether it is the local congestion map, which changes as it is read.
    #[inline]
    pub fn is_congestion_map(&self) -> bool {
        self.has_flag(bindings::RDS_MSG_PAGEVEC)
    }

    /// The whole payload, without passing over it. A congestion map has no such pieces.
    #[inline]
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'a>> {
        // SAFETY: The core holds the message during `'a`. It copied the bytes into single pages of
        // its own, with no entry that crosses one, and never writes to them again.
        unsafe {
            let data = rm::data(self.raw);
            let count = if self.is_congestion_map() {
                0
            } else {
                *data::op_nents(data)
            };
            (0..count as usize).filter_map(move |at| {
                let entry = (*data::op_sg(data)).add(at);
                let page = NonNull::new(bindings::rust_ib_sg_page(entry))?;
                let span = PageSpan::new(page, (*entry).offset as usize, (*entry).length as usize);
                Some(Piece::new(span))
            })
        }
    }

    #[inline]
    fn pass_header(&mut self) {
        if !core::mem::replace(&mut self.header_sent, true) {
            self.consumed += HEADER_SIZE;
        }
    }

    /// Passes over all that is left.
    #[inline]
    pub fn finish(&mut self) {
        self.pass_header();
        self.consumed += core::mem::take(&mut self.remaining);
    }

    /// The payload bytes that are left.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// How many whole pages those start with. A congestion map has none that stay as they are.
    #[inline]
    pub fn whole_pages(&self) -> usize {
        // The core cuts all but the end of a message into whole pages.
        match self.remaining < PAGE_SIZE || self.offset != 0 || self.is_congestion_map() {
            true => 0,
            false => self.remaining / PAGE_SIZE,
        }
    }

    /// Passes over the header, unless that has been done, and up to `most` whole pages.
    #[inline(always)]
    pub fn take_pages(&mut self, most: usize) -> impl ExactSizeIterator<Item = PageSpan<'a>> {
        self.pass_header();
        let count = most.min(self.whole_pages());
        let (raw, entries) = (self.raw, self.entry..self.entry + count);
        // INVARIANT: These entries are whole pages, so the rest starts with the next.
        self.remaining -= count * PAGE_SIZE;
        self.consumed += count * PAGE_SIZE;
        self.entry = entries.end;
        // SAFETY: The entries exist, since none is longer than a page. The message holds the pages.
        entries.map(move |at| unsafe {
            let entry = (*data::op_sg(rm::data(raw))).add(at);
            let page = NonNull::new_unchecked(bindings::rust_ib_sg_page(entry));
            PageSpan::new(page, (*entry).offset as usize, (*entry).length as usize)
        })
    }

    /// Passes over the header, unless that has been done, and up to `most` bytes of payload,
    /// stopping at the end of a page.
    #[inline(always)]
    pub fn take(&mut self, most: usize) -> Option<PageSpan<'a>> {
        self.pass_header();
        if self.remaining == 0 || most == 0 {
            return None;
        }
        // SAFETY: The entry exists by the type invariant.
        let (page, start, size) = unsafe {
            let entry = (*data::op_sg(rm::data(self.raw))).add(self.entry);
            (
                bindings::rust_ib_sg_page(entry),
                (*entry).offset as usize,
                (*entry).length as usize,
            )
        };
        let length = most.min(size - self.offset);
        // SAFETY: The message holds the page, or for a congestion map the core does, and the core
        // makes no entry that crosses a page.
        let span = unsafe { PageSpan::new(NonNull::new(page)?, start + self.offset, length) };
        self.remaining -= length;
        self.consumed += length;
        self.offset += length;
        if self.offset == size {
            self.entry += 1;
            self.offset = 0;
        }
        Some(span)
    }
}
