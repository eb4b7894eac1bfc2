// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What each state of the sweep does, and which signal it gives.

use super::{Manager, Progress};
use crate::{
    discovery::{Clearing, Discovery, Walk},
    faults,
    smp_queue::{Purpose, Request},
    sweep::{Signal, State, Stepping, Task},
};
use mad_port::attribute::{NodeInfo, PortInfo, SwitchInfo};
use std::{mem, time::Duration};

/// The end ports whose master a light sweep checks, beside the local one. They take turns.
const SAMPLED_PORTS: usize = 8;
/// A standby looks at the subnet again after so many polls, or so many times its last look.
const POLLS_PER_SURVEY: u32 = 6;
const PAUSES_PER_SURVEY: u32 = 100;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
const MOST_PROBLEMS_LOGGED: usize = 50;

impl Manager {
    /// Returns whether the state has changed.
    pub(super) fn step(&mut self) -> bool {
        if self.stepping == Stepping::Break {
            return false;
        }
        let Some((signal, next)) = self
            .signal()
            .and_then(|it| Some((it, self.state.after(it)?)))
        else {
            return false;
        };
        let level = match self.stepping {
            Stepping::Continuous => log::Level::Debug,
            _ => {
                (self.stepping, self.changes.status) = (Stepping::Break, true);
                log::Level::Info
            }
        };
        log::log!(level, "{:?} on {signal:?}: {next:?}", self.state);
        self.state = next;
        self.enter();
        true
    }

    fn signal(&mut self) -> Option<Signal> {
        let is_settled = self.smp_queue.is_idle();
        let settled = is_settled.then_some(Signal::NoPendingTransactions);
        match self.state {
            State::Standby => self.due.heavy_sweep.then_some(Signal::Sweep),
            State::Wait(Task::SetQosTables) => settled.filter(|_| !self.write_vl_tables()),
            State::SweepLightWait | State::Wait(_) => settled,
            State::Init => Some(Signal::Sweep),
            State::Idle if self.stands_by() => Some(Signal::MasterOrHigherSmDetected),
            State::Idle if !is_settled => None,
            State::Idle if self.due.heavy_sweep => Some(Signal::ChangeDetected),
            State::Idle if self.has_requests() && self.is_routed => {
                Some(Signal::IdleTimeProcessRequest)
            }
            State::Idle => self
                .due
                .light_sweep
                .filter(|&it| it <= self.now)
                .map(|_| Signal::Sweep),
            State::SweepLight if self.due.heavy_sweep => Some(Signal::ChangeDetected),
            State::SweepLight if self.due.retry.is_some_and(|it| it <= self.now) => {
                Some(Signal::LightSweepFail)
            }
            State::SweepLight => settled,
            State::SweepHeavySelf if is_settled && !self.discovery.has_link() => {
                self.progress.problems.append(&mut self.discovery.problems);
                (self.is_takeover, self.is_routed) = (true, false);
                self.end_sweep(Err(match self.discovery.found.local_info() {
                    Some(_) => "the local port has no link".into(),
                    None => {
                        "the local port does not answer; if it has an M_Key, give it with --m-key"
                            .into()
                    }
                }));
                Some(Signal::Done)
            }
            State::SweepHeavySelf => settled,
            State::SweepHeavySubnet => self.survey(),
            State::Start(_) => Some(if is_settled {
                Signal::Done
            } else {
                Signal::DonePending
            }),
            State::Done(_) | State::SubnetUp => Some(Signal::Done),
        }
    }

    fn enter(&mut self) {
        match self.state {
            State::SweepLight => self.sweep_lightly(),
            State::SweepHeavySelf => self.begin_walk(),
            State::SweepHeavySubnet => {
                Walk {
                    it: &mut self.discovery,
                    last: &self.subnet,
                    smp_queue: &mut self.smp_queue,
                }
                .set_out();
            }
            State::Start(task) => self.start(task),
            State::SubnetUp => {
                self.take_census(self.progress.started.unwrap_or(self.now));
                self.end_sweep(match self.progress.failed_sets {
                    0 => faults::unroutable(&self.subnet, &self.tables).map_or(Ok(()), Err),
                    count => Err(format!("{count} requests failed")),
                })
            }
            State::Idle | State::Standby => self.changes.status = true,
            State::Init | State::SweepLightWait | State::Wait(_) | State::Done(_) => {}
        }
    }

    pub(super) fn run_timers(&mut self) {
        let now = self.now;
        let has_healed = self.traps.heal(now);
        let is_at_rest = matches!(self.state, State::Idle | State::Standby);
        self.due.heavy_sweep |=
            has_healed || (is_at_rest && self.due.retry.is_some_and(|it| it <= now));
        self.poll_if_due();
    }

