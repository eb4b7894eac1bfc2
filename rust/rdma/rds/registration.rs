// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A transport's place in the RDS core, and the list of its connections.

use super::{callbacks, incoming, info, Connection, Origin, Transport};
use crate::{
    address::{self, Address},
    bindings,
    os::{
        self,
        loan::{Lender, Loan},
        slab::Slab,
        work::{Deferred, Job},
    },
};
use core::{net::IpAddr, ops::Deref};
use kernel::{
    container_of,
    error::from_err_ptr,
    new_mutex, new_spinlock_irq,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{Acquire, Atomic, Relaxed},
        rcu, Mutex, SpinLockIrq,
    },
    task::Task,
    types::Opaque,
};

/// Destroying a connection waits for a grace period, which this many tasks can share.
const MOST_DESTROYERS: usize = 256;

/// The task that is in `connection_for`, and for whom: the core does not pass that on.
type Creator = Option<(usize, Origin)>;

/// A [`Transport`] beside its entry in the RDS core.
///
/// # Invariants
///
/// `table` holds the callbacks for `T`. `connections` is a list of the `link` of each live
/// [`Connection`], and `lock` guards it. One that was ever in use stays on it
/// until the [`Registration`] is dropped, which waits for every loan of `self` first.
pub struct Registered<T: Transport> {
    table: Opaque<bindings::rds_transport>,
    connections: Opaque<bindings::list_head>,
    lock: Pin<KBox<SpinLockIrq<Creator>>>,
    creating: Pin<KBox<Mutex<()>>>,
    unloading: Atomic<bool>,
    pub(super) messages: Slab,
    transport: T,
}

// SAFETY: Nothing in it belongs to a task.
unsafe impl<T: Transport> Send for Registered<T> {}
// SAFETY: The core only reads the table, the list has its lock, and `T` is `Sync`.
unsafe impl<T: Transport> Sync for Registered<T> {}

impl<T: Transport> Deref for Registered<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.transport
    }
}

impl<T: Transport> Registered<T> {
    /// The transport of a connection.
    ///
    /// # Safety
    ///
    /// `raw` must be a connection of this transport that stays valid during `'a`.
    #[inline]
    pub(super) unsafe fn of<'a>(raw: *mut bindings::rds_connection) -> &'a Self {
        // SAFETY: `c_trans` is the `table` of a `Self`, which outlives its connections.
        unsafe { &*container_of!(Opaque::cast_from((*raw).c_trans), Self, table) }
    }

    #[inline]
    pub(super) fn is_unloading(&self) -> bool {
        self.unloading.load(Relaxed)
    }

    pub(super) fn is_table(&self, table: *mut bindings::rds_transport) -> bool {
        table == self.table.get()
    }

    /// For whom the current task is making a connection.
    pub(super) fn origin(&self) -> Origin {
        match *self.lock.lock() {
            Some((task, origin)) if task == Task::current_raw().addr() => origin,
            _ => Origin::User(os::current_user()),
        }
    }

    /// Lists a new connection, if the transport admits it. Any context.
    ///
    /// # Safety
    ///
    /// `connection` must be pinned, and be passed to [`Self::unlist`] before it is freed.
    pub(super) unsafe fn list(&self, connection: &Connection<T>) -> Result {
        self.admit(connection.peer())?;
        let _guard = self.lock.lock();
        // SAFETY: The lock is held, and the link stays valid while it is on the list.
        unsafe { bindings::rust_ib_list_add_tail(connection.link.get(), self.connections.get()) };
        Ok(())
    }

    /// Undoes [`Self::list`]. Any context.
    ///
    /// # Safety
    ///
    /// `connection` must be on the list.
    pub(super) unsafe fn unlist(&self, connection: &Connection<T>) {
        self.dismiss(connection.peer());
        let _guard = self.lock.lock();
        // SAFETY: The lock is held, and the link is on the list.
        unsafe { bindings::rust_ib_list_del(connection.link.get()) }
    }

    /// The first connection after `link` that passes `test`.
    ///
    /// # Safety
    ///
    /// `link` must be the list's head or on the list. The result must not be used once it has
    /// left the list.
    unsafe fn find_after(
        &self,
        mut link: *mut bindings::list_head,
        test: impl Fn(&Connection<T>) -> bool,
    ) -> Option<&Connection<T>> {
        let _guard = self.lock.lock();
        loop {
            // SAFETY: The lock is held, so the list is whole.
            link = unsafe { (*link).next };
            if link == self.connections.get() {
                return None;
            }
            // SAFETY: Every link but the head is in a live connection, by the type invariant.
            let next = unsafe { &*container_of!(Opaque::cast_from(link), Connection<T>, link) };
            if test(next) {
                return Some(next);
            }
        }
    }

    /// Every connection that has been connected or accepted, or has tried. No lock is held
    /// between steps.
    pub fn connections(&self) -> impl Iterator<Item = &Connection<T>> {
        self.connections_passing(|_| {})
    }

    /// The same, showing `unused` the peer of each other connection on the way. It runs with
    /// interrupts off. A `sendmsg` that fails can leave such a connection for good.
    pub fn connections_passing(
        &self,
        unused: impl Fn(&T::Peer) + Copy,
    ) -> impl Iterator<Item = &Connection<T>> {
        let is_in_use = move |next: &Connection<T>| {
            let is_in_use = next.in_use.load(Acquire);
            if !is_in_use {
                unused(next.peer());
            }
            is_in_use
        };
        // SAFETY: Each step starts from the head or from a connection in use, and by the type
        // invariant those stay on the list while `self` can be reached.
        let after = move |link| unsafe { self.find_after(link, is_in_use) };
        core::iter::successors(after(self.connections.get()), move |last| {
            after(last.link.get())
        })
    }

