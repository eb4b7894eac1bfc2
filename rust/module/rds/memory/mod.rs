// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The memory that sockets have registered.
//!
//! A socket holds only a key. What is behind it belongs to the table here, so that an adapter's
//! removal can take it away without waiting for anyone.
//!
//! A freed registration is retired until a task that holds its adapter's batch invalidates it. That
//! is the next to register there, one that must see it dead, or else a worker.

mod keys;
mod maker;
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
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    static_lock_class,
    sync::Arc,
    time::Delta,
};
use keys::Keys;
use os::{
    lock::SpinLockIrq,
    ordered::Pending,
    work::{Deferred, Job},
};
use pool::{Claim, Ending, Lease};
use rdma::{
    gid::LocalGid,
    mr::{Access, Registrar},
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

impl LeaseTable {
    /// Fills `batch` with what `adapter` has retired, from the key `from`. Returns the key at which
    /// there was no more room.
    fn take_retired(&mut self, adapter: &Adapter, from: u32, batch: &mut Ending) -> Option<u32> {
        let mut at = self.retired.cursor_lower_bound_mut(&from)?;
        loop {
            let (&key, lease) = at.current_mut();
            at = match is_on(lease, adapter) {
                true if !batch.push_with(|| lease.take().map(Lease::end)) => return Some(key),
                true => at.remove_current().0?,
                false => at.move_next()?,
            };
        }
    }
}

struct Leases {
    table: Pin<KBox<SpinLockIrq<LeaseTable>>>,
    /// The MRs that are retired or in a batch. While there is none, no freed key works.
    pending: Pending,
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
    /// Charges `user` for one more registration, if need be in the place of retired ones.
    fn claim<'a>(
        &self,
        adapter: &'a Adapter,
        gid: &LocalGid,
        user: u32,
        size: Size,
    ) -> Result<Claim<'a>> {
        let registrar = || Registrar::new(&adapter.domain, gid, |attr| adapter.create_qp(attr));
        if let Ok(claim) = adapter.pool.claim(user, size, registrar)? {
            return Ok(claim);
        }
        self.invalidate_retired(adapter);
        adapter.pool.claim(user, size, registrar)?.map_err(|limit| {
            self.counters.refuse(limit);
            EAGAIN
        })
    }

    /// Empties a batch of `adapter`.
    fn invalidate(&self, adapter: &Adapter, registrar: Option<&Registrar>, batch: &mut Ending) {
        let count = adapter.pool.invalidate(registrar, batch, &self.counters);
        self.pending.end(count);
    }

    /// Returns once all that `adapter` had retired is dead, also if another task had taken it.
    fn invalidate_retired(&self, adapter: &Adapter) {
        let mut batch = adapter.pool.batch.lock();
        // One pass over the keys, so that it ends however many are freed meanwhile.
        let mut next_key = Some(0);
        while let Some(from) = next_key {
            next_key = self.table.lock().take_retired(adapter, from, &mut batch);
            if !batch.is_empty() {
                self.invalidate(adapter, adapter.pool.registrar().as_deref(), &mut batch);
            }
        }
    }
}

impl Job for Leases {
    fn run(&self) {
        if self.pending.any() {
            self.adapters
                .each()
                .for_each(|adapter| self.invalidate_retired(&adapter));
        }
    }
}

/// Gives back the MRs that a whole period has not needed.
struct Trimmer {
    adapters: Adapters,
    counters: Arc<Counters>,
}

impl Job for Trimmer {
    fn period(&self) -> Option<Delta> {
        Some(Delta::from_secs(5))
    }