    fn plan_light_sweep(&mut self) {
        let interval =
            Some(self.settings.sweep_interval).filter(|it| !it.is_zero() && !self.is_takeover);
        self.due.light_sweep = interval.map(|it| self.now + it);
    }

    fn sweep_lightly(&mut self) {
        self.history.light_sweeps += 1;
        self.plan_light_sweep();
        let (subnet, smp_queue) = (&self.subnet, &mut self.smp_queue);
        let hosts = Vec::from_iter(
            subnet
                .end_ports()
                .map(|it| it.0)
                .filter(|&it| Some(it) != subnet.local),
        );
        let first = self.history.light_sweeps as usize * SAMPLED_PORTS % hosts.len().max(1);
        let sample = hosts[first..]
            .iter()
            .chain(&hosts[..first])
            .take(SAMPLED_PORTS);
        for &id in subnet.local.iter().chain(sample) {
            if let Some(route) = subnet.route_to(id) {
                smp_queue.push(Request::get::<PortInfo>(
                    Purpose::LightPort(id),
                    route,
                    id.number.into(),
                ));
            }
        }
        for (_, node) in subnet.switches() {
            smp_queue.push(Request::get::<SwitchInfo>(
                Purpose::LightSwitch,
                node.route,
                0,
            ));
        }
        for (id, port, info) in subnet.ports() {
            let is_unexplored = id.number != 0
                && info.has_link()
                && port.peer.is_none()
                && !port.leads_to_duplicate;
            if let Some(route) = subnet.route_out_of(id).filter(|_| is_unexplored) {
                smp_queue.push(Request::get::<NodeInfo>(Purpose::LightProbe, route, 0));
            }
        }
        self.ask_remote_sms();
    }

    fn begin_walk(&mut self) {
        if self.progress.started.is_none() {
            self.progress = Progress {
                started: Some(self.now),
                smps_before: self.smp_queue.sent,
                ..Progress::default()
            };
        }
        (self.progress.walks, self.progress.stage) = (self.progress.walks + 1, Default::default());
        (self.due.heavy_sweep, self.due.retry) = (false, None);
        let is_full = mem::take(&mut self.due.full_sweep) || self.is_takeover;
        if is_full {
            (self.tables, self.is_routed) = (Default::default(), false);
        }
        let clearing = match self.is_master() {
            true => Clearing::All,
            false if self.stands_by() || self.settings.plan => Clearing::None,
            false => Clearing::Unmanaged,
        };
        self.discovery = Discovery::begin(!is_full, clearing, &mut self.smp_queue);
    }

    pub(super) fn plan_retry(&mut self) {
        let pause = FIRST_RETRY * 2u32.pow(self.history.failures_in_a_row.min(8));
        self.due.retry = Some(self.now + pause.min(LONGEST_RETRY));
    }

    pub(super) fn end_sweep(&mut self, outcome: Result<(), String>) {
        let Progress {
            started,
            smps_before,
            mut problems,
            ..
        } = mem::take(&mut self.progress);
        problems.extend(outcome.clone().err());
        let fresh: Vec<_> = problems
            .iter()
            .filter(|it| !self.history.problems.contains(it))
            .take(MOST_PROBLEMS_LOGGED)
            .collect();
        fresh.iter().for_each(|it| log::warn!("{it}"));

        let (time, smps) = (
            self.now - started.unwrap_or(self.now),
            self.smp_queue.sent - smps_before,
        );
        (self.history.last, self.history.problems) = ((time, smps), problems);
        self.history.heavy_sweeps += 1;
        if outcome.is_ok() {
            let (switches, adapters) = self.node_counts();
            log::info!(
                "SUBNET UP: {switches} switches and {adapters} adapter ports, \
                 in {} ms and {smps} SMPs",
                time.as_millis()
            );
        }
        // Light sweeps keep trying the nodes that are left out.
        let is_unfinished = self.is_takeover
            || self.settings.once
            || self.subnet.nodes.iter().any(|it| it.is_stale);
        if self.stands_by() && self.has_learned {
            let pause =
                (self.settings.polling_interval * POLLS_PER_SURVEY).max(time * PAUSES_PER_SURVEY);
            (self.due.retry, self.history.failures_in_a_row) = (Some(self.now + pause), 0);
        } else if outcome.is_err() && is_unfinished {
            self.plan_retry();
            self.history.failures_in_a_row += 1;
        } else {
            self.history.failures_in_a_row = 0;
        }
        (self.history.ended, self.history.is_up) = (Some(self.now), outcome.is_ok());
        self.plan_light_sweep();
        (self.changes.outcome, self.changes.status) = (Some(outcome), true);
    }
}
