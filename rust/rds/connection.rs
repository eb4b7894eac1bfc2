// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a transport can do with a connection.

use crate::{
    series::fields::{conn, cp, map},
    transport::{Connection, Transport},
    CONGESTION_MAP_SIZE,
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{atomic_load, atomic_store, Relaxed},
};
use os::{
    bindings,
    loan::{Loan, Loans},
    net::{self, Address},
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

impl<T: Transport> Connection<T> {
    /// Lends the connection. Its next shutdown waits for the loan, after [`Transport::shutdown`].
    pub fn lend(&self) -> Loan<Self> {
        self.lend_from(&self.users)
    }

    /// Lends the connection across its shutdowns. Only unloading waits for the loan, and does so
    /// after it has shut every connection down.
    #[inline]
    pub fn lend_for_life(&self) -> Loan<Self> {
        self.lend_from(&self.messages)
    }

    /// `loans` is one of the connection's two counts.
    #[inline]
    fn lend_from(&self, loans: &Loans) -> Loan<Self> {
        // SAFETY: Unloading waits for both counts before it frees `self`, and waits again if this
        // loan may have come after it looked.
        let loan = unsafe { loans.lend(self) };
        self.transport().unloading.note_loan();
        loan
    }

    fn address(&self, raw: bindings::in6_addr) -> Address {
        Address {
            ip: net::from_in6(raw),
            // SAFETY: The field is set when the connection is made.
            scope: unsafe { *conn::c_dev_if(self.raw) } as u32,
        }
    }

    /// Its number, which is above that of any older connection.
    pub fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    /// This host's address.
    pub fn local(&self) -> Address {
        // SAFETY: The field is set when the connection is made.
        self.address(unsafe { *conn::c_laddr(self.raw) })
    }

    /// The peer's address.
    pub fn remote(&self) -> Address {
        // SAFETY: The field is set when the connection is made.
        self.address(unsafe { *conn::c_faddr(self.raw) })
    }

    /// The type of service.
    pub fn tos(&self) -> u8 {
        // SAFETY: The field is set when the connection is made.
        unsafe { *conn::c_tos(self.raw) }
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
        let has_begun = self.transition(bindings::RDS_CONN_DOWN, bindings::RDS_CONN_CONNECTING);
        if has_begun {
            self.trace_state(c"connecting");
        }
        has_begun
    }

    /// Goes from connecting to down, with no new try until a socket sends or [`Self::wake`] is
    /// called. There is no shutdown, so nothing may have been started.
    pub fn park(&self) {
        self.trace_state(c"parked");
        self.transition(bindings::RDS_CONN_CONNECTING, bindings::RDS_CONN_DOWN);
    }

    /// Whether messages wait for their first sending, or after a shutdown for another.
    pub fn has_unsent(&self) -> bool {
        // SAFETY: The path is valid by the type invariant.
        unsafe { bindings::rust_ib_rds_has_unsent(*conn::c_path(self.raw)) }
    }

    /// Queues a ping from [`crate::PROBE_PORT`], if there is memory.
    pub fn ping(&self) {
        // SAFETY: `raw` and its path are valid by the type invariant.
        unsafe {
            bindings::rust_ib_rds_allow_ping(*conn::c_path(self.raw));
            bindings::rds_send_ping(self.raw, 0);
        }
    }

    fn transition(&self, from: u32, to: u32) -> bool {
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { bindings::rust_ib_rds_conn_transition(self.raw, from as c_int, to as c_int) }
    }

    /// Goes from connecting to up. The core then sends its congestion map and what is queued.
    pub fn connected(&self) {
        self.trace_state(c"up");
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { bindings::rds_connect_complete(self.raw) }
    }

    /// Has the core connect it, unless that is under way or done.
    pub fn wake(&self) {
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { bindings::rds_conn_connect_if_down(self.raw) }
    }

    /// Has the core's next try at connecting do without its random delay. The first after the
    /// connection was up has none anyway.
    pub fn hurry(&self) {
        // Unloading waits for a grace period after it has set the flag.
        let _rcu = kernel::sync::rcu::read_lock();
        let state = self.state();
        self.is_hurried.store(state != State::Up, Relaxed);
        if state == State::Down && !self.transport().is_unloading() {
            // SAFETY: The path is valid by the type invariant.
            unsafe { bindings::rust_ib_rds_advance_connect(*conn::c_path(self.raw)) }
        }
    }

    /// Has the core call [`Transport::recv_path`] soon, if the connection is still up by then.
    pub fn queue_recv_path(&self) {
        // Unloading waits for a grace period after it has set the flag.
        let _rcu = kernel::sync::rcu::read_lock();
        if !self.transport().is_unloading() {
            // SAFETY: The path is valid by the type invariant.
            unsafe { bindings::rust_ib_rds_queue_work(*conn::c_path(self.raw)) }
        }
    }

    /// Has the core shut the connection down, reconnect, and resend what is unacknowledged.
    pub fn reset(&self) {
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { bindings::rds_conn_drop(self.raw) }
    }

    /// Has the core call [`Transport::xmit`] now for what is queued. Returns false if
    /// something was left, for want of room or because another CPU is transmitting.
    ///
    /// Context: a softirq, or a task that may sleep. No lock that `xmit` takes may be held.
    pub fn resume(&self) -> bool {
        // SAFETY: The path is valid by the type invariant.
        unsafe { bindings::rds_send_xmit(*conn::c_path(self.raw)) != ENOMEM.to_errno() }
    }

    /// The sequence number below which `rds.ko` takes a resent message for a duplicate.
    pub fn next_rx_seq(&self) -> u64 {
        // SAFETY: The path is valid by the type invariant, and `rds.ko` reads the word racily too.
        unsafe { atomic_load(cp::cp_next_rx_seq(*conn::c_path(self.raw)), Relaxed) }
    }

    /// Changes [`Self::next_rx_seq`].
    ///
    /// Context: that of delivering, and like it one at a time.
    pub fn update_next_rx_seq(&self, update: impl FnOnce(u64) -> u64) {
        // SAFETY: The path is valid by the type invariant, and `rds.ko` reads the word racily.
        unsafe {
            let next = cp::cp_next_rx_seq(*conn::c_path(self.raw));
            atomic_store(next, update(atomic_load(next, Relaxed)), Relaxed);
        }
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
        let (map, pages) = unsafe {
            (
                *conn::c_fcong(self.raw),
                *map::m_page_addrs(*conn::c_fcong(self.raw)),
            )
        };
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

    /// Wakes all senders to the remote address, whose map is clear.
    pub fn remote_congestion_ended(&self) {
        // SAFETY: The map is set when the connection is made, and outlives it.
        unsafe { bindings::rds_cong_map_updated(*conn::c_fcong(self.raw), u64::MAX) }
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
                *conn::c_fcong(self.raw)
            } else {
                *conn::c_lcong(self.raw)
            };
            *map::m_page_addrs(map)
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
        unsafe { bindings::rds_cong_map_updated(*conn::c_lcong(self.raw), cleared) }
    }
}
