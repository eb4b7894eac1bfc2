// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The memory that sockets have registered.
//!
//! A socket holds only a key. What is behind it belongs to the table here, so that an adapter's
//! removal can take it away without waiting for anyone. The key stays in the table until it is
//! freed, so that no later registration is given it too.

mod pool;

pub(super) use pool::{Class, Pool};

use super::{
    adapters::{Adapter, Adapters},
    counters::Counters,
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Arc, SpinLockIrq,
    },
    time::msecs_to_jiffies,
};
use rdma::{
    address::{Address, LocalGid},
    mr::{Binding, OfferedPages, Refused, Region, Registrar},
    os::work::{Deferred, Job},
    rds::Revocation,
};

/// How long a registration that was freed without invalidation waits for others to join it.
const LAZY_MS: u32 = 10;

/// By key. A binding is absent before it is made, and once its adapter has gone.
type Bindings = RBTree<u32, Option<Binding>>;

#[derive(Default)]
struct Table {
    live: Bindings,
    /// Freed, and yet to be revoked. Each has its binding.
    retired: Bindings,
}

struct Leases {
    table: Pin<KBox<SpinLockIrq<Table>>>,
    /// The bindings that are retired, or are being revoked.
    unrevoked: Atomic<usize>,
    adapters: Adapters,
    counters: Arc<Counters>,
}

fn is_on(binding: &Option<Binding>, adapter: &Adapter) -> bool {
    binding
        .as_ref()
        .is_some_and(|binding| binding.region().device() == adapter.device())
}

impl Leases {
    /// Gives `region` a key that no other has, on any adapter, and keeps that for it.
    fn reserve_key(&self, region: &mut Region) -> Result<u32> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let mut table = self.table.lock();
        let is_free = |key: &u32| table.live.get(key).is_none() && table.retired.get(key).is_none();
        let key = (0..=u8::MAX)
            .map(|_| region.next_key())
            .find(is_free)
            .ok_or(EAGAIN)?;
        table.live.insert(node.into_node(key, None));
        Ok(key)
    }

    /// Finds a region and a key for `pages` pages.
    fn prepare(
        &self,
        adapter: &Adapter,
        pool: &mut Pool,
        gid: &LocalGid,
        pages: usize,
    ) -> Result<(Region, u32)> {
        let class = Class::of(pages);
        if pool.is_exhausted(class) {
            self.revoke_retired(adapter, pool);
        }
        let mut region = pool.take(adapter, gid, class, &self.counters)?;
        let key = self.reserve_key(&mut region)?;
        Ok((region, key))
    }

    fn revoke_retired(&self, adapter: &Adapter, pool: &mut Pool) {
        while self.unrevoked.load(Acquire) != 0 {
            let mut table = self.table.lock();
            let mut cursor = table.retired.cursor_front_mut();
            while let Some(at) = cursor.take_if(|_| pool.batch.len() < Registrar::BATCH) {
                if !is_on(at.current().1, adapter) {
                    cursor = at.move_next();
                    continue;
                }
                let (next, node) = at.remove_current();
                pool.add_to_batch(node.to_key_value().1);
                cursor = next;
            }
            drop(table);
            match pool.revoke_batch(&self.counters) {
                0 => break,
                count => self.unrevoked.fetch_sub(count, Release),
            };
        }
    }
}

impl Job for Leases {
    fn run(&self) {
        if self.unrevoked.load(Acquire) != 0 {
            // The pool's lock also waits for a batch that another task has taken.
            self.adapters
                .for_each(|adapter| self.revoke_retired(adapter, &mut adapter.pool.lock()));
        }
    }
}

pub(super) struct Memory(Deferred<Leases>);

impl Memory {
    pub(super) fn new(adapters: Adapters, counters: Arc<Counters>) -> Result<Self> {
        let leases = Leases {
            table: KBox::pin_init(new_spinlock_irq!(Table::default()), GFP_KERNEL)?,
            unrevoked: Atomic::new(0),
            adapters,
            counters,
        };
        Deferred::new(leases).map(Self)
    }

    pub(super) fn register<'a>(
        &self,
        address: Address,
        pages: OfferedPages<'a>,
    ) -> Result<u32, Refused<'a>> {
        let leases = &*self.0;
        let Some((adapter, gid)) = leases.adapters.owner_of(address) else {
            return Err(Refused(ENODEV, pages));
        };
        // Held to the end, so that a removal comes before this or finds its binding.
        let mut pool = adapter.pool.lock();
        let (region, key) = match leases.prepare(&adapter, &mut pool, &gid, pages.count()) {
            Ok(prepared) => prepared,
            Err(error) => return Err(Refused(error, pages)),
        };
        let bound = pool.bind(region, pages, &leases.counters);
        let mut table = leases.table.lock();
        match (bound, table.live.get_mut(&key)) {
            (Ok(binding), Some(place)) => *place = Some(binding),
            (bound, _) => {
                table.live.remove(&key);
                drop(table);
                bound?;
            }
        }
        Ok(key)
    }

    pub(super) fn sync(&self, key: u32, for_device: bool) {
        if let Some(Some(binding)) = self.0.table.lock().live.get(&key) {
            binding.sync(for_device);
        }
    }

    pub(super) fn free(&self, key: u32, revocation: Revocation) {
        let mut table = self.0.table.lock();
        let is_bound = matches!(table.live.get(&key), Some(Some(_)));
        let Some(node) = table.live.remove_node(&key).filter(|_| is_bound) else {
            return;
        };
        table.retired.insert(node);
        self.0.unrevoked.add(1, Relaxed);
        drop(table);
        match revocation {
            Revocation::Now => self.flush(),
            Revocation::Soon => self.0.run_now(),
            Revocation::Lazy => self.0.run_within(msecs_to_jiffies(LAZY_MS)),
        }
    }

    pub(super) fn flush(&self) {
        self.0.run();
    }

    /// Ends every registration on an adapter that is going. Their sockets keep dead keys.
    pub(super) fn withdraw(&self, adapter: &Adapter) {
        let leases = &*self.0;
        let mut pool = adapter.pool.lock();
        pool.close();
        let mut next_key = Some(0);
        while let Some(from) = next_key.take() {
            let mut table = leases.table.lock();
            let mut cursor = table.live.cursor_lower_bound_mut(&from);
            while let Some(mut at) = cursor {
                let (&key, binding) = at.current_mut();
                if pool.batch.len() == Registrar::BATCH {
                    next_key = Some(key);
                    break;
                }
                if is_on(binding, adapter) {
                    pool.add_to_batch(binding.take());
                }
                cursor = at.move_next();
            }
            drop(table);
            pool.revoke_batch(&leases.counters);
        }
        // Last, since one may be freed while the others are being taken.
        leases.revoke_retired(adapter, &mut pool);
    }
}
