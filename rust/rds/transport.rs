// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A transport, its connections and its entry in the core, which are defined by one another.

use crate::{
    keys::{FreedKey, LiveKey},
    operation::Offered,
    outgoing::Outgoing,
    pages::OfferedPages,
    series::{
        fields::{conn, cp},
        HeldMessages,
    },
    unloading::Unloading,
};
use core::ops::Deref;
use kernel::{
    container_of,
    prelude::*,
    sync::{atomic::Atomic, Mutex},
    types::Opaque,
};
use os::{
    bindings,
    instance::Instance,
    loan::Loans,
    lock::SpinLockIrq,
    net::{Address, Namespace},
    ordered::Published,
    slab::Slab,
};

/// What a record says of a connection that is up. It is all zeros otherwise.
#[derive(Clone, Copy, Debug, Default)]
pub struct PathInfo {
    /// This end's GID, and the peer's.
    pub gids: [[u8; 16]; 2],
    /// The service level.
    pub sl: u8,
    /// The length of the send queue.
    pub max_send_wr: u32,
    /// The length of the receive queue.
    pub max_recv_wr: u32,
    /// The most SGEs of a send.
    pub max_send_sge: u32,
    /// The most large registrations on the adapter.
    pub rdma_mr_max: u32,
    /// The most pages of one.
    pub rdma_mr_size: u32,
}

/// How soon a freed registration must stop working.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalidation {
    /// Before the call returns. The caller may sleep.
    Now,
    /// As soon as can be. The caller must not sleep.
    Soon,
    /// When it suits. The caller must not sleep.
    Lazy,
}

/// For whom a connection is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A socket of this [`os::current_user`].
    User(u32),
    /// A request from this GID.
    Peer([u8; 16]),
    /// The transport itself.
    Transport,
}

/// A way of carrying RDS messages.
///
/// For one connection, `connect`, `recv_path` and `shutdown` never overlap, nor does `shutdown`
/// overlap `xmit`, `xmit_rdma` and `xmit_path_complete`.
pub trait Transport: Send + Sync + Sized + 'static {
    /// What is kept for each connection, across reconnects. It may be dropped in any context if
    /// it was never connected or accepted.
    type Peer: Send + Sync;

    /// The bytes of a received message.
    type Payload: Payload<Self>;

    /// Whether sockets that bind to `address` should use this transport.
    ///
    /// Context: a task that may sleep, under the core's transport lock or a socket's. No CM id
    /// may be destroyed here.
    fn laddr_check(&self, address: Address) -> bool;

    /// Context: atomic.
    fn new_peer(origin: Origin) -> impl PinInit<Self::Peer, Error>;

    /// Whether there may be a connection for this new `peer`. An error goes to the socket.
    ///
    /// Context: atomic.
    fn admit(&self, peer: &Self::Peer) -> Result;

    /// Undoes [`Self::admit`].
    ///
    /// Context: any.
    fn dismiss(&self, peer: &Self::Peer);

    /// Starts to connect, ending later in [`Connection::connected`] or [`Connection::reset`], or
    /// at once in [`Connection::park`].
    ///
    /// Context: the connection's workqueue, which may sleep.
    fn connect(connection: &Connection<Self>);

    /// Undoes a connection, or an attempt, or nothing. The caller then waits for every loan of
    /// the connection.
    ///
    /// Context: the connection's workqueue, which may sleep.
    fn shutdown(connection: &Connection<Self>);

    /// Consumes as much of `message` as there is room for. If that is none, the core tries again
    /// within a few jiffies, or at [`Connection::resume`].
    ///
    /// Context: a softirq or a task that may sleep, one at a time.
    fn xmit(connection: &Connection<Self>, message: &mut Outgoing<'_>) -> Result;

    /// Accepts the RDMA operation or the atomic of the next message, if there is room for it. If
    /// not, the core tries again as for `xmit`.
    ///
    /// Context: as for `xmit`.
    fn xmit_rdma(connection: &Connection<Self>, offered: Offered<'_>);

    /// Does what [`Connection::queue_recv_path`] asked for. It is also called once after
    /// connecting.
    ///
    /// Context: the connection's workqueue, which may sleep.
    fn recv_path(connection: &Connection<Self>);

    /// What `rds-info` shows of a connection.
    ///
    /// Context: atomic.
    fn describe(connection: &Connection<Self>) -> PathInfo;

    /// Lets peers reach `pages`, for a socket that is bound to `address`. A control message
    /// also tells its `connection`. An error gives the pages back, for the core to unpin.
    ///
    /// Context: a task that may sleep.
    fn get_mr<'a>(
        registered: &Registered<Self>,
        address: Address,
        connection: Option<&Connection<Self>>,
        pages: OfferedPages<'a>,
    ) -> Result<LiveKey, (Error, OfferedPages<'a>)>;

    /// Passes registered memory to the adapter, or to the CPU.
    ///
    /// Context: any.
    fn sync_mr(&self, key: u32, for_device: bool);

    /// Frees a registration.
    ///
    /// Context: as `invalidation` says.
    fn free_mr(&self, key: FreedKey, invalidation: Invalidation);

    /// Invalidates all that has been freed. It is called whenever a socket is closed.
    ///
    /// Context: a task that may sleep.
    fn flush_mrs(&self);

    /// Ends a run of calls to `xmit` and `xmit_rdma`.
    ///
    /// Context: as for `xmit`.
    fn xmit_path_complete(connection: &Connection<Self>);

    /// Calls `each` with the name and the value of every counter. A name has at most 31 bytes.
    ///
    /// Context: atomic.
    fn counters(&self, each: impl FnMut(&CStr, u64));
}

/// The bytes of a received message, which last until it is read or its socket is closed.
pub trait Payload<T: Transport>: Send + Sync {
    /// Calls `each` with the message's pieces in order, until it fails.
    fn read(&self, each: impl FnMut(&[u8]) -> Result) -> Result;

    /// Called just before the payload is dropped.
    ///
    /// Context: any, and so also for the drop.
    fn release(&mut self, connection: &Connection<T>);
}

/// All traffic between two addresses with one type of service. It outlasts reconnects.
///
/// Its methods may be called in any context unless they say otherwise.
///
/// # Invariants
///
/// `raw` is valid, has one path, and that path's transport data points to `self`. The core's
/// shutdown waits for `users`, and unloading for all loans before it destroys any connection.
#[pin_data]
pub struct Connection<T: Transport> {
    pub(super) raw: *mut bindings::rds_connection,
    #[pin]
    pub(super) link: Opaque<bindings::list_head>,
    /// Set when it is listed, so that the list is in the order of these.
    pub(super) id: Atomic<u64>,
    /// The core frees a connection that loses a race to be created, before anything uses it.
    pub(super) in_use: Published<bool>,
    /// Set by whoever will destroy it.
    pub(super) is_claimed: Atomic<bool>,
    /// Whether the next shutdown is to start the delays between tries afresh.
    pub(super) is_hurried: Atomic<bool>,
    pub(super) users: Loans,
    pub(super) messages: Loans,
    #[pin]
    peer: T::Peer,
}

// SAFETY: The core's connections belong to no task, and the peer is `Send`.
unsafe impl<T: Transport> Send for Connection<T> {}
// SAFETY: The core locks what these methods change, and the peer is `Sync`.
unsafe impl<T: Transport> Sync for Connection<T> {}

impl<T: Transport> Connection<T> {
    /// The Rust half of `raw`. Its caller establishes the invariant.
    pub(super) fn new(
        raw: *mut bindings::rds_connection,
        origin: Origin,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            raw,
            link: Opaque::uninit(),
            id: Atomic::new(0),
            in_use: Published::new(false),
            is_claimed: Atomic::new(false),
            is_hurried: Atomic::new(false),
            users: Loans::new(),
            messages: Loans::new(),
            peer <- T::new_peer(origin),
        })
    }

    /// The Rust half of a C connection.
    ///
    /// # Safety
    ///
    /// `raw` must be a connection of `T` that stays valid during `'a`.
    #[inline]
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::rds_connection) -> &'a Self {
        // SAFETY: The first callback for any connection of `T` stored a `Self` there.
        unsafe { &*(*cp::cp_transport_data(*conn::c_path(raw))).cast() }
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::rds_connection {
        self.raw
    }

    pub(super) fn mark_in_use(&self) {
        self.in_use.set(true);
    }

    /// The transport.
    #[inline]
    pub fn transport(&self) -> &Registered<T> {
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { Registered::of(self.raw) }
    }

    /// What the transport keeps for this connection.
    #[inline]
    pub fn peer(&self) -> &T::Peer {
        &self.peer
    }
}

