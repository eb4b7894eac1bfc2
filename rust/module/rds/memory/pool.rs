// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One adapter's memory regions, which are made as needed and used again.

use crate::rds::{
    adapters::Adapter,
    counters::{Counter, Counters, Limit},
    Limits,
};
use kernel::{page::PAGE_SIZE, prelude::*, sizes::SZ_8K};
use proto::rds::MAX_MESSAGE_SIZE;
use rdma::{
    address::LocalGid,
    device,
    mr::{Binding, OfferedPages, Refused, Region, Registrar},
};

/// The two sizes of region, as `rds_rdma` has them.
#[derive(Clone, Copy)]
pub(in crate::rds) enum Class {
    Small,
    Large,
}

/// What is counted for one class.
struct Events {
    made: Counter,
    freed: Counter,
    used: Counter,
    reused: Counter,
    depleted: Limit,
}

impl Class {
    pub(super) fn of(pages: usize) -> Self {
        if pages <= Self::Small.pages() {
            Self::Small
        } else {
            Self::Large
        }
    }

    /// Memory that starts within a page needs one more.
    pub(in crate::rds) fn pages(self) -> usize {
        match self {
            Self::Small => SZ_8K.div_ceil(PAGE_SIZE) + 1,
            Self::Large => MAX_MESSAGE_SIZE / PAGE_SIZE + 1,
        }
    }

    /// Each class may have half of the adapter's regions.
    pub(in crate::rds) fn limit(self, limits: &Limits, adapter: &device::Limits) -> usize {
        self.pick(limits.regions).min(adapter.regions / 2)
    }

    /// This class's of two things.
    fn pick<T>(self, [small, large]: [T; 2]) -> T {
        match self {
            Self::Small => small,
            Self::Large => large,
        }
    }

    fn events(self) -> Events {
        match self {
            Self::Small => Events {
                made: Counter::SmallRegionsMade,
                freed: Counter::SmallRegionsFreed,
                used: Counter::SmallRegionsUsed,
                reused: Counter::SmallRegionsReused,
                depleted: Limit::SmallRegions,
            },
            Self::Large => Events {
                made: Counter::LargeRegionsMade,
                freed: Counter::LargeRegionsFreed,
                used: Counter::LargeRegionsUsed,
                reused: Counter::LargeRegionsReused,
                depleted: Limit::LargeRegions,
            },
        }
    }
}

struct Stock {
    free: KVec<Region>,
    bound: usize,
    limit: usize,
}

pub(in crate::rds) struct Pool {
    /// Made for the first registration.
    registrar: Option<Registrar>,
    stocks: [Stock; 2],
    /// Bindings to be revoked. It is filled under a spinlock, so its room is kept.
    pub(super) batch: KVec<Binding>,
    closed: bool,
}

impl Pool {
    pub(in crate::rds) fn new(limits: &Limits, adapter: &device::Limits) -> Result<Self> {
        Ok(Self {
            registrar: None,
            stocks: [Class::Small, Class::Large].map(|class| Stock {
                free: KVec::new(),
                bound: 0,
                limit: class.limit(limits, adapter),
            }),
            batch: KVec::with_capacity(Registrar::BATCH, GFP_KERNEL)?,
            closed: false,
        })
    }

    pub(super) fn is_exhausted(&self, class: Class) -> bool {
        let stock = class.pick(self.stocks.each_ref());
        stock.bound >= stock.limit
    }

    /// A free region, and a working registrar for [`Self::bind`].
    pub(super) fn take(
        &mut self,
        adapter: &Adapter,
        gid: &LocalGid,
        class: Class,
        counters: &Counters,
    ) -> Result<Region> {
        if self.closed {
            return Err(ENODEV);
        }
        if adapter.limits.region_pages == 0 {
            return Err(EOPNOTSUPP);
        }
        if self.is_exhausted(class) {
            counters.refuse(class.events().depleted);
            return Err(EAGAIN);
        }
        if self.registrar.as_ref().is_none_or(Registrar::is_broken) {
            let made = Registrar::new(&adapter.domain, gid, |plan| adapter.create_qp(plan))?;
            self.registrar = Some(made);
        }
        if let Some(region) = class.pick(self.stocks.each_mut()).free.pop() {
            counters.count(class.events().reused);
            return Ok(region);
        }
        counters.count(class.events().made);
        Region::new(
            &adapter.domain,
            class.pages().min(adapter.limits.region_pages),
        )
    }

    pub(super) fn bind<'a>(
        &mut self,
        region: Region,
        pages: OfferedPages<'a>,
        counters: &Counters,
    ) -> Result<Binding, Refused<'a>> {
        let Some(registrar) = &mut self.registrar else {
            return Err(Refused(ENODEV, pages));
        };
        let class = Class::of(region.capacity());
        let binding = registrar.bind(region, pages)?;
        class.pick(self.stocks.each_mut()).bound += 1;
        counters.count(class.events().used);
        Ok(binding)
    }

    /// The caller has made sure that the batch is not full. Any context.
    pub(super) fn add_to_batch(&mut self, binding: Option<Binding>) {
        if let Some(binding) = binding {
            let _ = self.batch.push_within_capacity(binding);
        }
    }

    /// Returns how many there were.
    pub(super) fn revoke_batch(&mut self, counters: &Counters) -> usize {
        let count = self.batch.len();
        for binding in &self.batch {
            let class = Class::of(binding.region().capacity());
            class.pick(self.stocks.each_mut()).bound -= 1;
            counters.count(class.events().freed);
        }
        match &mut self.registrar {
            Some(registrar) => registrar.revoke(&mut self.batch, |region| {
                // Without memory for the list, the region is freed.
                let stock = Class::of(region.capacity()).pick(self.stocks.each_mut());
                let _ = stock.free.push(region, GFP_KERNEL);
            }),
            // Freeing a region revokes it too.
            None => self.batch.clear(),
        }
        count
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
        self.registrar = None;
        self.stocks.iter_mut().for_each(|stock| stock.free.clear());
    }
}
