// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A run in which some pair of ports always works, and the manual's promises about that.

use crate::clock::{Time, MILLISECOND, SECOND};
use crate::cluster::Cluster;
use crate::faults::{self, Harm};
use crate::model::fabric::HOSTS;
use crate::model::message::{Kind, Op};
use proto::rds::failover::STEADY;
use std::rc::Rc;

/// The longest that a message may wait after a port event, and when a path only goes silent.
const GAP_AFTER_EVENT: Time = 250 * MILLISECOND;
const GAP_AFTER_SILENCE: Time = 2 * SECOND;

/// How long a flapping link flaps, and how often the connection may go back to it meanwhile.
const FLAPPING: Time = 60 * SECOND;
const MOST_RETURNS: u64 = 2;

/// Sends a short message, perhaps with an operation that the peer allows.
pub fn send_sound(cluster: &Cluster, side: usize, has_operation: bool) {
    let clock = &cluster.clock;
    let op = has_operation.then(|| Op {
        kind: clock.pick(&[Kind::Write, Kind::Read, Kind::Atomic]),
        pages: 1,
        is_silent: clock.one_in(4),
        target: Rc::default(),
    });
    let is_silent = op.as_ref().is_some_and(|it| it.is_silent);
    let socket = cluster.socket(side).expect("no host goes");
    socket.send(if is_silent { 0 } else { 100 }, op);
}

/// Has `senders` send until `end`, at random times about `period` apart.
fn chat(cluster: &Cluster, senders: &[usize], period: Time, end: Time) {
    let clock = &cluster.clock;
    while clock.now() < end && clock.violation.borrow().is_none() {
        send_sound(cluster, clock.pick(senders), clock.one_in(3));
        clock.run_until(end.min(clock.now() + clock.draw(0..=2 * period)));
    }
}

/// Harms one port of one host or of both. Returns when that is mended.
fn strike(cluster: &Rc<Cluster>) -> Time {
    let clock = &cluster.clock;
    let harm = clock.pick(&[Harm::Cable, Harm::Cable, Harm::Silence, Harm::DataLoss]);
    let duration = clock.draw(0..=clock.pick(&[SECOND, 4 * SECOND, 20 * SECOND]));
    let mut hosts = [0, 1].map(|host| (cluster.settings[host].ports == 2).then_some(host));
    hosts.rotate_left(clock.pick(&[0, 1]));
    // With loss of data alone, each wrong choice costs another two seconds.
    let victims = if harm == Harm::DataLoss {
        1
    } else {
        clock.pick(&[1, 2])
    };
    let mut start = 0;
    for host in hosts.into_iter().flatten().take(victims) {
        let port = host + clock.pick(&[0, 0, HOSTS]);
        let gap = if harm == Harm::Cable {
            GAP_AFTER_EVENT
        } else {
            GAP_AFTER_SILENCE
        };
        clock.after(start, cluster, move |it| {
            it.guarantees.promise(gap);
            faults::harm(it, port, harm, duration);
        });
        // At once, as when a switch goes, or in the midst of the change of path.
        let change = if harm == Harm::Cable { 0 } else { SECOND };
        start = clock.pick(&[0, change]) + clock.draw(0..=clock.pick(&[0, 200, 5000, change / 2]));
    }
    clock.now() + 2 * SECOND + duration
}

fn flap(cluster: &Rc<Cluster>, senders: &[usize]) {
    let clock = &cluster.clock;
    clock.note("a flapping link");
    let port = usize::from(cluster.settings[0].ports == 1);
    let (end, before) = (clock.now() + FLAPPING, clock.count("a failback"));
    let up = clock.pick(&[100 * MILLISECOND, 3 * SECOND, 13 * SECOND]);
    cluster.guarantees.promise(GAP_AFTER_EVENT);
    while clock.now() < end && clock.violation.borrow().is_none() {
        let down = clock.draw(MILLISECOND..=SECOND);
        faults::harm(cluster, port, Harm::Cable, down);
        chat(cluster, senders, SECOND, clock.now() + down + up);
    }
    let returns = clock.count("a failback") - before;
    let most = if up < STEADY * MILLISECOND {
        0
    } else {
        MOST_RETURNS
    };
    clock.require(
        returns <= most,
        format_args!("the connection went back {returns} times to a flapping link"),
    );
}

/// Waits for the connection to go back, which must cost no operation.
fn await_return(cluster: &Cluster, senders: &[usize]) {
    let clock = &cluster.clock;
    let since = clock.now();
    let wait = (STEADY * MILLISECOND) << clock.count("a failback");
    let is_away = || {
        cluster
            .hosts()
            .any(|it| it.rust_ib().any(|it| it.is_away()))
    };
    // Operations are then under way at most moments. It takes long, so most runs do without.
    let is_busy = clock.count("a failback") == 0 && clock.one_in(8);
    let ports = &cluster.cm.fabric.ports;
    ports
        .iter()
        .for_each(|it| it.delay.set(Time::from(is_busy) * 3 * MILLISECOND));
    while is_away() && clock.violation.borrow().is_none() {
        clock.require(
            clock.now() < since + wait + 3 * SECOND,
            format_args!("the connection has not gone back to its first path"),
        );
        let period = if is_busy { 10 * MILLISECOND } else { SECOND };
        chat(cluster, senders, period, clock.now() + 500 * MILLISECOND);
    }
    ports.iter().for_each(|it| it.delay.set(0));
    chat(cluster, senders, 100 * MILLISECOND, clock.now() + SECOND);
    cluster.guarantees.require_no_failure_since(since);
}

/// Runs the faults and their traffic.
pub fn run(cluster: &Rc<Cluster>) {
    let clock = &cluster.clock;
    let senders = clock.pick(&[&[0, 1][..], &[0], &[1]]);
    cluster.socket(senders[0]).inspect(|it| it.send(1, None));
    clock.run_until(SECOND + clock.draw(0..=SECOND));
    for _ in 0..clock.pick(&[1, 1, 2]) {
        if clock.one_in(6) {
            flap(cluster, senders);
        } else {
            let end = strike(cluster);
            let period = clock.pick(&[MILLISECOND, 30 * MILLISECOND, SECOND]);
            chat(cluster, senders, period, clock.now() + 30 * MILLISECOND);
            chat(cluster, senders, period.max(200 * MILLISECOND), end);
        }
        chat(
            cluster,
            senders,
            200 * MILLISECOND,
            clock.now() + GAP_AFTER_SILENCE,
        );
        cluster.guarantees.promise(GAP_AFTER_EVENT);
        await_return(cluster, senders);
    }
    cluster.guarantees.withdraw_promise();
}
