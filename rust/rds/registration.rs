// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A transport's place in the RDS core.

use crate::{
    callbacks, incoming, info,
    series::{self, fields::conn, HeldMessages},
    transport::{Connection, Registered, Transport, CURRENT},
    unloading::Unloading,
};
use core::ptr;
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    static_lock_class,
    sync::atomic::{Atomic, Relaxed},
    task::might_sleep,
    types::Opaque,
};
use os::{
    bindings,
    loan::{Lender, Loan},
    lock::SpinLockIrq,
    net::Namespace,
    rcu,
    work::{Deferred, Job},
};

/// Destroying a connection waits for a grace period, which this many tasks can share.
const MOST_DESTROYERS: usize = 256;

/// An unbound RDS socket of the kernel's own.
struct Socket(*mut bindings::socket);

impl Socket {
    fn new(net: &Namespace) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: The namespace is valid, and the result is valid for writes.
        to_result(unsafe { bindings::rust_ib_rds_socket_create(net.as_raw(), &mut raw) })
            .map_err(os::net::plain_error)?;
        Ok(Self(raw))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: `new` made it.
        unsafe { bindings::sock_release(self.0) }
    }
}

/// The owner of a [`Transport`]. Dropping it destroys every connection. If it was published, that
/// first waits until nothing holds the module, which alone proves that no socket uses it.
///
/// # Invariants
///
/// `CURRENT` points to `registered`. Its table is in the core's InfiniBand slot
/// if `published`.
pub struct Registration<T: Transport> {
    registered: Lender<Registered<T>>,
    info: [(c_int, bindings::rds_info_func); 2],
    published: bool,
}

impl<T: Transport> Registration<T> {
    /// A transport that can accept connections, but that sockets cannot yet bind to.
    ///
    /// It serves `net` alone. Fails with `EBUSY` if the module has one already.
    pub fn new(net: &'static Namespace, transport: T) -> Result<Self> {
        might_sleep();
        // A core that is built in is there to be called even if it has failed to start.
        drop(Socket::new(net)?);
        let registered = Lender::new(Registered {
            table: Opaque::new(callbacks::table::<T>()),
            connections: Opaque::uninit(),
            lock: KBox::pin_init(
                SpinLockIrq::new(None, c"Registered::lock", static_lock_class!()),
                GFP_KERNEL,
            )?,
            next_id: Atomic::new(1),
            creating: KBox::pin_init(new_mutex!(()), GFP_KERNEL)?,
            net,
            unloading: Unloading::new(),
            held: HeldMessages::new()?,
            messages: incoming::cache::<T>()?,
            transport,
        })?;
        // SAFETY: A lender never moves its value, and has lent nothing yet.
        unsafe { kernel::bindings::INIT_LIST_HEAD(registered.connections.get().cast()) };
        CURRENT.claim(ptr::from_ref::<Registered<T>>(&registered).cast())?;
        // INVARIANT: It was just claimed, and the list is empty.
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

    /// Lets sockets bind. Fails with `EBUSY` if the core has another transport for InfiniBand.
    pub fn publish(&mut self) -> Result {
        might_sleep();
        if self.published {
            return Ok(());
        }
        let table = self.registered.table.get();
        let probe = Socket::new(self.registered.net)?;
        // The core does not say whether the slot was free, but a socket shows who has it.
        // SAFETY: The table is complete, and `drop` unregisters it if it went in. The socket is
        // ours, and only a taken slot can fail the option.
        unsafe {
            bindings::rds_trans_register(table);
            bindings::rust_ib_rds_socket_set_transport(probe.0, bindings::RDS_TRANS_IB as c_int);
            // INVARIANT: It is set only if the slot holds our table.
            self.published = bindings::rust_ib_rds_socket_transport(probe.0) == table;
        }
        if !self.published {
            return Err(EBUSY);
        }
        for (option, function) in self.info {
            // SAFETY: The options go with the slot, and `drop` deregisters them.
            unsafe { bindings::rds_info_register_func(option, function) };
        }
        Ok(())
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
        might_sleep();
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
            series::wait_for_info_calls();
            os::module::wait_until_unused();
        }
        // The core tests the flag under the read lock before it queues work or adds a connection.
        registered.unloading.begin();
        drop(registered.creating.lock());
        // All go down before any is destroyed, since one on this host may be delivering to another.
        // So do those not yet in use, whose first call to connect may be queued.
        // SAFETY: The paths are valid, and with the flag set nothing makes one or brings one up
        // again.
        unsafe {
            let paths = || {
                registered
                    .all_connections()
                    .map(|each| *conn::c_path(each.as_raw()))
            };
            paths().for_each(|path| bindings::rds_conn_path_drop(path, true));
            paths().for_each(|path| bindings::rust_ib_rds_flush_shutdown(path));
            registered.wait_for_loans();
        }
        registered.held.release_all();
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
        CURRENT.release();
        // The callback that freed the last message may not have returned yet.
        rcu::synchronize();
    }
}
