// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! An adapter's MRs that no registration is using.

use super::size::{Cost, Size};
use kernel::prelude::*;
use proto::rds::quota::Usage;
use rdma::mr::Mr;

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
}

impl Stock {
    pub(super) fn take(&mut self, size: Size) -> Option<Mr> {
        self.free.get_mut(size.0)?.pop()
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

    /// Takes a marked MR.
    pub(super) fn take_surplus(&mut self) -> Option<Mr> {
        let list = self.free.iter_mut().find(|list| list.surplus != 0)?;
        list.surplus -= 1;
        let mr = list.pop();
        if list.mrs.is_empty() {
            list.mrs = KVVec::new();
        }
        mr
    }
}
