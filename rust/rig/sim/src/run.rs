// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One run: the settings, traffic and faults that a seed picks, and the time that recovery may take.

use crate::availability;
use crate::clock::{Clock, Tally, Time, JIFFY, MILLISECOND, SECOND};
use crate::cluster::Cluster;
use crate::faults;
use crate::model::cm::{REQ_TIMEOUT, SERIES};
use crate::model::machine::Settings;
use crate::model::message::{Kind, Op};
use crate::model::qp::{Target, ACK_TIMEOUT};
use crate::requests;
use crate::transport::rust_ib::{Bug, PEER_TIMEOUT};
use proto::rds::connect::Version;
use proto::rds::idle::IDLE_SECONDS;
use std::rc::Rc;

/// The manual's bound on the time from the end of the last fault until all has arrived.
const RESUMES_WITHIN: Time = ACK_TIMEOUT + REQ_TIMEOUT + 2 * SECOND;

/// A host that sends nothing new learns only from a probe that its peer has lost the connection.
const PROBE_FAILS_WITHIN: Time = (PEER_TIMEOUT as Time / 6 + 1) * SECOND + 8 * ACK_TIMEOUT;

/// How often a run looks whether all has arrived.
const LOOK: Time = 50 * MILLISECOND;

/// With `has_spare`, the two hosts that have the addresses can fail over.
fn draw_settings(clock: &Clock, has_spare: bool) -> [Settings; 3] {
    let has_defaults = clock.one_in(2);
    let rds_rdma = (!has_spare && clock.one_in(4)).then(|| clock.pick(&[0, 1]));
    let ports = clock.pick(
        &[[2, 2, 2], [2, 2, 1], [1, 2, 2], [2, 1, 2], [1, 1, 1]][..5 - usize::from(has_spare)],
    );
    let vary = |default, others: &[usize]| match has_defaults || clock.one_in(2) {
        true => default,
        false => clock.pick(others),
    };
    [0, 1, 2].map(|port| Settings {
        runs_rds_rdma: rds_rdma == Some(port),
        ports: ports[port],
        failover: has_spare || vary(1, &[0, 1, 1]) == 1,
        packing: vary(1, &[0, 1]) == 1,
        flow_control: vary(0, &[0, 1]) == 1,
        path_retry: vary(7, &[0, 1]) as u8,
        max_sgl: vary(1, &[2, 8]),
        max_send_wr: vary(256, &[1, 2, 7, 32]),
        // rds_rdma sleeps until a solicited frame, so it needs more buffers than any sender's interval.
        max_recv_wr: vary(
            1024,
            if rds_rdma == Some(port) {
                &[128]
            } else {
                &[1, 3, 16, 64]
            },
        ),
        max_unsignaled_wr: vary(16, &[1, 64]),
    })
}

fn draw_message(clock: &Clock, with_operations: bool) -> (usize, Option<Op>) {
    let longest = match clock.draw(1..=200) {
        1 => 1 << 20,
        2..=20 => 70_000,
        21..=60 => 9000,
        _ => 300,
    };
    let edge = clock.pick(&[0, 1, 4095, 4096, 4097, 8192]);
    let length = if clock.one_in(8) {
        edge
    } else {
        clock.draw(0..=longest) as usize
    };
    if !with_operations || !clock.one_in(4) {
        return (length, None);
    }
    let kind = match clock.one_in(12) {
        true => Kind::MaskedAtomic,
        false => clock.pick(&[Kind::Write, Kind::Read, Kind::Atomic]),
    };
    let op = Op {
        kind,
        pages: match kind {
            Kind::Write | Kind::Read => clock.pick(&[1, 2, 40]),
            Kind::Atomic | Kind::MaskedAtomic => 1,
        },
        is_silent: clock.one_in(3),
        target: Rc::new(Target {
            has_bad_key: clock.one_in(12),
            ..Target::default()
        }),
    };
    (if op.is_silent { 0 } else { length }, Some(op))
}

fn send_burst(cluster: &Cluster, side: usize, with_operations: bool) {
    let (clock, Some(socket)) = (&cluster.clock, cluster.socket(side)) else {
        return;
    };
    let with_operations = with_operations && !socket.connection.machine.settings.runs_rds_rdma;
    for _ in 0..clock.pick(&[1, 1, 3, 10, 30]) {
        let (length, op) = draw_message(clock, with_operations);
        socket.send(length, op);
    }
}

/// Schedules the traffic and the faults, in clusters, so that they meet. Returns when the last is
/// over.
fn schedule(cluster: &Rc<Cluster>) -> Time {
    let clock = &cluster.clock;
    let with_operations = clock.one_in(2);
    // A few kinds in each run reach deeper than all at once.
    let kinds = [(); 3].map(|()| clock.pick(&faults::ALL));
    let kinds = &kinds[..clock.pick(&[1, 2, 3])];
    let (mut start, mut end) = (0, 0);
    for _ in 0..clock.draw(1..=5) {
        let spread = clock.pick(&[50, MILLISECOND, 30 * MILLISECOND]);
        for _ in 0..clock.draw(1..=3) {
            let (side, time) = (clock.pick(&[0, 1]), start + clock.draw(0..=spread));
            clock.after(time, cluster, move |it| {
                send_burst(it, side, with_operations)
            });
            end = end.max(time);
        }
        for _ in 0..clock.draw(0..=2) {
            let (fault, time) = (clock.pick(kinds), start + clock.draw(0..=spread));
            let duration = fault.draw_duration(clock);
            clock.after(time, cluster, move |it| fault.strike(it, duration));
            end = end.max(time + duration);
        }
        start += clock.draw(0..=clock.pick(&[MILLISECOND, SECOND, 8 * SECOND]));
    }
    end
}

