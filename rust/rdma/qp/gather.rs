// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Building SENDs of whole pages that stay where they are, with one SGE each.
//!
//! The pages of such frames are listed one after another in an MR, which is mapped and registered
//! when the queue is posted. An MR has no gaps, so a frame's written bytes get a page of a chunk to
//! themselves. A trailer starts it. A header ends it, and the MR has it again before each page.

use super::{
    chain::SendFlags,
    send::{Listed, SendQueue, MAX_SEND_MRS},
    send_mr::{ListedSends, SendMr, REGISTRATION_WRS},
};
use core::mem::take;
use kernel::{page::PAGE_SIZE, prelude::*};
use os::span::PageSpan;

/// In a shorter send queue, a wait for room to register might never end.
const FEWEST_WRS: usize = 16;

/// Taking the last free MR costs a completion, so a queue wants so many even if it never waits.
const MRS_IN_TURN: usize = 4;

/// With a second SGE, mapping so many one at a time costs less than waiting for an MR.
const FEW_PAGES: usize = 2;

/// Where the written bytes of a frame are, beside its pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Exactly so many come before each page, which has a SEND of its own.
    Header(usize),
    /// Up to a page of them come last.
    Trailer,
}

/// What came of [`SendQueue::open_paged`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opened {
    /// The frame is open.
    Yes,
    /// A completion must come first, and is sure to.
    Later,
    /// There is no MR that is worth waiting for.
    NoMr,
}

