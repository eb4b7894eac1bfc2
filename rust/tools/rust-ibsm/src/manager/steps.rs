// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What each state of the sweep does, and which signal it gives.

use super::{Manager, Progress, Watched};
use crate::{
    administration::Member,
    attributes::SmInfo,
    discovery::{Discovery, Walk},
    election::{self, Rival, Verdict},
    lids,
    ports::Ports,
    sweep::{Signal, State, Stepping, Task},
    wire::{Purpose, Request},
};
use mad_port::{
    attribute::{capability, port_state, NodeInfo, PortInfo, SwitchInfo},
    Route,
};
use std::{mem, time::Duration};

/// A subnet that keeps changing is configured as it was last seen.
const MOST_WALKS: u32 = 2;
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
                (self.stepping, self.news.status) = (Stepping::Break, true);
                log::Level::Info
            }
        };
        log::log!(level, "{:?} on {signal:?}: {next:?}", self.state);
        self.state = next;
        self.enter();
        true
    }

    fn signal(&mut self) -> Option<Signal> {
        use election::State::{NotActive, Standby};
        let is_settled = self.wire.is_idle();
        let settled = is_settled.then_some(Signal::NoPendingTransactions);
        let is_deposed = matches!(self.role, Standby | NotActive);
        match self.state {
            State::Standby => (!is_deposed && is_settled).then_some(Signal::ExitStandby),
            State::LostNegotiation | State::SweepLightWait | State::Wait(_) => settled,
            State::MasterOrHigherSmDetected => Some(Signal::Done),
            _ if is_deposed => Some(Signal::LostSmNegotiation),
            State::Init => Some(Signal::Sweep),
            State::Idle if !is_settled => None,
            State::Idle if self.due.heavy_sweep => Some(Signal::ChangeDetected),
            State::Idle if self.groups.has_changed && self.is_routed => {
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
                self.end_sweep(Err("the local port has no link".into()));
                Some(Signal::Done)
            }
            State::SweepHeavySelf => settled,
            State::SweepHeavySubnet => settled.and_then(|_| self.after_walk()),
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
            State::Init => self.forget_subnet(),
            State::SweepLight => self.sweep_lightly(),
            State::SweepHeavySelf => self.begin_walk(),
            State::SweepHeavySubnet => {
                Walk {
                    it: &mut self.discovery,
                    last: &self.subnet,
                    wire: &mut self.wire,
                }
                .set_out();
            }
            State::Start(task) => self.start(task),
            State::SubnetUp => self.end_sweep(match self.progress.failed_sets {
                0 => Ok(()),
                count => Err(format!("{count} requests failed")),
            }),
            State::LostNegotiation | State::MasterOrHigherSmDetected => self.wire.clear(),
            State::Standby => {
                self.forget_subnet();
                self.due.poll = Some(self.now + self.settings.polling_interval);
            }
            State::Idle => self.news.status = true,
            State::SweepLightWait | State::Wait(_) | State::Done(_) => {}
        }
    }

    /// Another master may have changed anything.
    pub(super) fn forget_subnet(&mut self) {
        (self.subnet, self.tables, self.groups, self.due) = Default::default();
        (self.is_routed, self.awaiting_handover) = (false, None);
        self.progress = Progress::default();
        self.deferred.clear();
    }

    pub(super) fn run_timers(&mut self) {
        let now = self.now;
        let has_healed = self.traps.heal(now);
        if has_healed || (self.state == State::Idle && self.due.retry.is_some_and(|it| it <= now)) {
            self.due.heavy_sweep = true;
        }
        let may_poll = self.stands_by() && self.wire.is_idle();
        if let Some(watched) = &self.watched {
            if self.due.poll.take_if(|it| may_poll && *it <= now).is_some() {
                let poll = Request::set(Purpose::Poll, watched.rival.route, 0, &self.own_info());
                self.wire.push(Request {
                    is_set: false,
                    ..poll
                });
                self.due.poll = Some(now + self.settings.polling_interval);
            }
        }
    }

    fn plan_light_sweep(&mut self) {
        let interval = Some(self.settings.sweep_interval).filter(|it| !it.is_zero());
        self.due.light_sweep = interval.map(|it| self.now + it);
    }

    fn ask_rivals(&mut self) {
        self.rivals.clear();
        for (id, _, info) in self
            .subnet
            .end_ports()
            .filter(|it| Some(it.0) != self.subnet.local)
        {
            if let Some(route) = self
                .subnet
                .route_to(id)
                .filter(|_| info.has(capability::IS_SM))
            {
                self.wire
                    .push(Request::get::<SmInfo>(Purpose::Rival, route, 0));
            }
        }
    }

    fn sweep_lightly(&mut self) {
        self.history.light_sweeps += 1;
        self.plan_light_sweep();
        let (subnet, wire) = (&self.subnet, &mut self.wire);
        let local = subnet.local.map_or(0, |it| it.number);
        wire.push(Request::get::<PortInfo>(
            Purpose::LightLocal,
            Route::LOCAL,
            local.into(),
        ));
        for (_, node) in subnet.switches() {
            wire.push(Request::get::<SwitchInfo>(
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
                wire.push(Request::get::<NodeInfo>(Purpose::LightProbe, route, 0));
            }
        }
        self.ask_rivals();
    }

    fn begin_walk(&mut self) {
        if self.progress.started.is_none() {
            self.progress = Progress {
                started: Some(self.now),
                smps_before: self.wire.sent,
                ..Progress::default()
            };
        }
        (self.progress.walks, self.progress.has_asked_rivals) = (self.progress.walks + 1, false);
        (self.due.heavy_sweep, self.due.retry) = (false, None);
        let is_full = mem::take(&mut self.due.full_sweep);
        if is_full {
            (self.tables, self.is_routed) = (Default::default(), false);
        }
        self.discovery = Discovery::begin(!is_full, self.is_master(), &mut self.wire);
    }

    fn after_walk(&mut self) -> Option<Signal> {
        if !mem::replace(&mut self.progress.has_asked_rivals, true) {
            self.discovery.finish();
            (self.subnet, self.is_routed) = (mem::take(&mut self.discovery.found), false);
            if self.discovery.was_disturbed && self.progress.walks < MOST_WALKS {
                return Some(Signal::ChangeDetected);
            }
            self.progress.problems.append(&mut self.discovery.problems);
            self.ask_rivals();
            if !self.wire.is_idle() {
                return None;
            }
        }
        self.decide()
    }

    pub(super) fn order(&mut self, purpose: Purpose, rival: &Rival, signal: election::Signal) {
        let mut own = self.own_info();
        own.key.set(self.settings.sm_key);
        if signal == election::Signal::Acknowledge {
            // It comes from the standby that took the handover.
            own.set_state(election::State::Standby as u8);
        }
        self.wire
            .push(Request::set(purpose, rival.route, signal as u32, &own));
    }

    fn decide(&mut self) -> Option<Signal> {
        let name = |it: &Rival| {
            format!(
                "the manager {:#018x} with priority {}",
                it.info.guid.get(),
                it.info.priority()
            )
        };
        let predecessor = self.predecessor.take();
        for rival in &mut self.rivals {
            if Some(rival.info.guid.get()) == predecessor {
                rival.info.set_state(election::State::Standby as u8);
            }
        }
        match election::verdict(&self.own_info(), &self.rivals) {
            Verdict::StandBy(rival) => {
                self.elect(election::Signal::MasterOrHigherSmDetected);
                self.watched = Some(Watched { rival, misses: 0 });
                self.end_sweep(Err(format!("{} goes first", name(&rival))));
                return Some(Signal::MasterOrHigherSmDetected);
            }
            Verdict::HandOver(rival) => {
                log::info!("handing over to {}", name(&rival));
                // If it refuses or is silent, the next decision is made without it.
                self.rivals.retain(|it| *it != rival);
                self.watched = Some(Watched { rival, misses: 0 });
                self.order(Purpose::Handover, &rival, election::Signal::Handover);
                return None;
            }
            Verdict::AwaitHandover(rival) => {
                let patience = self.settings.polling_interval * self.settings.polling_retries;
                if self.now < *self.awaiting_handover.get_or_insert(self.now) + patience {
                    self.elect(election::Signal::WaitForHandover);
                    self.end_sweep(Err(format!(
                        "{} is master too, and should hand over",
                        name(&rival)
                    )));
                    return Some(Signal::Done);
                }
                self.progress.problems.push(format!(
                    "{} is master too, and does not hand over",
                    name(&rival)
                ));
            }
            Verdict::Rule => self.awaiting_handover = None,
        }
        self.elect(election::Signal::DiscoveryCompleted);
        // Now that it may clear them, so that they do not hide later changes.
        self.due.heavy_sweep |= self.discovery.left_changes;
        self.watched = None;
        Some(Signal::NoPendingTransactions)
    }

    fn assign_lids(&mut self) {
        self.tables.prune(&self.subnet);
        self.groups.prune(&self.subnet);
        if self.groups.by_gid.is_empty() {
            self.groups
                .create(Member::broadcast(&self.settings), true, &self.subnet);
        }
        let before = self.lids.clone();
        for port in lids::assign(
            &mut self.subnet,
            &mut self.lids,
            self.settings.lmc,
            mem::take(&mut self.inherits),
        ) {
            self.progress
                .problems
                .push(format!("no LID is left for {}", self.subnet.name(port)));
        }
        self.news.lids |= self.lids != before;
    }

    fn route(&mut self) {
        let (subnet, unhealthy) = (&self.subnet, &self.traps.unhealthy);
        let is_unhealthy = |it: crate::subnet::PortId| {
            unhealthy.contains_key(&(subnet[it.node].guid(), it.number))
        };
        let mut routes = self
            .router
            .route(subnet, is_unhealthy, |it| self.tables.unicast(it));
        for (id, table) in routes.tables {
            let life = self.settings.packet_life_time;
            routes.problems.extend(self.tables.write_unicast(
                &mut self.wire,
                id,
                &subnet[id],
                table,
                life,
            ));
        }
        self.progress.problems.append(&mut routes.problems);
        (self.tree, self.is_routed) = (routes.tree, true);
    }

    fn ports(&mut self) -> Ports<'_> {
        Ports {
            subnet: &self.subnet,
            settings: &self.settings,
            wire: &mut self.wire,
        }
    }

    fn start(&mut self, task: Task) {
        match task {
            Task::SetSmUcastLid => {
                self.assign_lids();
                self.ports().set_addresses(true);
            }
            Task::SetSubnetUcastLids => self.ports().set_addresses(false),
            Task::SetUcastTables => self.route(),
            Task::SetMcastTables | Task::ProcessRequest => {
                self.groups.has_changed = false;
                let masks = self.multicast_masks();
                self.tables.write_multicast(
                    &mut self.wire,
                    &self.subnet,
                    &masks,
                    self.groups.extent,
                );
            }
            Task::SetLinkPorts => self.ports().set_parameters(),
            Task::SetArmed => self.ports().raise(port_state::ARMED),
            Task::SetActive => self.ports().raise(port_state::ACTIVE),
        }
    }

    pub(super) fn plan_retry(&mut self) {
        let pause = FIRST_RETRY * 2u32.pow(self.history.failures_in_a_row.min(8));
        self.due.retry = Some(self.now + pause.min(LONGEST_RETRY));
    }

    fn end_sweep(&mut self, outcome: Result<(), String>) {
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
            self.wire.sent - smps_before,
        );
        (self.history.last, self.history.problems) = ((time, smps), problems);
        self.history.heavy_sweeps += 1;
        if outcome.is_ok() {
            let (switches, adapters) = self.census();
            log::info!(
                "SUBNET UP: {switches} switches and {adapters} adapter ports, \
                 in {} ms and {smps} SMPs",
                time.as_millis()
            );
            self.history.failures_in_a_row = 0;
        } else {
            self.plan_retry();
            self.history.failures_in_a_row += 1;
        }
        self.plan_light_sweep();
        (self.news.outcome, self.news.status) = (Some(outcome), true);
    }
}
