// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A connection of the RDS core.

use super::{Origin, Registered, Transport, CONGESTION_MAP_SIZE};
use crate::{
    address::{self, Address},
    bindings,
    os::loan::{Loan, Loans},
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{atomic_load, atomic_store, Atomic, Relaxed, Release},
    types::Opaque,
};

/// Where a connection is in its cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Idle, or waiting to try again.
    Down,
    /// Either side has started to connect.
    Connecting,
    /// Carrying messages.
    Up,
    /// On its way down.
    Closing,
}

/// All traffic between two addresses with one type of service. It outlasts reconnects.
///
/// Its methods may be called in any context unless they say otherwise.
///
/// # Invariants
///
/// `raw` is valid, has one path, and that path's transport data points to `self`. The core's
/// shutdown waits for `users`, and its last callback for `users` and `messages`.
#[pin_data]
pub struct Connection<T: Transport> {
    raw: *mut bindings::rds_connection,
    #[pin]
    pub(super) link: Opaque<bindings::list_head>,
    /// The core frees a connection that loses a race to be created, before anything uses it.
    pub(super) in_use: Atomic<bool>,
    /// Set by whoever will destroy it.
    pub(super) is_claimed: Atomic<bool>,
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
            in_use: Atomic::new(false),
            is_claimed: Atomic::new(false),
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
        unsafe { &*(*(*raw).c_path).cp_transport_data.cast() }
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::rds_connection {
        self.raw
    }

