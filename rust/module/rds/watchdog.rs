// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A look at every connection each second, for those that have stopped without failing, and for
//! what they no longer need.

use super::{addresses, buffers, peer::Peer, reason::Reason, route::Route, Connection, Registered};
use kernel::{page::PAGE_SIZE, prelude::*, static_lock_class, time::Delta};
use os::{
    loan::Loan,
    shrinker::Shrinker,
    work::{Deferred, Job},
};
use proto::rds::liveness::Verdict;
use rds::State;

pub(super) struct Rounds {
    transport: Loan<Registered>,
    shrinker: Shrinker,
}

pub(super) type Watchdog = Deferred<Rounds>;

pub(super) fn start(transport: Loan<Registered>) -> Result<Watchdog> {
    let shrinker = Shrinker::new(c"rust_ib")?;
    let rounds = Rounds {
        transport,
        shrinker,
    };
    Deferred::new(rounds, c"Rounds", static_lock_class!()).inspect(Deferred::run_now)
}

impl Job for Rounds {
    const PERIOD: Option<Delta> = Some(Delta::from_secs(1));

    fn run(&self) {
        let (is_memory_short, mut grown) = (self.shrinker.take_request(), 0);
        let unused = |peer: &Peer| self.transport.admission.tick_unused(&peer.charge);
        for connection in self.transport.connections_passing(unused) {
            let check = || {
                addresses::tick(connection)?;
                check_attempt(connection)?;
                check_peer(connection)?;
                Ok::<_, Reason>(buffers::tick(connection, is_memory_short)?)
            };
            match check() {
                Ok(bytes) => grown += bytes,
                Err(reason) => reason.reset(connection),
            }
        }
        self.shrinker.offer(grown / PAGE_SIZE);
    }
}

fn check_attempt(connection: &Connection) -> Result<(), Reason> {
    // Whoever holds it may be waiting for a failed adapter.
    let Some(mut control) = connection.peer().control.try_lock() else {
        return Ok(());
    };
    control.yield_seconds = control.yield_seconds.saturating_sub(1);
    control.stray_seconds = control.stray_seconds.map(|left| left.saturating_sub(1));
    if connection.state() != State::Up && control.parking.tick(connection.has_unsent()) {
        connection.wake();
    }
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
    let sender = match (connection.state(), &mut *route) {
        (State::Up, Some(Route::Wire(sender))) => sender,
        (State::Up, Some(Route::Local(sender))) => {
            sender.wake_reverse();
            return Ok(());
        }
        _ => return Ok(()),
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
