// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What each of many parties holds of some resources.

use kernel::{alloc::Flags, prelude::*, rbtree::RBTree};
use proto::rds::quota::Usage;

/// Only a party that holds something has an entry.
pub(super) struct Ledger<Party, const N: usize> {
    parties: RBTree<Party, Usage<N>>,
    pub(super) all: Usage<N>,
}

impl<Party: Ord, const N: usize> Ledger<Party, N> {
    pub(super) fn new() -> Self {
        Self {
            parties: RBTree::new(),
            all: Usage::NONE,
        }
    }

    /// The first resource of which `cost` would take `party` past its share of `limits`.
    pub(super) fn shortage(
        &self,
        limits: Usage<N>,
        party: &Party,
        cost: Usage<N>,
    ) -> Option<usize> {
        let own = self.parties.get(party).copied().unwrap_or(Usage::NONE);
        limits.share(self.all, own).shortage(own, cost)
    }

    /// It allocates only for a party that holds nothing.
    pub(super) fn charge(&mut self, party: Party, cost: Usage<N>, flags: Flags) -> Result {
        match self.parties.get_mut(&party) {
            Some(own) => *own = own.plus(cost),
            None => drop(self.parties.try_create_and_insert(party, cost, flags)?),
        }
        self.all = self.all.plus(cost);
        Ok(())
    }

    /// Any context.
    pub(super) fn refund(&mut self, party: &Party, cost: Usage<N>) {
        self.all = self.all.minus(cost);
        if let Some(mut own) = self.parties.find_mut(party) {
            *own.get_mut() = own.get().minus(cost);
            if *own.get() == Usage::NONE {
                own.remove();
            }
        }
    }
}
