// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The memory that sockets have registered.
//!
//! A socket holds only a key. What is behind it belongs to the table here, so that an adapter's
//! removal can take it away without waiting for anyone.

mod keys;
mod pool;
mod size;
mod stock;

pub(super) use pool::Pool;
pub(super) use size::Class;

use super::{
    adapters::{Adapter, Adapters},
    counters::Counters,
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    static_lock_class,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Arc, SpinLockIrq,
    },
    time::msecs_to_jiffies,
};
use keys::Keys;
use pool::Lease;
use rdma::{
    address::LocalGid,
    mr::{OfferedPages, Refused, Region, Registrar},
    os::{
        self,
        work::{Deferred, Job},
    },
    rds::Revocation,
};
use size::Size;

/// How long a registration that was freed without invalidation waits for others to join it.
const LAZY_MS: u32 = 10;

/// By key. A lease is absent once its adapter has gone.
type Bindings = RBTree<u32, Option<Lease>>;

#[derive(Default)]
struct Table {
    live: Bindings,
    /// Freed, and yet to be revoked. Each has its lease.
    retired: Bindings,
}

struct Leases {
    table: Pin<KBox<SpinLockIrq<Table>>>,
    /// The bindings that are retired, or are being revoked.
    unrevoked: Atomic<usize>,
    keys: Keys,
    adapters: Adapters,
    counters: Arc<Counters>,
}

fn is_on(lease: &Option<Lease>, adapter: &Adapter) -> bool {
    lease
        .as_ref()
        .is_some_and(|lease| lease.binding.region().device() == adapter.device())
}

impl Leases {
    /// Finds a region with a new key, if `user` may have one more.
    fn prepare(
        &self,
        adapter: &Adapter,
        pool: &mut Pool,
        gid: &LocalGid,
        user: u32,
        size: Size,
    ) -> Result<Region> {
        pool.open(adapter, gid)?;
        if pool.obstacle(user, size).is_some() {
            self.revoke_retired(adapter, pool);
            if let Some(limit) = pool.obstacle(user, size) {
                self.counters.refuse(limit);
                return Err(EAGAIN);
            }
            // A failed revocation breaks the registrar.
            pool.open(adapter, gid)?;
        }
        pool.take(adapter, size, &self.keys, &self.counters)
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

/// Gives back the MRs that a whole period has not needed.
struct Trimmer {
    adapters: Adapters,
    counters: Arc<Counters>,
}

impl Job for Trimmer {
    const PERIOD_MS: Option<u32> = Some(5000);

    fn run(&self) {
        for adapter in self.adapters.each() {
            adapter.pool.lock().stock.age();
            // The lock is dropped after each, so that registering goes on.
            while adapter.pool.lock().stock.trim(&self.counters) {}
        }
    }
}

pub(super) struct Memory {
    leases: Deferred<Leases>,
    _trimmer: Deferred<Trimmer>,
}

impl Memory {
    pub(super) fn new(adapters: Adapters, counters: Arc<Counters>) -> Result<Self> {
        let trimmer = Trimmer {
            adapters: adapters.clone(),
            counters: counters.clone(),
        };
        let leases = Leases {
            table: KBox::pin_init(new_spinlock_irq!(Table::default()), GFP_KERNEL)?,
            unrevoked: Atomic::new(0),
            keys: Keys::new()?,
            adapters,
            counters,
        };
        Ok(Self {
            leases: Deferred::new(leases, c"Leases", static_lock_class!())?,
            _trimmer: Deferred::new(trimmer, c"Trimmer", static_lock_class!())
                .inspect(Deferred::run_now)?,
        })
    }

    /// Registers for the current task, on an adapter that has `gid`.
    pub(super) fn register<'a>(
        &self,
        adapter: &Adapter,
        gid: &LocalGid,
        pages: OfferedPages<'a>,
    ) -> Result<u32, Refused<'a>> {
        let (leases, user, size) = (&*self.leases, os::current_user(), Size::of(pages.count()));
        let Ok(node) = RBTreeNodeReservation::new(GFP_KERNEL) else {
            return Err(Refused(ENOMEM, pages));
        };
        // Held to the end, so that a removal comes before this or finds its lease.
        let mut pool = adapter.pool.lock();
        let region = match leases.prepare(adapter, &mut pool, gid, user, size) {
            Ok(region) => region,
            Err(error) => return Err(Refused(error, pages)),
        };
        let key = region.key();
        let bound = pool.bind(user, region, pages, &leases.counters);
        let lease = bound.inspect_err(|_| leases.keys.release(key))?;
        leases
            .table
            .lock()
            .live
            .insert(node.into_node(key, Some(lease)));
        Ok(key)
    }

    pub(super) fn sync(&self, key: u32, for_device: bool) {
        if let Some(Some(lease)) = self.leases.table.lock().live.get(&key) {
            lease.binding.sync(for_device);
        }
    }

    pub(super) fn free(&self, key: u32, revocation: Revocation) {
        let mut table = self.leases.table.lock();
        let is_bound = matches!(table.live.get(&key), Some(Some(_)));
        let node = table.live.remove_node(&key);
        self.leases.keys.release(key);
        let Some(node) = node.filter(|_| is_bound) else {
            return;
        };
        table.retired.insert(node);
        self.leases.unrevoked.add(1, Relaxed);
        drop(table);
        match revocation {
            Revocation::Now => self.flush(),
            Revocation::Soon => self.leases.run_now(),
            Revocation::Lazy => self.leases.run_within(msecs_to_jiffies(LAZY_MS)),
        }
    }

    pub(super) fn flush(&self) {
        self.leases.run();
    }

    /// Ends every registration on an adapter that is going. Their sockets keep dead keys.
    pub(super) fn withdraw(&self, adapter: &Adapter) {
        let leases = &*self.leases;
        let mut pool = adapter.pool.lock();
        pool.close();
        let mut next_key = Some(0);
        while let Some(from) = next_key.take() {
            let mut table = leases.table.lock();
            let mut cursor = table.live.cursor_lower_bound_mut(&from);
            while let Some(mut at) = cursor {
                let (&key, lease) = at.current_mut();
                if pool.batch.len() == Registrar::BATCH {
                    next_key = Some(key);
                    break;
                }
                if is_on(lease, adapter) {
                    pool.add_to_batch(lease.take());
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
