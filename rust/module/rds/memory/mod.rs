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
    time::Delta,
};
use keys::Keys;
use os::work::{Deferred, Job};
use pool::Lease;
use rdma::{
    gid::LocalGid,
    mr::{Mr, Registrar},
};
use rds::{FreedKey, Invalidation, LiveKey, LiveKeys, OfferedPages};
use size::Size;

/// How long a registration that was freed without invalidation waits for others to join it.
const LAZY_DELAY: Delta = Delta::from_millis(10);

struct LeaseTable {
    /// A lease is absent once its adapter has gone.
    live: LiveKeys<Option<Lease>>,
    /// Freed, and yet to be invalidated. Each has its lease.
    retired: RBTree<u32, Option<Lease>>,
}

struct Leases {
    table: Pin<KBox<SpinLockIrq<LeaseTable>>>,
    /// The MRs that are retired, or are being invalidated.
    pending: Atomic<usize>,
    keys: Keys,
    adapters: Adapters,
    counters: Arc<Counters>,
}

fn is_on(lease: &Option<Lease>, adapter: &Adapter) -> bool {
    lease
        .as_ref()
        .is_some_and(|lease| lease.registered.mr().device() == adapter.device())
}

impl Leases {
    /// Finds an MR with a new key, if `user` may have one more.
    fn prepare(
        &self,
        adapter: &Adapter,
        pool: &mut Pool,
        gid: &LocalGid,
        user: u32,
        size: Size,
    ) -> Result<Mr> {
        let registrar = || Registrar::new(&adapter.domain, gid, |attr| adapter.create_qp(attr));
        pool.open(registrar)?;
        if pool.obstacle(user, size).is_some() {
            self.invalidate_retired(adapter, pool);
            if let Some(limit) = pool.obstacle(user, size) {
                self.counters.refuse(limit);
                return Err(EAGAIN);
            }
            // A failed invalidation breaks the registrar.
            pool.open(registrar)?;
        }
        pool.take(&adapter.domain, size, &self.keys, &self.counters)
    }

    fn invalidate_retired(&self, adapter: &Adapter, pool: &mut Pool) {
        while self.pending.load(Acquire) != 0 {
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
            match pool.invalidate_batch(&self.counters) {
                0 => break,
                count => self.pending.fetch_sub(count, Release),
            };
        }
    }
}

impl Job for Leases {
    fn run(&self) {
        if self.pending.load(Acquire) != 0 {
            // The pool's lock also waits for a batch that another task has taken.
            self.adapters
                .for_each(|adapter| self.invalidate_retired(adapter, &mut adapter.pool.lock()));
        }
    }
}

/// Gives back the MRs that a whole period has not needed.
struct Trimmer {
    adapters: Adapters,
    counters: Arc<Counters>,
}

impl Job for Trimmer {
    const PERIOD: Option<Delta> = Some(Delta::from_secs(5));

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
        let table = LeaseTable {
            live: LiveKeys::new()?,
            retired: RBTree::new(),
        };
        let leases = Leases {
            table: KBox::pin_init(new_spinlock_irq!(table), GFP_KERNEL)?,
            pending: Atomic::new(0),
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
    ) -> Result<LiveKey, (Error, OfferedPages<'a>)> {
        let (leases, user, size) = (&*self.leases, os::current_user(), Size::of(pages.count()));
        let Ok(node) = RBTreeNodeReservation::new(GFP_KERNEL) else {
            return Err((ENOMEM, pages));
        };
        // Held to the end, so that a removal comes before this or finds its lease.
        let mut pool = adapter.pool.lock();
        let mr = match leases.prepare(adapter, &mut pool, gid, user, size) {
            Ok(mr) => mr,
            Err(error) => return Err((error, pages)),
        };
        let key = mr.key();
        // The place comes first, since pages that have been registered cannot be given back.
        let Some(live) = leases.table.lock().live.insert(node, key, None).ok() else {
            return Err((EEXIST, pages));
        };
        match pool.register(user, mr, pages, &leases.counters) {
            Ok(lease) => {
                if let Some(place) = leases.table.lock().live.get_mut(key) {
                    *place = Some(lease);
                }
                Ok(live)
            }
            Err(refused) => {
                self.free(live.into(), Invalidation::Lazy);
                Err(refused)
            }
        }
    }

    pub(super) fn sync(&self, key: u32, for_device: bool) {
        if let Some(Some(lease)) = self.leases.table.lock().live.get(key) {
            lease.registered.sync(for_device);
        }
    }

    pub(super) fn free(&self, freed: FreedKey, invalidation: Invalidation) {
        let key = freed.get();
        let mut table = self.leases.table.lock();
        let is_bound = matches!(table.live.get(key), Some(Some(_)));
        let node = table.live.remove(freed);
        self.leases.keys.release(key);
        let Some(node) = node.filter(|_| is_bound) else {
            return;
        };
        table.retired.insert(node);
        self.leases.pending.add(1, Relaxed);
        drop(table);
        match invalidation {
            Invalidation::Now => self.flush(),
            Invalidation::Soon => self.leases.run_now(),
            Invalidation::Lazy => self.leases.run_within(LAZY_DELAY),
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
            next_key = leases.table.lock().live.visit_from(from, |lease| {
                let has_room = pool.batch.len() < Registrar::BATCH;
                if has_room && is_on(lease, adapter) {
                    pool.add_to_batch(lease.take());
                }
                has_room
            });
            pool.invalidate_batch(&leases.counters);
        }
        // Last, since one may be freed while the others are being taken.
        leases.invalidate_retired(adapter, &mut pool);
    }
}
