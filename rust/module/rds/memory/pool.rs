// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One adapter's registrations: who may have how many, and making and invalidating them.

use super::{
    keys::Keys,
    size::{Class, Cost, Size},
    stock::Stock,
};
use crate::rds::{
    counters::{Counters, Limit},
    ledger::Ledger,
    Limits,
};
use kernel::{prelude::*, sync::Arc};
use proto::rds::quota::Usage;
use rdma::{
    device::{self, Device},
    mlx4::Mlx4,
    mr::{Access, Mr, RegisteredMr, Registrar},
    pd::ProtectionDomain,
};
use rds::{OfferedPages, PinnedPages};

/// A registration, and the user who is charged for it.
pub(super) struct Lease {
    pub(super) registered: RegisteredMr<PinnedPages>,
    user: u32,
}

pub(in crate::rds) struct Pool {
    /// Made for the first registration.
    registrar: Option<Registrar>,
    adapter: device::Limits,
    limits: Cost,
    users: Ledger<u32, 4>,
    pub(super) stock: Stock,
    /// MRs to be invalidated. It is filled under a spinlock, so its room is kept.
    pub(super) batch: KVec<RegisteredMr<PinnedPages>>,
    closed: bool,
}

impl Pool {
    /// Half of the adapter's MRs and of its page table stay free for QPs, CQs and other programs.
    pub(in crate::rds) fn new(
        limits: &Limits,
        device: &Device,
        adapter: &device::Limits,
    ) -> Result<Self> {
        // Other drivers do not tell the size of their table, or keep it in the host's memory.
        let table = Mlx4::of(device).map_or(usize::MAX, |mlx4| mlx4.mtt_entries());
        let [small, large] = [Class::Small, Class::Large].map(|it| it.limit(limits, adapter));
        Ok(Self {
            registrar: None,
            adapter: *adapter,
            limits: Usage([
                small,
                large,
                adapter.max_mr / 2,
                os::total_pages().min(table / 2),
            ]),
            users: Ledger::new(),
            stock: Stock::default(),
            batch: KVec::with_capacity(Registrar::BATCH, GFP_KERNEL)?,
            closed: false,
        })
    }

    /// The limit that keeps `user` from one more registration.
    pub(super) fn obstacle(&self, user: u32, size: Size) -> Option<Limit> {
        Some(
            match self.users.shortage(self.limits, &user, size.cost())? {
                0 => Limit::SmallMrs,
                1 => Limit::LargeMrs,
                _ => Limit::AdapterMrs,
            },
        )
    }

    /// Sees to a working registrar for [`Self::register`].
    pub(super) fn open(&mut self, make: impl FnOnce() -> Result<Registrar>) -> Result {
        if self.closed {
            return Err(ENODEV);
        }
        if self.adapter.max_fast_reg_pages == 0 {
            return Err(EOPNOTSUPP);
        }
        if self.registrar.as_ref().is_none_or(Registrar::is_broken) {
            self.registrar = Some(make()?);
        }
        Ok(())
    }

    /// A free MR with a new key, which the caller must release.
    pub(super) fn take(
        &mut self,
        domain: &Arc<ProtectionDomain>,
        size: Size,
        keys: &Keys,
        counters: &Counters,
    ) -> Result<Mr> {
        let events = size.class().events();
        if let Some(mr) = self.stock.reuse(size, keys)? {
            counters.count(events.reused);
            return Ok(mr);
        }
        self.stock
            .shrink_to(self.limits.minus(self.users.all).minus(size.cost()));
        counters.count(events.made);
        self.stock.make(domain, &self.adapter, size, keys, counters)
    }

    pub(super) fn register<'a>(
        &mut self,
        user: u32,
        mr: Mr,
        pages: OfferedPages<'a>,
        counters: &Counters,
    ) -> Result<Lease, (Error, OfferedPages<'a>)> {
        let Some(registrar) = &mut self.registrar else {
            return Err((ENODEV, pages));
        };
        let size = Size::of(mr.capacity());
        if let Err(error) = self.users.charge(user, size.cost(), GFP_KERNEL) {
            return Err((error, pages));
        }
        let bound = registrar.register(mr, pages, Access::All);
        let registered = bound.inspect_err(|_| self.users.refund(&user, size.cost()))?;
        counters.count(size.class().events().used);
        Ok(Lease { registered, user })
    }

    /// The caller has made sure that the batch is not full. Any context.
    pub(super) fn add_to_batch(&mut self, lease: Option<Lease>) {
        if let Some(Lease { registered, user }) = lease {
            self.users
                .refund(&user, Size::of(registered.mr().capacity()).cost());
            let _ = self.batch.push_within_capacity(registered);
        }
    }

    /// Returns how many there were.
    pub(super) fn invalidate_batch(&mut self, counters: &Counters) -> usize {
        let count = self.batch.len();
        for registered in &self.batch {
            counters.count(Size::of(registered.mr().capacity()).class().events().freed);
        }
        match &mut self.registrar {
            Some(registrar) => registrar.invalidate(&mut self.batch, |mr, _| self.stock.put(mr)),
            // Freeing an MR invalidates it too.
            None => self.batch.clear(),
        }
        count
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
        self.registrar = None;
        self.stock = Stock::default();
    }
}
