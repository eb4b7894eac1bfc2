// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The list of a transport's connections.
//!
//! It is a C list, since `kernel::list` needs items in an `Arc`, and the core owns these.

use crate::transport::{Connection, Origin, Registered, Transport};
use core::net::IpAddr;
use kernel::{
    container_of,
    error::from_err_ptr,
    prelude::*,
    sync::atomic::Relaxed,
    task::{might_sleep, Task},
    types::Opaque,
};
use os::{
    bindings,
    net::{self, Address},
    series::ENETDOWN,
};

impl<T: Transport> Registered<T> {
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
        let id = self.next_id.fetch_add(1, Relaxed);
        connection.id.store(id, Relaxed);
        // INVARIANT: Each new connection comes through here, and leaves only through `unlist`.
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
    pub(super) unsafe fn find_after(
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

    /// Every connection that has been connected or accepted, or has tried, oldest first. No lock is
    /// held between steps.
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
            let is_in_use = next.in_use.get();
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

    /// Every connection, in use or not.
    ///
    /// # Safety
    ///
    /// No connection may be freed while the result is used.
    pub(super) unsafe fn all_connections(&self) -> impl Iterator<Item = &Connection<T>> {
        // SAFETY: Each step starts from the head or from a connection that is still on the list.
        let after = move |link| unsafe { self.find_after(link, |_| true) };
        core::iter::successors(after(self.connections.get()), move |last| {
            after(last.link.get())
        })
    }

    /// Sleeps until no connection is lent.
    ///
    /// # Safety
    ///
    /// No connection may be made or freed meanwhile. `unloading` must have been set a grace period
    /// ago, and all must have been shut down since.
    pub(super) unsafe fn wait_for_loans(&self) {
        self.unloading.wait_for_loans(|| {
            // SAFETY: The caller keeps the list as it is.
            for each in unsafe { self.all_connections() } {
                each.users.wait();
                each.messages.wait();
            }
        });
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
        let (laddr, faddr) = (net::to_in6(local.ip), net::to_in6(remote));
        let scope = local.scope.try_into()?;
        might_sleep();
        let _alone = self.creating.lock();
        if self.is_unloading() {
            return Err(ENETDOWN);
        }
        *self.lock.lock() = Some((Task::current_raw().addr(), origin));
        // SAFETY: The table is valid and outlives the connection, and the addresses are copied.
        let raw = unsafe {
            bindings::rds_conn_create(
                self.net.as_raw(),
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