    pub(super) fn mark_in_use(&self) {
        self.in_use.store(true, Release);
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

    /// Lends the connection. Its next shutdown waits for the loan, after [`Transport::shutdown`].
    pub fn lend(&self) -> Loan<Self> {
        // SAFETY: The last callback waits for `users` before it frees `self`.
        unsafe { self.users.lend(self) }
    }

    /// Lends the connection across its shutdowns. Only unloading waits for the loan, and does so
    /// after it has shut every connection down.
    pub fn lend_for_life(&self) -> Loan<Self> {
        // SAFETY: The last callback waits for `messages` before it frees `self`.
        unsafe { self.messages.lend(self) }
    }

    fn address(&self, raw: bindings::in6_addr) -> Address {
        Address {
            ip: address::from_in6(raw),
            // SAFETY: The field is set when the connection is made.
            scope: unsafe { (*self.raw).c_dev_if } as u32,
        }
    }

    /// This host's address.
    pub fn local(&self) -> Address {
        // SAFETY: The field is set when the connection is made.
        self.address(unsafe { (*self.raw).c_laddr })
    }

    /// The peer's address.
    pub fn remote(&self) -> Address {
        // SAFETY: The field is set when the connection is made.
        self.address(unsafe { (*self.raw).c_faddr })
    }

    /// The type of service.
    pub fn tos(&self) -> u8 {
        // SAFETY: The field is set when the connection is made.
        unsafe { (*self.raw).c_tos }
    }

    /// The state at this moment.
    pub fn state(&self) -> State {
        // SAFETY: `raw` is valid by the type invariant.
        match unsafe { bindings::rust_ib_rds_conn_state(self.raw) } as u32 {
            bindings::RDS_CONN_DOWN => State::Down,
            bindings::RDS_CONN_CONNECTING => State::Connecting,
            bindings::RDS_CONN_UP => State::Up,
            _ => State::Closing,
        }
    }

    /// Goes from down to connecting for a peer's request, or else returns false.
    pub fn begin_accepting(&self) -> bool {
        self.transition(bindings::RDS_CONN_DOWN, bindings::RDS_CONN_CONNECTING)
    }

    /// Goes from connecting to down, with no new try until a socket sends or [`Self::wake`] is
    /// called. There is no shutdown, so nothing may have been started.
    pub fn park(&self) {
        self.transition(bindings::RDS_CONN_CONNECTING, bindings::RDS_CONN_DOWN);
    }

    /// Whether messages wait for their first sending, or after a shutdown for another.
    pub fn has_unsent(&self) -> bool {
        // SAFETY: The path is valid by the type invariant.
        unsafe { bindings::rust_ib_rds_has_unsent((*self.raw).c_path) }
    }

    /// Queues a ping from [`super::PROBE_PORT`], if there is memory. The core drops the answer.
    pub fn ping(&self) {
        // SAFETY: `raw` and its path are valid by the type invariant.
        unsafe {
            bindings::rust_ib_rds_allow_ping((*self.raw).c_path);
            bindings::rds_send_ping(self.raw, 0);
        }
    }

    fn transition(&self, from: u32, to: u32) -> bool {
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { bindings::rust_ib_rds_conn_transition(self.raw, from as c_int, to as c_int) }
    }

    /// Goes from connecting to up. The core then sends its congestion map and what is queued.
    pub fn connected(&self) {
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { bindings::rds_connect_complete(self.raw) }
    }

    /// Has the core connect it, unless that is under way or done.
    pub fn wake(&self) {
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { bindings::rds_conn_connect_if_down(self.raw) }
    }

    /// Has the core call [`Transport::work`] soon, if the connection is still up by then.
    pub fn request_work(&self) {
        // Unloading waits for a grace period after it has set the flag.
        let _rcu = kernel::sync::rcu::read_lock();
        if !self.transport().is_unloading() {
            // SAFETY: The path is valid by the type invariant.
            unsafe { bindings::rust_ib_rds_queue_work((*self.raw).c_path) }
        }
    }

    /// Has the core shut the connection down, reconnect, and resend what is unacknowledged.
    pub fn reset(&self) {
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { bindings::rds_conn_drop(self.raw) }
    }

    /// Has the core call [`Transport::transmit`] now for what is queued. Returns false if
    /// something was left, for want of room or because another CPU is transmitting.
    ///
    /// Context: a softirq, or a task that may sleep. No lock that `transmit` takes may be held.
    pub fn resume(&self) -> bool {
        // SAFETY: The path is valid by the type invariant.
        unsafe { bindings::rds_send_xmit((*self.raw).c_path) != ENOMEM.to_errno() }
    }

    /// Has the core take no resent message for a duplicate of one that came before now.
    ///
    /// Context: that of delivering, and like it one at a time.
    pub fn forget_received(&self) {
        // SAFETY: The path is valid by the type invariant, and the core reads the word racily.
        unsafe { atomic_store(&raw mut (*(*self.raw).c_path).cp_next_rx_seq, 0, Relaxed) }
    }

    /// Frees the sent messages up to `sequence`.
    ///
    /// Context: a softirq, or a task that may sleep.
    #[inline]
    pub fn acknowledged(&self, sequence: u64) {
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { bindings::rds_send_drop_acked(self.raw, sequence, None) }
    }

    /// Replaces the peer's congestion map, and wakes senders to the ports that it clears.
    pub fn set_remote_congestion(&self, new: &[u8; CONGESTION_MAP_SIZE]) {
        // SAFETY: The map and its pages are set when the connection is made, and outlive it.
        let (map, pages) = unsafe { ((*self.raw).c_fcong, (*(*self.raw).c_fcong).m_page_addrs) };
        let mut cleared = 0;
        for (page, bytes) in pages.into_iter().zip(new.chunks(PAGE_SIZE)) {
            for (at, word) in bytes.chunks_exact(size_of::<u64>()).enumerate() {
                let word = u64::from_ne_bytes(word.try_into().unwrap_or_default());
                // SAFETY: The word lies within the page, which others read with atomic bit tests.
                unsafe {
                    let place = (page as *mut u64).add(at);
                    cleared |= atomic_load(place, Relaxed) & !word;
                    atomic_store(place, word, Relaxed);
                }
            }
        }
        // SAFETY: The map is valid.
        unsafe { bindings::rds_cong_map_updated(map, u64::from_le(cleared)) }
    }

    /// The words of the local address's congestion map as they are now, in host order.
    pub fn local_congestion(&self) -> impl Iterator<Item = u64> + '_ {
        self.congestion(false)
    }

    /// The same for the peer's.
    pub fn remote_congestion(&self) -> impl Iterator<Item = u64> + '_ {
        self.congestion(true)
    }

    fn congestion(&self, is_remote: bool) -> impl Iterator<Item = u64> + '_ {
        // SAFETY: The maps and their pages are set when the connection is made, and outlive it.
        let pages = unsafe {
            let map = if is_remote {
                (*self.raw).c_fcong
            } else {
                (*self.raw).c_lcong
            };
            (*map).m_page_addrs
        };
        let words = PAGE_SIZE.min(CONGESTION_MAP_SIZE) / size_of::<u64>();
        pages.into_iter().flat_map(move |page| {
            // SAFETY: The word lies within the page, which others change with atomic bit
            // operations.
            let word = move |at| unsafe { atomic_load((page as *mut u64).add(at), Relaxed) };
            (0..words).map(word).map(u64::from_le)
        })
    }

    /// Wakes this host's senders to this connection's local address, whose map has changed.
    /// `cleared` has a bit for each port, modulo 64, that may have stopped being congested.
    pub fn local_congestion_changed(&self, cleared: u64) {
        // SAFETY: The map is set when the connection is made, and outlives it.
        unsafe { bindings::rds_cong_map_updated((*self.raw).c_lcong, cleared) }
    }
}