impl<P: Send + 'static> SendQueue<P> {
    /// The number of its MRs.
    pub fn mrs(&self) -> usize {
        let held = &*self.held;
        held.free_mrs.len() + held.busy_mrs.len() + usize::from(held.open_mr.is_some())
    }

    /// Adds an MR, or gives it back if the queue has no use for it. Dropping it may sleep.
    pub fn add_mr(&mut self, mr: KBox<SendMr>) -> Result<(), KBox<SendMr>> {
        if self.mrs() == MAX_SEND_MRS || self.capacity() < FEWEST_WRS || !mr.is_of(self.held.qp()) {
            return Err(mr);
        }
        self.held.free_mrs.push(mr)
    }

    /// Gives up an MR that is free.
    pub fn remove_mr(&mut self) -> Option<KBox<SendMr>> {
        self.held.free_mrs.pop_if(|_| true)
    }

    /// Whether it has found too few free MRs since the last call.
    #[inline]
    pub fn take_mr_shortage(&mut self) -> bool {
        take(&mut self.mr_demand.was_short)
    }

    /// Whether it has looked for one since the last call.
    pub fn take_mr_use(&mut self) -> bool {
        take(&mut self.mr_demand.was_used)
    }

    #[inline]
    pub(super) fn has_free_mr(&mut self) -> bool {
        self.mr_demand.was_used = true;
        let free = self.held.free_mrs.len();
        self.mr_demand.was_short |= free == 0 || (free == 1 && self.mrs() < MRS_IN_TURN);
        free != 0
    }

    /// Starts a frame of up to `pages` pages. An error halts the queue.
    #[inline]
    pub fn open_paged(&mut self, layout: Layout, pages: usize) -> Result<Opened> {
        let written = match layout {
            Layout::Header(length) => length,
            Layout::Trailer => PAGE_SIZE,
        };
        if self.is_open() || !(1..=PAGE_SIZE).contains(&written) {
            return Err(EINVAL);
        }
        let has_header = layout != Layout::Trailer;
        if self
            .held
            .open_mr
            .as_ref()
            .is_some_and(|mr| mr.room(has_header) < pages.max(1))
        {
            self.close_mr()?;
        }
        if self.held.open_mr.is_none() {
            if !self.has_free_mr() {
                let oldest = self.held.busy_mrs.get(0);
                let is_coming = oldest.is_some_and(|mr| mr.0 <= self.chain.signaled());
                let can_attach = has_header && pages <= FEW_PAGES && self.frame.max_sge > 1;
                return Ok(match is_coming && !can_attach {
                    true => Opened::Later,
                    false => Opened::NoMr,
                });
            }
            if !self.can_register() {
                return Ok(Opened::Later);
            }
        }
        let room = self
            .has_free_wr()
            .then(|| self.find_room(PAGE_SIZE, PAGE_SIZE));
        let Some((start, _)) = room.flatten() else {
            return Ok(Opened::Later);
        };

        if self.held.open_mr.is_none() {
            self.held.open_mr = self.held.free_mrs.pop_if(|_| true);
            self.deferred = REGISTRATION_WRS;
        }
        let most = if has_header { self.free_wrs() } else { pages };
        let held = &mut *self.held;
        let (mr, chunk) = held
            .open_mr
            .as_mut()
            .zip(held.chunks.last_mut())
            .ok_or(EINVAL)?;
        let listed = Listed {
            first: mr.listed(),
            place: chunk.used,
            has_header,
            room: pages.min(most).min(mr.room(has_header)),
        };
        chunk.used += PAGE_SIZE;
        // INVARIANT: The page was unused, and each SEND that there is room for has a work request.
        self.frame.start = Some(start.after(PAGE_SIZE - written));
        (self.frame.room, self.frame.listed) = (written, Some(listed));
        Ok(Opened::Yes)
    }

    /// How many more pages the open frame can take, if it is of that kind.
    #[inline]
    pub fn page_room(&self) -> Option<usize> {
        self.frame.listed.map(|listed| listed.room)
    }

    /// Adds `pages` to the open frame. Fails with `EINVAL` unless each is a whole page.
    #[inline(always)]
    pub fn attach_pages<'a>(
        &mut self,
        pages: impl ExactSizeIterator<Item = PageSpan<'a>>,
    ) -> Result {
        let (listed, count) = (self.frame.listed.as_mut(), pages.len());
        let (listed, mr) = listed.zip(self.held.open_mr.as_mut()).ok_or(ENOSPC)?;
        listed.room = listed.room.checked_sub(count).ok_or(ENOSPC)?;
        let pages = pages.map(|page| (page.length() == PAGE_SIZE).then(|| page.start().0.as_ptr()));
        // SAFETY: Each page has a reference by its span's invariant. The open MR is not mapped.
        unsafe { mr.extend(count, pages) }
    }

    /// Whether closed frames cannot be posted before the open one is closed, since they share an
    /// MR with it.
    #[inline]
    pub fn delays_others(&self) -> bool {
        self.deferred > REGISTRATION_WRS && self.is_open()
    }

    #[inline]
    pub(super) fn close_listed(&mut self, listed: Listed, flags: SendFlags) -> Result {
        let (held, written) = (&mut *self.held, self.frame.written);
        let (mr, chunk) = held
            .open_mr
            .as_mut()
            .zip(held.chunks.last_mut())
            .ok_or(EINVAL)?;
        let page = chunk.chunk.start().after(listed.place);
        let count = if listed.has_header {
            if mr.listed() == listed.first || self.frame.room != 0 {
                return Err(EINVAL);
            }
            // SAFETY: The page is the chunk's, and was the CPU's.
            unsafe { held.pool.source.give_to_device(page, PAGE_SIZE) };
            mr.listed() - listed.first
        } else {
            // SAFETY: The page is the chunk's, and the open MR is not mapped.
            unsafe { mr.extend(1, [Some(chunk.chunk.page(listed.place))].into_iter()) }?;
            1
        };
        let sends = ListedSends {
            pages: (mr.listed() - listed.first) as u16,
            written: written as u16,
            header: listed.has_header.then_some(page.dma),
            flags,
        };
        mr.sends.push_within_capacity(sends)?;
        // INVARIANT: The work requests were kept for the frame.
        self.deferred += count as u64;
        chunk.busy_until = self.chain.pushed() + self.deferred;
        Ok(())
    }

    /// Queues the SENDs of the open MR, if there is one. An error halts the queue.
    pub(super) fn close_mr(&mut self) -> Result {
        let queued = match self.is_open() {
            true => Err(EBUSY),
            false => self.queue_open_mr(),
        };
        queued.inspect_err(|_| self.chain.halt())
    }

    fn queue_open_mr(&mut self) -> Result {
        let busy_until = self.pushed();
        let (held, qp) = self.held.split();
        let Some(mut mr) = held.open_mr.take() else {
            return Ok(());
        };
        if let Some(last) = mr.sends.last_mut() {
            // The next frame may have to wait for this MR, and the peer must not sleep meanwhile.
            last.flags.signaled |= held.free_mrs.is_empty();
            last.flags.solicited = true;
        }
        self.deferred = 0;
        // The queue has room for all MRs.
        let _ = held.busy_mrs.push((busy_until, mr));
        let (_, mr) = held.busy_mrs.last_mut().ok_or(EINVAL)?;
        // SAFETY: The deferred work requests had room, and the MR is recorded as theirs. After an
        // error the last of them never completes.
        unsafe { mr.queue_sends(&mut self.chain, qp) }
    }
}
