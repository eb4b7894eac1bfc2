// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Looking at every connection after an event of a port, an adapter, a QP or an interface.

use super::{
    connection::Conn,
    peer::{Attempt, Home},
    transport::Registered,
    trigger::Armed,
};
use kernel::{prelude::*, static_lock_class};
use os::loan::Loan;
use proto::rds::{
    connection::{Connection as _, State},
    failover::Millis,
    reset::Cause,
};

/// When to ask an adapter again that has failed to describe its ports.
const RETRY: Millis = 1000;

pub(super) fn start(transport: Loan<Registered>) -> Result<Armed> {
    let trigger = transport.survey.clone();
    let armed = trigger.arm(move || run(&transport), c"Survey", static_lock_class!());
    // For the events that have come since the adapters were added.
    armed.inspect(|_| trigger.now())
}

fn run(transport: &Registered) {
    for adapter in transport.adapters.each() {
        if adapter.refresh().is_err() {
            transport.survey.within(RETRY);
        }
    }
    for conn in transport.connections().map(Conn) {
        let mut control = conn.peer().control.lock();
        let is_claimed = conn.with_link(|_, failover, _| failover.is_claimed()) == Some(true);
        if conn.peer().link.lock().is_some() {
            // Without memory the ports stay as they were.
            let _ = transport
                .partners
                .refresh(conn.0.local(), conn.0.remote().ip);
        }
        let attempt = control.attempt.as_mut();
        match attempt.and_then(|attempt| verdict(conn, attempt, is_claimed)) {
            Some(cause) => conn.restart(cause),
            // What it has been waiting for may have come.
            None => conn.0.hurry(),
        }
    }
    transport.steering.now();
}

fn verdict(conn: Conn<'_>, attempt: &mut Attempt, is_claimed: bool) -> Option<Cause> {
    if let Some(cause) = attempt.qp.as_ref().and_then(|qp| qp.fault()) {
        return Some(cause);
    }
    let now = Home::of(&conn.transport().adapters, conn.0.local())?;
    let before = attempt.home.replace(now).filter(|_| !is_claimed)?;
    let qp_gid = attempt.qp.as_ref().map(|qp| qp.gid.octets());
    if now.gid != before.gid && Some(now.gid) != qp_gid {
        // A bond has changed its active port.
        Some(Cause::Moved)
    } else if now.is_active && !before.is_active && conn.state() == State::Connecting {
        // What it has sent so far is lost, and its timeouts take seconds.
        Some(Cause::Rerouted)
    } else {
        None
    }
}
