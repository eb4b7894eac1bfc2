// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A run whose only disturbance is an administrator, who resets a busy connection.

use crate::availability::send_sound;
use crate::clock::{MILLISECOND, SECOND};
use crate::cluster::Cluster;

/// Requires each reset to come soon, and to fail no operation of an end that can be paused.
pub fn run(cluster: &Cluster) {
    let clock = &cluster.clock;
    let settings = &cluster.settings[..2];
    let choices = [&[0][..], &[1], &[0, 1]].into_iter();
    let choices = choices.filter(|sides| sides.iter().all(|&it| !settings[it].runs_rds_rdma));
    let askers = clock.pick(&Vec::from_iter(choices));
    let takes_notes = settings.iter().all(|it| it.failover && !it.runs_rds_rdma);
    let send = || {
        let side = clock.pick(&[0, 1]);
        let is_paused = takes_notes || askers == [side];
        send_sound(cluster, side, is_paused && !clock.one_in(4));
    };
    let pass = |longest| clock.run_until(clock.now() + clock.draw(0..=longest));

    for _ in 0..clock.pick(&[1, 3]) {
        send_sound(cluster, 0, false);
        clock.run_until(clock.now() + 5 * SECOND);
        let (start, before) = (clock.now(), clock.count("a requested reset"));
        for &side in askers {
            (0..clock.pick(&[0, 1, 20])).for_each(|_| send());
            pass(clock.pick(&[0, 50, MILLISECOND]));
            let host = cluster.host(side).expect("no host goes");
            // It has a connection from each address, and uses that from its own.
            let peer = host.rust_ib().nth(side).expect("it runs rust_ib");
            peer.request_reset();
        }
        while clock.count("a requested reset") == before && clock.violation.borrow().is_none() {
            let is_prompt = clock.now() < start + 3 * SECOND;
            clock.require(is_prompt, format_args!("a requested reset has not come"));
            send();
            pass(20 * MILLISECOND);
        }
        clock.run_until(clock.now() + 5 * SECOND);
        cluster.guarantees.require_no_failure_since(start);
    }
}