/// The task that is in `connection_for`, and for whom: the core does not pass that on.
pub(super) type Creator = Option<(usize, Origin)>;

/// A [`Transport`] beside its entry in the RDS core.
///
/// # Invariants
///
/// `table` holds the callbacks for `T`. `connections` is a list of the `link` of each live
/// [`Connection`], and `lock` guards it. One that was ever in use stays on it
/// until the [`Registration`] is dropped, which waits for every loan of `self` first.
pub struct Registered<T: Transport> {
    pub(super) table: Opaque<bindings::rds_transport>,
    pub(super) connections: Opaque<bindings::list_head>,
    pub(super) lock: Pin<KBox<SpinLockIrq<Creator>>>,
    pub(super) next_id: Atomic<u64>,
    pub(super) creating: Pin<KBox<Mutex<()>>>,
    pub(super) net: &'static Namespace,
    /// Once it is quiescent, the transport is shown no connection again.
    pub(super) unloading: Unloading,
    pub(super) held: HeldMessages,
    pub(super) messages: Slab,
    pub(super) transport: T,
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
        unsafe { &*container_of!(Opaque::cast_from(*conn::c_trans(raw)), Self, table) }
    }

    #[inline]
    pub(super) fn is_unloading(&self) -> bool {
        self.unloading.has_begun()
    }

    pub(super) fn is_table(&self, table: *mut bindings::rds_transport) -> bool {
        table == self.table.get()
    }
}

/// The [`Registered`] of the one `Registration`, without its type: the core has one slot for
/// InfiniBand. While it is claimed, only callbacks for that type are known to the core.
pub(super) static CURRENT: Instance<()> = Instance::new();

/// The transport, for a callback that names no connection.
///
/// # Safety
///
/// The caller must have been called through the core's slot, by a socket that holds the module or
/// for one of the transport's connections, and must not keep the result.
pub(super) unsafe fn registered<'a, T: Transport>() -> Option<&'a Registered<T>> {
    // SAFETY: `CURRENT` is released only after the slot is empty and all of those are gone.
    CURRENT.get().map(|found| unsafe { found.cast().as_ref() })
}
