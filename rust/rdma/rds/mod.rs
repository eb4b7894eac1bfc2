// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The RDS core, as its InfiniBand transport sees it.
//!
//! A [`Transport`] is put in a [`Registration`]. The core then makes a [`Connection`] for each pair
//! of addresses, asks for it to be connected and shut down, and gives it [`Outgoing`] messages. The
//! transport hands back an [`Arrival`] for each message that it receives.

mod callbacks;
mod connection;
mod incoming;
mod info;
mod memory;
mod operation;
mod outgoing;
mod registration;

pub use connection::{Connection, State};
pub use incoming::{Arrival, Payload};
pub use info::PathInfo;
pub use memory::Revocation;
pub use operation::{Action, Announcement, Offered, Operation, Outcome};
pub use outgoing::Outgoing;
pub use registration::{Registered, Registration};

use crate::{
    address::Address,
    bindings,
    mr::{OfferedPages, Refused},
    os::instance::Instance,
};
use kernel::prelude::*;

/// The size of the header that starts each message.
pub const HEADER_SIZE: usize = size_of::<bindings::rds_header>();

/// The size of a congestion map.
pub const CONGESTION_MAP_SIZE: usize = bindings::RDS_CONG_MAP_BYTES as usize;

/// The source port of [`Connection::ping`], which no socket can have.
pub const PROBE_PORT: u16 = bindings::RDS_FLAG_PROBE_PORT as u16;

/// For whom a connection is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A socket of this [`crate::os::current_user`].
    User(u32),
    /// A request from this GID.
    Peer([u8; 16]),
    /// The transport itself.
    Transport,
}

/// A way of carrying RDS messages.
///
/// For one connection, `connect`, `work` and `shutdown` never overlap, nor does `shutdown` overlap
/// `transmit`, `operate` and `flush`.
pub trait Transport: Send + Sync + Sized + 'static {
    /// What is kept for each connection, across reconnects. It may be dropped in any context if
    /// it was never connected or accepted.
    type Peer: Send + Sync;

    /// The bytes of a received message.
    type Payload: Payload<Self>;

    /// A `static` that belongs to this type alone.
    fn instance() -> &'static Instance<Registered<Self>>;

    /// Whether sockets that bind to `address` should use this transport.
    ///
    /// Context: a task that may sleep, under the core's transport lock or a socket's. No CM id
    /// may be destroyed here.
    fn owns(&self, address: Address) -> bool;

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
    fn transmit(connection: &Connection<Self>, message: &mut Outgoing<'_>) -> Result;

    /// Accepts the operation of the next message, if there is room for it. If not, the core tries
    /// again as for `transmit`.
    ///
    /// Context: as for `transmit`.
    fn operate(connection: &Connection<Self>, offered: Offered<'_>);

    /// Does what [`Connection::request_work`] asked for. It is also called once after connecting.
    ///
    /// Context: the connection's workqueue, which may sleep.
    fn work(connection: &Connection<Self>);

    /// What `rds-info` shows of a connection.
    ///
    /// Context: atomic.
    fn describe(connection: &Connection<Self>) -> PathInfo;

    /// Lets peers reach `pages`, for a socket that is bound to `address`. A control message
    /// also tells its `connection`. The key must differ from each that has been returned and not
    /// freed, or the core stops the kernel.
    ///
    /// Context: a task that may sleep.
    fn register<'a>(
        registered: &Registered<Self>,
        address: Address,
        connection: Option<&Connection<Self>>,
        pages: OfferedPages<'a>,
    ) -> Result<u32, Refused<'a>>;

    /// Passes registered memory to the adapter, or to the CPU.
    ///
    /// Context: any.
    fn sync_memory(&self, key: u32, for_device: bool);

    /// Frees a registration.
    ///
    /// Context: as `revocation` says.
    fn free_memory(&self, key: u32, revocation: Revocation);

    /// Revokes all that has been freed. It is called whenever a socket is closed.
    ///
    /// Context: a task that may sleep.
    fn flush_memory(&self);

    /// Ends a run of calls to `transmit` and `operate`.
    ///
    /// Context: as for `transmit`.
    fn flush(connection: &Connection<Self>);

    /// Calls `each` with the name and the value of every counter. A name has at most 31 bytes.
    ///
    /// Context: atomic.
    fn counters(&self, each: impl FnMut(&CStr, u64));
}

/// The core's own counters that are the transport's to add to. Any context.
pub mod count {
    use crate::bindings;

    /// A message asked for an acknowledgement.
    #[inline]
    pub fn ack_required() {
        // SAFETY: It adds to a per-CPU counter.
        unsafe { bindings::rust_ib_rds_count_ack_required() }
    }

    /// A header's checksum was wrong.
    pub fn bad_checksum() {
        // SAFETY: It adds to a per-CPU counter.
        unsafe { bindings::rust_ib_rds_count_bad_checksum() }
    }
}
