// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Polling each connection's failover, and carrying out its orders.
//!
//! It runs only while some connection has another path to choose.

use super::{
    connect, connection::Conn, parameters, probes::Probes, transport::Registered, trigger::Armed,
};
use kernel::{new_mutex, prelude::*, static_lock_class};
use os::{loan::Loan, millis};
use proto::rds::{
    connection::{Connection as _, State},
    failover::{Millis, Order, HASTY_INTERVAL, POLL_INTERVAL},
    receiver::Shared as _,
};

pub(super) fn start(transport: Loan<Registered>) -> Result<Armed> {
    let probes = KBox::pin_init(new_mutex!(Probes::default()), GFP_KERNEL)?;
    let trigger = transport.steering.clone();
    let job = move || run(&transport, &mut probes.lock());
    trigger.arm(job, c"Steering", static_lock_class!())
}

fn run(transport: &Registered, probes: &mut Probes) {
    let all = transport.connections();
    let next = all.filter_map(|it| steer(Conn(it), probes)).min();
    probes.sweep(millis());
    // A probe holds its adapter, whose removal waits for it.
    if let Some(delay) = next.or((!probes.is_empty()).then_some(POLL_INTERVAL)) {
        transport.steering.within(delay);
    }
}

/// Returns when the connection wants its next turn.
fn steer(conn: Conn<'_>, probes: &mut Probes) -> Option<Millis> {
    if conn.state() == State::Up {
        conn.advertise();
    }
    if !conn.with_link(|_, _, known| known.partner.has_choice())? {
        return None;
    }
    // Whoever holds it may be waiting for a failed adapter.
    let Some(mut control) = conn.peer().control.try_lock() else {
        return Some(HASTY_INTERVAL);
    };
    if control.connector.is_parked() {
        return None;
    }
    let is_silent = conn.state() == State::Up && {
        let verdict = conn.with_sender(|sender| sender.is_silent(&conn, millis()));
        let verdict = verdict.map(|it| it.inspect_err(|&error| conn.reset(error)));
        verdict == Some(Ok(true)) && parameters::peer_timeout() != 0
    };
    let orders = conn.with_link(|now, failover, known| {
        failover.poll(now, (&conn, &control.connector), &known.partner, is_silent)
    })?;
    match orders.order {
        Order::Wait => {}
        Order::Resume => conn.check(connect::initiate(conn, &mut control)),
        Order::Hurry => conn.0.hurry(),
        Order::Reset(cause) => conn.restart(cause),
        Order::Pause => conn.check(conn.with_sender(|it| it.pause(&conn)).unwrap_or(Ok(()))),
    }
    drop(control);
    if let Some(round) = orders.round {
        probes.send(conn, round, millis());
    }
    Some(if orders.is_hasty {
        HASTY_INTERVAL
    } else {
        POLL_INTERVAL
    })
}
