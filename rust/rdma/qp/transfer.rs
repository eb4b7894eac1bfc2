// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDMA reads and writes, and atomics, between the caller's pages and a peer's memory.
//!
//! One of many pages takes a single work request if the queue has a free MR. Otherwise it may need
//! more than the queue holds, and is fed out as room appears.

use super::{
    chain::{SendFlags, SgList},
    send::{SendQueue, Transfer},
    send_mr::REGISTRATION_WRS,
    wc::WcError,
    wr::{describe, opcode_of, Opcode, RdmaWr},
};
use crate::dma::MappedList;
use kernel::{dma::DataDirection, prelude::*};
use os::{bindings, pages::Scatterlist};

/// Fewer runs of bus addresses than this cost less as work requests than as a registration.
const WORTH_AN_MR: usize = 6;

fn direction_of(opcode: Opcode) -> DataDirection {
    match opcode {
        Opcode::Write => DataDirection::ToDevice,
        _ => DataDirection::FromDevice,
    }
}

impl<P: Scatterlist + Send + 'static> SendQueue<P> {
    /// Whether an operation still waits for work requests. Nothing that must follow it may be sent.
    #[inline]
    pub fn is_feeding(&self) -> bool {
        let transfers = &self.held.transfers;
        let last = transfers.get(transfers.len().wrapping_sub(1));
        last.is_some_and(|transfer| transfer.busy_until.is_none())
    }

    /// Whether [`Self::start`] would take an operation, once no frame is open.
    #[inline]
    pub fn can_start(&self) -> bool {
        !self.is_feeding() && !self.held.transfers.is_full()
    }

    /// Maps an operation's pages, for [`Self::feed`] to send. After an error they are given back,
    /// since the caller may not be in a context to drop them.
    pub fn start(&mut self, wr: RdmaWr, pages: P) -> Result<(), (Error, P)> {
        if !self.can_start() || self.is_open() {
            return Err((EBUSY, pages));
        }
        if let Err(error) = self.close_mr() {
            return Err((error, pages));
        }
        let direction = direction_of(wr.opcode);
        if wr.opcode != Opcode::Write && !pages.is_writable() {
            return Err((EACCES, pages));
        }
        let (entries, count) = pages.entries();
        // Each further work request would repeat it.
        if wr.opcode.is_atomic() && count != 1 {
            return Err((EINVAL, pages));
        }
        let device = self.held.qp().domain.device();
        // SAFETY: Owning `pages` makes the array ours. They outlive the mapping, and both stay
        // until their work requests have completed or the QP is destroyed.
        let mapped = match unsafe { MappedList::new(device, entries, count, direction, true) } {
            Ok(mapped) => mapped,
            Err(error) => return Err((error, pages)),
        };
        let transfer = Transfer {
            mapped,
            pages,
            wr,
            next_segment: 0,
            first_wr_id: self.pushed(),
            busy_until: None,
        };
        let pushed = self.held.transfers.push(transfer);
        pushed.map_err(|transfer| (EBUSY, transfer.pages))
    }

    /// Gives the waiting operation, if there is one, as many work requests as there are.
    #[inline]
    pub fn feed(&mut self) -> Result {
        while self.is_feeding() && self.has_free_wr() && !self.is_open() {
            self.feed_one()?;
        }
        Ok(())
    }

    fn feed_one(&mut self) -> Result {
        // A frame may have been sent in between.
        self.close_mr()?;
        let qp = self.held.qp();
        let most = qp.cap.max_send_sge.min(qp.device().max_sge_rd());
        let mut sges = SgList::new(qp);
        let transfer = self.held.transfers.last_mut().ok_or(EINVAL)?;
        let (_, left) = transfer.mapped.segments_from(transfer.next_segment);

        let mut taken = 0;
        while let Some((start, length)) = transfer.mapped.segment(transfer.next_segment + taken) {
            // Pages that are neighbours on the bus, as those of a huge page are, need one SGE.
            match sges.list.get_mut(sges.count.wrapping_sub(1)) {
                Some(last) if last.addr + u64::from(last.length) == start => last.length += length,
                _ if sges.count < most => sges.push(start, length),
                _ => break,
            }
            taken += 1;
        }
        if left - taken >= WORTH_AN_MR && self.can_register() && self.has_free_mr() {
            if let Some((sge, segments)) = self.register_next(taken + WORTH_AN_MR)? {
                return self.push_part(&[sge], segments);
            }
        }
        self.push_part(sges.as_slice(), taken)
    }

    /// Registers the next segments in a free MR, if at least `least` follow one another without a
    /// gap. Returns their SGE and their number. The next work request must use it.
    fn register_next(&mut self, least: usize) -> Result<Option<(bindings::ib_sge, usize)>> {
        let busy_until = self.pushed() + REGISTRATION_WRS + 1;
        let (held, qp) = self.held.split();
        let transfer = held.transfers.last_mut().ok_or(EINVAL)?;
        let (list, left) = transfer.mapped.segments_from(transfer.next_segment);
        let mr = held.free_mrs.get_mut(0).ok_or(EINVAL)?;
        // SAFETY: The segments are mapped for the QP's device, and the MR is free.
        let taken = unsafe { mr.prepare(list, left) };
        let Some(mr) = held.free_mrs.pop_if(|_| taken >= least) else {
            return Ok(None);
        };
        // The queue has room for all MRs.
        let _ = held.busy_mrs.push((busy_until, mr));
        let (_, mr) = held.busy_mrs.last_mut().ok_or(EINVAL)?;
        let direction = direction_of(transfer.wr.opcode);
        // SAFETY: The caller has checked the room, and the MR is recorded as busy.
        let sge = unsafe { mr.register(&mut self.chain, qp, direction) }?;
        Ok(Some((sge, taken)))
    }

    /// Queues the work request for the next `segments`, which `sges` name.
    fn push_part(&mut self, sges: &[bindings::ib_sge], segments: usize) -> Result {
        let (held, qp) = self.held.split();
        let transfer = held.transfers.last_mut().ok_or(EINVAL)?;
        let wr = transfer.wr;
        let length: u64 = sges.iter().map(|sge| u64::from(sge.length)).sum();
        transfer.wr.remote_addr = wr.remote_addr.wrapping_add(length);
        transfer.next_segment += segments;
        let is_last = transfer.mapped.segment(transfer.next_segment).is_none();
        if is_last {
            transfer.busy_until = Some(self.chain.pushed() + 1);
        }
        let flags = SendFlags {
            signaled: is_last,
            ..Default::default()
        };
        // SAFETY: There is a free work request, and the transfer keeps the pages mapped past its
        // last.
        unsafe {
            self.chain
                .push(qp, opcode_of(wr.opcode), sges, flags, |work| {
                    describe(work, wr)
                })
        }
    }

    /// The oldest operation that has not been given back.
    #[inline]
    pub fn oldest_operation(&self) -> Option<&P> {
        Some(&self.held.transfers.get(0)?.pages)
    }

    /// Gives back the oldest operation, if [`Self::reclaim`] has found that it succeeded. One that
    /// does not is dropped once the QP is gone.
    #[inline]
    pub fn take_finished(&mut self) -> Option<P> {
        let completed = self.completed;
        let is_done = |transfer: &Transfer<P>| transfer.busy_until.is_some_and(|n| n <= completed);
        Some(self.held.transfers.pop_if(is_done)?.pages)
    }

    /// The operation that caused `error`, as opposed to one that was flushed after it.
    pub fn failed_operation(&self, error: WcError) -> Option<&P> {
        self.operation_of(error.send_wr_id()?)
    }

    /// Lets nothing more reach the adapter, for when what has been queued is incomplete. Returns
    /// the operation whose work request the driver has refused, if there is one.
    pub fn halt(&mut self) -> Option<&P> {
        self.chain.halt();
        self.operation_of(self.chain.refused?)
    }

    fn operation_of(&self, wr_id: u64) -> Option<&P> {
        let transfers = &self.held.transfers;
        let mut all = (0..transfers.len()).filter_map(|at| transfers.get(at));
        let found =
            all.find(|it| it.first_wr_id <= wr_id && it.busy_until.is_none_or(|end| wr_id < end));
        Some(&found?.pages)
    }
}
