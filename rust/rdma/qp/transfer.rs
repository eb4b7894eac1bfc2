// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDMA reads and writes, and atomics, between a process's pages and a peer's memory.
//!
//! One may need more work requests than the queue holds, and is then fed out as room appears.

use super::{
    chain::{Entries, SendFlags, Work},
    Failure, SendQueue,
};
use crate::{
    bindings,
    dma::{self, MappedList},
    rds::{Action, Operation, Outcome},
};
use kernel::prelude::*;

/// An operation that is under way. The pages are unmapped before it hears of its end.
pub(super) struct Transfer {
    pages: MappedList,
    operation: Operation,
    next_segment: usize,
    next_address: u64,
    first_turn: u64,
    /// Set once it has all its turns.
    busy_until: Option<u64>,
}

fn opcode_of(action: Action) -> bindings::ib_wr_opcode {
    match (action, action.is_masked()) {
        (Action::Write, _) => bindings::IB_WR_RDMA_WRITE,
        (Action::Read, _) => bindings::IB_WR_RDMA_READ,
        (Action::FetchAdd { .. }, false) => bindings::IB_WR_ATOMIC_FETCH_AND_ADD,
        (Action::FetchAdd { .. }, true) => bindings::IB_WR_MASKED_ATOMIC_FETCH_AND_ADD,
        (Action::CompareSwap { .. }, false) => bindings::IB_WR_ATOMIC_CMP_AND_SWP,
        (Action::CompareSwap { .. }, true) => bindings::IB_WR_MASKED_ATOMIC_CMP_AND_SWP,
    }
}

fn describe(work: &mut Work, action: Action, rkey: u32, remote_addr: u64) {
    let (compare_add, compare_add_mask, swap, swap_mask) = match action {
        Action::Write | Action::Read => {
            (work.rdma.rkey, work.rdma.remote_addr) = (rkey, remote_addr);
            return;
        }
        Action::FetchAdd { add, field_ends } => (add, field_ends, 0, 0),
        Action::CompareSwap {
            compare,
            compare_mask,
            swap,
            swap_mask,
        } => (compare, compare_mask, swap, swap_mask),
    };
    work.atomic = bindings::ib_atomic_wr {
        remote_addr,
        compare_add,
        swap,
        compare_add_mask,
        swap_mask,
        rkey,
        ..Default::default()
    };
}

impl SendQueue {
    /// Whether an operation still waits for turns. Nothing that must follow it may be sent.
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

    /// Maps an operation's pages, for [`Self::feed`] to send. After an error it is given back,
    /// since the caller may not be in a context to drop it.
    pub fn start(&mut self, operation: Operation) -> Result<(), (Error, Operation)> {
        if !self.can_start() || self.is_open() {
            return Err((EBUSY, operation));
        }
        let direction = match operation.action() {
            Action::Write => dma::TO_DEVICE,
            _ => dma::FROM_DEVICE,
        };
        let (entries, count) = operation.pages();
        let device = self.held.pair().domain.device();
        // SAFETY: The operation keeps its pages pinned and its list to itself. It outlives the
        // mapping, and both stay until its turns have completed or the QP is destroyed.
        let pages = match unsafe { MappedList::new(device, entries, count, direction, true) } {
            Ok(pages) => pages,
            Err(error) => return Err((error, operation)),
        };
        let transfer = Transfer {
            pages,
            next_segment: 0,
            next_address: operation.remote_address(),
            first_turn: self.pushed(),
            busy_until: None,
            operation,
        };
        let pushed = self.held.transfers.push(transfer);
        pushed.map_err(|transfer| (EBUSY, transfer.operation))
    }

    /// Gives the waiting operation, if there is one, as many turns as there are.
    #[inline]
    pub fn feed(&mut self) -> Result {
        while self.is_feeding() && self.has_free_turn() && !self.is_open() {
            self.feed_one()?;
        }
        Ok(())
    }

    fn feed_one(&mut self) -> Result {
        let pair = self.held.pair();
        let most = pair.shape.send_entries.min(pair.device().read_entries());
        let transfer = self.held.transfers.last_mut().ok_or(EINVAL)?;
        let (action, key) = (transfer.operation.action(), transfer.operation.remote_key());
        let address = transfer.next_address;

        let mut entries = Entries::default();
        while let Some((start, length)) = transfer.pages.segment(transfer.next_segment) {
            // Pages that are neighbours on the bus, as those of a huge page are, need one entry.
            match entries.list.get_mut(entries.count.wrapping_sub(1)) {
                Some(last) if last.addr + u64::from(last.length) == start => last.length += length,
                _ if entries.count < most => entries.push(start, length),
                _ => break,
            }
            transfer.next_segment += 1;
            transfer.next_address = transfer.next_address.wrapping_add(length.into());
        }
        let is_last = transfer.pages.segment(transfer.next_segment).is_none();
        if is_last {
            transfer.busy_until = Some(self.chain.pushed() + 1);
        }
        let flags = SendFlags {
            signalled: is_last,
            ..Default::default()
        };
        let (pair, describe) = (self.held.pair(), |work: &mut Work| {
            describe(work, action, key, address)
        });
        // SAFETY: There is a free turn, and the transfer keeps the pages mapped past its last.
        unsafe {
            self.chain
                .push(pair, opcode_of(action), &entries, flags, describe)
        }
    }

    /// The oldest operation that has not been given back.
    #[inline]
    pub fn oldest_operation(&self) -> Option<&Operation> {
        Some(&self.held.transfers.get(0)?.operation)
    }

    /// Gives back the oldest operation, if [`Self::reclaim`] has found it complete.
    #[inline]
    pub fn take_finished(&mut self) -> Option<Operation> {
        let completed = self.completed;
        let is_done = |transfer: &Transfer| transfer.busy_until.is_some_and(|n| n <= completed);
        let mut operation = self.held.transfers.pop_if(is_done)?.operation;
        operation.set_outcome(Outcome::Success);
        Some(operation)
    }

    /// Lays a failure to the operation whose turn it was. That hears of it once the QP is gone.
    pub fn blame(&mut self, failure: Failure) {
        if let Some(turn) = failure.operation_turn() {
            self.set_outcome(turn, failure.outcome());
        }
    }

    pub(super) fn set_outcome(&mut self, turn: u64, outcome: Outcome) {
        let transfers = &mut self.held.transfers;
        let owns = |transfer: &Transfer| {
            transfer.first_turn <= turn && transfer.busy_until.is_none_or(|end| turn < end)
        };
        let at = (0..transfers.len()).find(|&at| transfers.get(at).is_some_and(owns));
        if let Some(transfer) = at.and_then(|at| transfers.get_mut(at)) {
            transfer.operation.set_outcome(outcome);
        }
    }
}