/// What is still open at the first address, or at the second.
fn open_business(cluster: &Cluster, side: usize) -> Option<String> {
    let socket = cluster.socket(side)?;
    let number = socket.number;
    match cluster.guarantees.first_open(number) {
        Some(sequence) => Some(format!(
            "message {sequence} of socket {number} is still open"
        )),
        None => socket
            .is_blocked()
            .then(|| format!("socket {number} is still blocked")),
    }
}

/// Runs until nothing is open, which may take each side its limit after the last fault.
fn settle(cluster: &Cluster, mended_at: Time, limits: [Time; 2]) {
    let clock = &cluster.clock;
    while clock.violation.borrow().is_none() {
        let open = [0, 1].map(|side| open_business(cluster, side));
        if open == [None, None] {
            return;
        }
        let since = mended_at.max(cluster.guarantees.last_refusal().unwrap_or(0));
        let elapsed = clock.now().saturating_sub(since);
        let seconds = elapsed as f64 / SECOND as f64;
        for (open, limit) in open.iter().zip(limits) {
            if let Some(open) = open {
                clock.require(
                    elapsed <= limit,
                    format_args!("{open} {seconds:.2} s after the last fault"),
                );
            }
        }
        clock.run_until(clock.now() + LOOK);
    }
}

/// A connection that is left alone stays up, on the newest version, and gives its buffers back.
fn check_calm(cluster: &Cluster, has_rds_rdma: bool) {
    let clock = &cluster.clock;
    let calm = Time::from(PEER_TIMEOUT + IDLE_SECONDS) * SECOND;
    let given_up = || clock.count("a silent peer");
    let before = given_up();
    clock.run_until(clock.now() + calm);
    clock.require(
        given_up() == before,
        format_args!("an idle peer was given up"),
    );
    for host in cluster.hosts() {
        for peer in host.rust_ib() {
            let is_newest = has_rds_rdma || peer.version().is_none_or(|it| it == Version::V4_1);
            clock.require(
                is_newest,
                format_args!("two rust_ib hosts settled on an old version"),
            );
            clock.require(
                !peer.has_grown(),
                format_args!("an idle connection kept its buffers"),
            );
        }
    }
}

/// Returns what happened, or else the guarantee that was broken.
pub fn run(seed: u64, bug: Option<Bug>, is_tracing: bool) -> Result<Tally, String> {
    let clock = Clock::new(seed, is_tracing);
    let has_spare = clock.one_in(8);
    let settings = draw_settings(&clock, has_spare);
    for (port, settings) in settings.iter().enumerate() {
        clock.trace(format_args!("host {port}: {settings:?}"));
    }
    let has_rds_rdma = settings.iter().any(|it| it.runs_rds_rdma);
    let cluster = Cluster::new(&clock, settings, bug);
    let end = if has_spare {
        // The gaps are promised for hosts that have a CPU to spare.
        clock
            .longest_latency
            .set(clock.longest_latency.get().min(JIFFY));
        availability::run(&cluster);
        clock.now()
    } else if clock.one_in(12) {
        requests::run(&cluster);
        clock.now()
    } else {
        schedule(&cluster)
    };
    clock.run_until(end);

    clock.trace(format_args!("all faults are over"));
    let senders: &[usize] = match has_rds_rdma {
        // It never probes.
        true => &[0, 1],
        false => clock.pick(&[&[0, 1][..], &[0], &[1], &[]]),
    };
    let sockets = senders.iter().filter_map(|&side| cluster.socket(side));
    sockets.for_each(|socket| socket.send(1, None));
    clock.run_until(end + LOOK);
    let has_sent =
        |side| senders.contains(&side) && cluster.socket(side).is_some_and(|it| !it.is_blocked());
    let allowances = [0, 1].map(|side| match () {
        // Having missed our REJ, it rejects every REQ until its REP has timed out.
        _ if has_rds_rdma => SERIES,
        _ if senders.len() == 2 => 0,
        // A probe needs a credit too.
        _ if settings.iter().any(|it| it.flow_control) => Time::from(PEER_TIMEOUT) * SECOND,
        _ if has_sent(side) => 0,
        _ => PROBE_FAILS_WITHIN,
    });
    settle(&cluster, end, allowances.map(|it| RESUMES_WITHIN + it));
    check_calm(&cluster, has_rds_rdma);
    clock.stop();
    (0..3).for_each(|port| cluster.crash(port));
    clock.violation.take().map_or(Ok(clock.tally.take()), Err)
}