    fn run(&self) {
        for adapter in self.adapters.each() {
            adapter.pool.trim(&self.counters);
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
            table: KBox::pin_init(
                SpinLockIrq::new(table, c"Leases::table", static_lock_class!()),
                GFP_KERNEL,
            )?,
            pending: Pending::new(),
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
        let prepare = || -> Result<_> {
            let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
            let mut claim = leases.claim(adapter, gid, user, size)?;
            let mr = claim.mr(&adapter.domain, &leases.keys, &leases.counters)?;
            Ok((node, claim, mr))
        };
        let (node, claim, mr) = match prepare() {
            Ok(prepared) => prepared,
            Err(error) => return Err((error, pages)),
        };
        let key = mr.key();
        let has_retired = leases.pending.any();
        let mut batch = has_retired.then(|| adapter.pool.batch.try_lock()).flatten();

        let mut table = leases.table.lock();
        // The place comes first, since pages that have been registered cannot be given back.
        let Some(live) = table.live.insert(node, key, None).ok() else {
            drop(table);
            leases.keys.release(key);
            return Err((EEXIST, pages));
        };
        // Retired MRs share this request's doorbell and interrupt, and spare the worker its turn.
        if let Some(batch) = &mut batch {
            table.take_retired(adapter, 0, batch);
            if table.retired.is_empty() {
                self.leases.cancel();
            }
        }
        drop(table);

        let mut batch = batch.filter(|batch| !batch.is_empty());
        let registrar = claim.registrar();
        let result = registrar.register_after(batch.as_deref_mut(), mr, pages, Access::All);
        if let Some(mut batch) = batch {
            leases.invalidate(adapter, Some(registrar), &mut batch);
        }
        match result {
            Ok(registered) => {
                leases.counters.count(size.class().events().used);
                self.bind(adapter, key, claim.into_lease(registered));
                Ok(live)
            }
            Err(refused) => {
                self.free(live.into(), Invalidation::Lazy);
                Err(refused)
            }
        }
    }

    /// Puts `lease` behind its key, or ends it if its adapter is going.
    fn bind(&self, adapter: &Adapter, key: u32, lease: Lease) {
        let mut table = self.leases.table.lock();
        // Asked under the lock, so that a removal is seen here or finds the lease.
        match table.live.get_mut(key) {
            Some(place) if !adapter.pool.is_closed() => *place = Some(lease),
            _ => {
                drop(table);
                drop(lease);
            }
        }
    }

    pub(super) fn sync(&self, key: u32, for_device: bool) {
        let syncer = match self.leases.table.lock().live.get(key) {
            Some(Some(lease)) => lease.registered.syncer(),
            _ => None,
        };
        if let Some(syncer) = syncer {
            syncer.sync(for_device);
        }
    }

    pub(super) fn free(&self, freed: FreedKey, invalidation: Invalidation) {
        let key = freed.get();
        let mut table = self.leases.table.lock();
        let is_bound = matches!(table.live.get(key), Some(Some(_)));
        let node = table.live.remove(freed);
        self.leases.keys.release(key);
        if let Some(node) = node.filter(|_| is_bound) {
            table.retired.insert(node);
            self.leases.pending.begin();
        }
        drop(table);
        match invalidation {
            // Even without a lease, which a removal may have taken and not yet ended.
            Invalidation::Now => self.flush(),
            Invalidation::Soon if is_bound => self.leases.run_now(),
            Invalidation::Lazy if is_bound => self.leases.run_within(LAZY_DELAY),
            _ => {}
        }
    }

    pub(super) fn flush(&self) {
        self.leases.run();
    }

    /// Ends every registration on an adapter that is going. Their sockets keep dead keys.
    ///
    /// One that is still being made ends itself, and holds the device until then.
    pub(super) fn withdraw(&self, adapter: &Adapter) {
        let leases = &*self.leases;
        adapter.pool.close();
        let mut next_key = Some(0);
        while let Some(from) = next_key {
            let mut batch = adapter.pool.batch.lock();
            next_key = leases.table.lock().live.visit_from(from, |lease| {
                !is_on(lease, adapter)
                    || batch.push_with(|| {
                        leases.pending.begin();
                        lease.take().map(Lease::end)
                    })
            });
            leases.invalidate(adapter, None, &mut batch);
        }
        // Last, since one may be freed while the others are being taken.
        leases.invalidate_retired(adapter);
    }
}
