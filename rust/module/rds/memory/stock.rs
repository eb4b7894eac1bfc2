// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! An adapter's MRs that no registration is using.

use super::{
    keys::Keys,
    size::{Cost, Size},
};
use crate::rds::counters::{Counters, Limit};
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use proto::rds::{keys::QUARANTINE, quota::Usage};
use rdma::{device::Limits, mr::Mr, pd::ProtectionDomain};

/// The free MRs of one size.
#[derive(Default)]
struct FreeList {
    mrs: KVVec<Mr>,
    /// The fewest that there have been since the last [`Stock::age`].
    fewest: usize,
    /// How many were not needed before that, and are yet to be destroyed.
    surplus: usize,
}

impl FreeList {
    fn pop(&mut self) -> Option<Mr> {
        let mr = self.mrs.pop()?;
        self.fewest = self.fewest.min(self.mrs.len());
        self.surplus = self.surplus.min(self.mrs.len());
        Some(mr)
    }
}

#[derive(Default)]
pub(super) struct Stock {
    free: [FreeList; Size::COUNT],
    /// MRs of one page, which keep the driver from offering an index whose keys are spent. They
    /// are ordered by when they can go, and then by their key.
    placeholders: RBTree<(u64, u32), Mr>,
    placeholder_count: usize,
}

impl Stock {
    /// A free MR with a new key, if there is one.
    pub(super) fn reuse(&mut self, size: Size, keys: &Keys) -> Result<Option<Mr>> {
        let list = self.free.get_mut(size.0).ok_or(EINVAL)?;
        while let Some(mut mr) = list.pop() {
            if keys.renew(&mut mr)? {
                return Ok(Some(mr));
            }
        }
        Ok(None)
    }

    /// A new MR with a new key.
    pub(super) fn make(
        &mut self,
        domain: &Arc<ProtectionDomain>,
        limits: &Limits,
        size: Size,
        keys: &Keys,
        counters: &Counters,
    ) -> Result<Mr> {
        let now = keys.now();
        let is_over = |&(end, _): &(u64, u32)| end <= now;
        while let Some(oldest) = self
            .placeholders
            .cursor_front_mut()
            .filter(|at| is_over(at.current().0))
        {
            oldest.remove_current();
            self.placeholder_count -= 1;
        }
        let full = || {
            counters.refuse(Limit::AdapterMrs);
            EAGAIN
        };
        let allocate = |pages| {
            Mr::new(domain, pages).map_err(|error| if error == ENOMEM { full() } else { error })
        };
        loop {
            let mut mr = allocate(size.capacity().min(limits.max_fast_reg_pages))?;
            if keys.renew(&mut mr)? {
                return Ok(mr);
            }
            drop(mr);
            if self.placeholder_count >= limits.max_mr / 4 {
                return Err(full());
            }
            let placeholder = allocate(1)?;
            let place = (now + QUARANTINE, placeholder.key());
            self.placeholders
                .try_create_and_insert(place, placeholder, GFP_KERNEL)?;
            self.placeholder_count += 1;
        }
    }

    /// Without memory for the list, the MR is destroyed.
    pub(super) fn put(&mut self, mr: Mr) {
        if let Some(list) = self.free.get_mut(Size::of(mr.capacity()).0) {
            let _ = list.mrs.push(mr, GFP_KERNEL);
        }
    }

    /// What the free MRs take of the adapter.
    fn cost(&self) -> Cost {
        let costs = self.free.iter().enumerate().map(|(size, list)| {
            let Usage([.., mrs, entries]) = Size(size).cost();
            Usage([0, 0, mrs, entries].map(|each| each * list.mrs.len()))
        });
        costs.fold(Cost::NONE, Cost::plus)
    }

    /// Destroys free MRs, the largest first, until the rest fit into `room`.
    pub(super) fn shrink_to(&mut self, room: Cost) {
        while room.shortage(Cost::NONE, self.cost()).is_some() {
            self.free.iter_mut().rev().find_map(FreeList::pop);
        }
    }

    /// Marks the MRs that have not been needed since the last call.
    pub(super) fn age(&mut self) {
        for list in &mut self.free {
            list.surplus = core::mem::replace(&mut list.fewest, list.mrs.len());
        }
    }

    /// Destroys a marked MR. Returns false if there was none.
    pub(super) fn trim(&mut self, counters: &Counters) -> bool {
        let mut lists = self.free.iter_mut().enumerate();
        let Some((size, list)) = lists.find(|(_, list)| list.surplus != 0) else {
            return false;
        };
        counters.count(Size(size).class().events().trimmed);
        list.surplus -= 1;
        list.pop();
        if list.mrs.is_empty() {
            list.mrs = KVVec::new();
        }
        true
    }
}
