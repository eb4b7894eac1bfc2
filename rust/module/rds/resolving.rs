// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Asking again for an address whose resolution has missed its ARP reply.
//!
//! `rdma_resolve_ip` looks for the neighbour, and only then queues its request. A reply in between
//! wakes nothing, and the request waits out its five seconds.

use super::{connect, connection::Conn, transport::Registered, trigger::Armed};
use kernel::{prelude::*, static_lock_class, sync::atomic::Relaxed};
use os::loan::Loan;
use proto::rds::connection::{Connection as _, State};

pub(super) fn start(transport: Loan<Registered>) -> Result<Armed> {
    let trigger = transport.resolving.clone();
    let job = move || transport.connections().map(Conn).for_each(check);
    trigger.arm(job, c"Resolving", static_lock_class!())
}

fn check(conn: Conn<'_>) {
    if !conn.peer().has_neighbour.xchg(false, Relaxed) {
        return;
    }
    let stuck = conn
        .peer()
        .control
        .lock()
        .attempt
        .take_if(|it| it.is_resolving);
    let Some(stuck) = stuck else {
        return;
    };
    // Outside the mutex, which its handler takes.
    drop(stuck);
    let mut control = conn.peer().control.lock();
    let is_ours = control.attempt.is_none() && control.connector.attempt().is_some();
    if is_ours && conn.state() == State::Connecting {
        control.connector.shut_down();
        conn.check(connect::initiate(conn, &mut control));
    }
}
