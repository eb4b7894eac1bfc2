// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A look at every connection each second, for those that have stopped without failing.

use super::{reason::Reason, route::Route, Connection, Registered};
use kernel::prelude::*;
use proto::rds::liveness::Verdict;
use rdma::{
    os::{
        loan::Loan,
        work::{Deferred, Job},
    },
    rds::State,
};

pub(super) struct Rounds(Loan<Registered>);

pub(super) type Watchdog = Deferred<Rounds>;

pub(super) fn start(transport: Loan<Registered>) -> Result<Watchdog> {
    Deferred::new(Rounds(transport)).inspect(Deferred::run_now)
}

impl Job for Rounds {
    const PERIOD_MS: Option<u32> = Some(1000);

    fn run(&self) {
        for connection in self.0.connections() {
            if let Err(reason) = check_attempt(connection).and_then(|()| check_peer(connection)) {
                reason.reset(connection);
            }
        }
    }
}

fn check_attempt(connection: &Connection) -> Result<(), Reason> {
    // Whoever holds it may be waiting for a failed adapter.
    let Some(mut control) = connection.peer().control.try_lock() else {
        return Ok(());
    };
    control.yield_seconds = control.yield_seconds.saturating_sub(1);
    if connection.state() != State::Connecting {
        return Ok(());
    }
    if control.awaits_request && control.yield_seconds == 0 {
        return Err(Reason::Unfinished);
    }
    if let Some(attempt) = &mut control.attempt {
        attempt.seconds = attempt.seconds.saturating_add(1);
        let timeout = connection.transport().limits.peer_timeout;
        if timeout != 0 && attempt.seconds > timeout {
            return Err(Reason::Unfinished);
        }
    }
    Ok(())
}

fn check_peer(connection: &Connection) -> Result<(), Reason> {
    let mut route = connection.peer().route.lock();
    let (State::Up, Some(Route::Wire(sender))) = (connection.state(), &mut *route) else {
        return Ok(());
    };
    let transport = connection.transport();
    match sender.liveness.tick(transport.limits.peer_timeout) {
        Verdict::Wait => Ok(()),
        Verdict::Probe => Ok(sender.probe(&transport.counters)?),
        Verdict::Silent => Err(Reason::Silent),
        Verdict::Refused => {
            // The cause has been reported.
            connection.reset();
            Ok(())
        }
    }
}
