// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The state machines' clock: a tick for every connection each second.

use super::{
    addresses::gid_of,
    connection::Conn,
    parameters,
    peer::{Peer, Route},
    transport::Registered,
};
use kernel::{page::PAGE_SIZE, prelude::*, static_lock_class, time::Delta};
use os::{
    loan::Loan,
    shrinker::Shrinker,
    work::{Deferred, Job},
};
use proto::rds::reset::Cause;
use rds::State;

pub(super) struct Ticks {
    transport: Loan<Registered>,
    shrinker: Shrinker,
}

pub(super) type Watchdog = Deferred<Ticks>;

pub(super) fn start(transport: Loan<Registered>) -> Result<Watchdog> {
    let shrinker = Shrinker::new(c"rust_ib")?;
    let ticks = Ticks {
        transport,
        shrinker,
    };
    Deferred::new(ticks, c"Ticks", static_lock_class!()).inspect(Deferred::run_now)
}

impl Job for Ticks {
    fn period(&self) -> Option<Delta> {
        Some(Delta::from_secs(1))
    }

    fn run(&self) {
        let is_memory_short = self.shrinker.take_request();
        let unused = |peer: &Peer| self.transport.admission.tick_unused(&peer.charge);
        let connections = self.transport.connections_passing(unused);
        let grown: usize = connections.map(|it| tick(Conn(it), is_memory_short)).sum();
        self.shrinker.offer(grown / PAGE_SIZE);
    }
}

/// Returns the bytes of buffers that the connection could give back.
fn tick(conn: Conn<'_>, is_memory_short: bool) -> usize {
    if conn.with_remote(|remote| remote.tick(|| gid_of(conn.0.remote()).is_some())) {
        conn.reset(Cause::Moved);
        return 0;
    }
    let timeout = parameters::peer_timeout();
    // Whoever holds it may be waiting for a failed adapter.
    if let Some(mut control) = conn.peer().control.try_lock() {
        conn.act(control.connector.tick(&conn, timeout));
    }

    let mut route = conn.peer().route.lock();
    let (grown, after) = match (conn.0.state(), &mut *route) {
        (State::Up, Some(Route::Wire(sender))) => {
            (sender.grown(), sender.tick(&conn, timeout, is_memory_short))
        }
        (State::Up, Some(Route::Local(sender))) => {
            // Only while that is up does it tell this connection's senders when congestion ends.
            sender.reverse.wake();
            sender.request_ticks = sender.request_ticks.saturating_sub(1);
            return 0;
        }
        _ => return 0,
    };
    drop(route);
    conn.follow(after);
    grown
}