    /// Finds or makes the connection for which a peer is asking. Between an address and itself
    /// that is a second one, beside the one that sockets send on.
    pub fn connection_for(
        &self,
        local: Address,
        remote: IpAddr,
        tos: u8,
        origin: Origin,
    ) -> Result<&Connection<T>> {
        let (laddr, faddr) = (address::to_in6(local.ip), address::to_in6(remote));
        let scope = local.scope.try_into()?;
        let _alone = self.creating.lock();
        *self.lock.lock() = Some((Task::current_raw().addr(), origin));
        // SAFETY: The table is valid and outlives the connection, and the addresses are copied.
        let raw = unsafe {
            bindings::rds_conn_create(
                &raw mut bindings::init_net,
                &laddr,
                &faddr,
                self.table.get(),
                tos,
                kernel::bindings::GFP_KERNEL,
                scope,
            )
        };
        *self.lock.lock() = None;
        let raw = from_err_ptr(raw)?;
        // SAFETY: The connection is this transport's, since that does not prefer the loop
        // transport. The core has published it, so only dropping the registration destroys it.
        let connection = unsafe { Connection::from_raw(raw) };
        connection.mark_in_use();
        Ok(connection)
    }
}

/// The owner of a [`Transport`]. Dropping it destroys every connection.
///
/// # Invariants
///
/// The transport's instance points to `registered`. Its table is in the core's InfiniBand slot
/// if `published`.
pub struct Registration<T: Transport> {
    registered: Lender<Registered<T>>,
    info: [(c_int, bindings::rds_info_func); 2],
    published: bool,
}

impl<T: Transport> Registration<T> {
    /// A transport that can accept connections, but that sockets cannot yet bind to.
    ///
    /// It belongs in the struct of `module`: only unloading proves that no socket is using it.
    pub fn new(transport: T, module: &'static ThisModule) -> Result<Self> {
        // SAFETY: It reads a flag.
        if !unsafe { bindings::rds_is_initialized() } {
            return Err(ENODEV);
        }
        let registered = Lender::new(Registered {
            table: Opaque::new(callbacks::table::<T>(module)),
            connections: Opaque::uninit(),
            lock: KBox::pin_init(new_spinlock_irq!(None), GFP_KERNEL)?,
            creating: KBox::pin_init(new_mutex!(()), GFP_KERNEL)?,
            unloading: Atomic::new(false),
            messages: incoming::cache::<T>()?,
            transport,
        })?;
        // SAFETY: A lender never moves its value, and has lent nothing yet.
        unsafe { kernel::bindings::INIT_LIST_HEAD(registered.connections.get().cast()) };
        T::instance().claim(&registered)?;
        Ok(Self {
            registered,
            info: info::options::<T>(),
            published: false,
        })
    }

    /// Lends the transport.
    pub fn lend(&self) -> Loan<Registered<T>> {
        self.registered.lend()
    }

    /// Lets sockets bind. Loading must not fail after this.
    ///
    /// The core does not say whether the slot was free, so the caller must have made sure of that.
    pub fn publish(&mut self) {
        if !core::mem::replace(&mut self.published, true) {
            // SAFETY: The table is complete, and `drop` undoes all this before it is freed.
            unsafe {
                bindings::rds_trans_register(self.registered.table.get());
                for (option, function) in self.info {
                    bindings::rds_info_register_func(option, function);
                }
            }
        }
    }
}

/// Destroys connections until none is left to claim. Only dropping a [`Registration`] makes one.
struct Destroyer<T: Transport>(Loan<Registered<T>>);

impl<T: Transport> Job for Destroyer<T> {
    fn run(&self) {
        let claim = |each: &Connection<T>| !each.is_claimed.xchg(true, Relaxed);
        // SAFETY: The head is always a valid start. With no socket and no other loan left, only
        // its claimant refers to a connection, and destroying it takes it off the list.
        unsafe {
            while let Some(claimed) = self.0.find_after(self.0.connections.get(), claim) {
                bindings::rds_conn_destroy(claimed.as_raw());
            }
        }
    }
}

impl<T: Transport> Drop for Registration<T> {
    fn drop(&mut self) {
        let registered = &self.registered;
        registered.recall();
        if self.published {
            // SAFETY: The slot is ours by the type invariant. This waits for the callbacks that
            // go through it.
            unsafe {
                for (option, function) in self.info {
                    bindings::rds_info_deregister_func(option, function);
                }
                bindings::rds_trans_unregister(registered.table.get());
            }
        }
        // The core tests the flag under the read lock before it queues work or adds a connection.
        registered.unloading.store(true, Relaxed);
        rcu::synchronize_rcu();
        // All go down before any is destroyed, since one on this host may be delivering to another.
        // SAFETY: The paths are valid, and with the flag set nothing brings one up again.
        unsafe {
            let paths = || registered.connections().map(|each| (*each.as_raw()).c_path);
            paths().for_each(|path| bindings::rds_conn_path_drop(path, true));
            paths().for_each(|path| bindings::rust_ib_rds_flush_shutdown(path));
        }
        let mut helpers = KVec::new();
        for _ in registered.connections().skip(1).take(MOST_DESTROYERS) {
            let destroyer = Destroyer(registered.lend());
            // Without memory it only takes longer.
            if let Ok(helper) = Deferred::new(destroyer, c"Destroyer", static_lock_class!()) {
                let _ = helpers.push(helper, GFP_KERNEL);
            }
        }
        helpers.iter().for_each(Deferred::run_now);
        Destroyer(registered.lend()).run();
        drop(helpers);
        T::instance().release();
        // The callback that freed the last message may not have returned yet.
        rcu::synchronize_rcu();
    }
}
