// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Dealing with other managers: asking them, polling a master, and handing over.

use super::{Manager, PolledMaster};
use crate::{
    attributes::{Notice, SmInfo},
    election::{self, RemoteSm, Verdict},
    smp_queue::{Answer, Purpose, Request},
    subnet::PortId,
    sweep::{Signal, State},
};
use mad_port::{
    attribute::{capability, Attribute},
    smp::{method, status, Smp},
    Route, UmadHeader,
};
use std::mem;
use zerocopy::{big_endian::U16, IntoBytes};

impl Manager {
    pub(super) fn lid_of(&self, remote_sm: &RemoteSm) -> Option<U16> {
        let port = self.subnet.by_port_guid.get(&remote_sm.info.guid.get())?;
        Some(self.subnet[*port].info?.lid)
    }

    pub(super) fn has_manager(&self, port: PortId) -> bool {
        let port = &self.subnet[port];
        port.info.is_some_and(|it| it.has(capability::IS_SM))
            || self.requesting_sms.contains(&port.guid)
    }

    /// The question says who asks, unless we are only passing through.
    fn ask(&mut self, purpose: Purpose, route: Route) {
        let mut request = Request::get::<SmInfo>(purpose, route, 0);
        if !self.settings.plan && !self.settings.once {
            request.data = self.own_info().to_data();
        }
        self.smp_queue.push(request);
    }

    pub(super) fn ask_remote_sms(&mut self) {
        self.remote_sms.clear();
        let others = self
            .subnet
            .end_ports()
            .filter(|it| Some(it.0) != self.subnet.local);
        let managers = others.filter(|it| self.has_manager(it.0));
        for (id, route) in
            Vec::from_iter(managers.filter_map(|it| Some((it.0, self.subnet.route_to(it.0)?))))
        {
            self.ask(Purpose::RemoteSm(self.subnet[id].guid), route);
        }
    }

    pub(super) fn take_remote_sm(&mut self, mut remote_sm: RemoteSm) {
        if Some(remote_sm.info.guid.get()) == self.predecessor
            && remote_sm.is(election::State::Master)
        {
            remote_sm.info.set_state(election::State::Standby as u8);
        }
        if remote_sm.info.key.get() != self.settings.sm_key {
            let problem = format!(
                "the manager {:#018x} has another SM_Key",
                remote_sm.info.guid.get()
            );
            if !self.progress.problems.contains(&problem) {
                self.progress.problems.push(problem);
            }
            // A newcomer leaves it its subnet, but nobody hands it one: that shows it our key.
            if self.is_master() || !remote_sm.is(election::State::Master) {
                return;
            }
        }
        let verdict = election::verdict(&self.own_info(), &[remote_sm]);
        self.due.heavy_sweep |= self.state == State::SweepLight && verdict != Verdict::BeMaster;
        self.remote_sms.push(remote_sm);
    }

    fn watch(&mut self, remote_sm: RemoteSm) {
        let same = self
            .polled_master
            .take()
            .filter(|it| it.remote_sm.info.guid == remote_sm.info.guid);
        let has_had_trap = same.is_some_and(|it| it.has_had_trap);
        self.polled_master = Some(PolledMaster {
            remote_sm,
            misses: 0,
            is_polled: false,
            has_had_trap,
        });
        self.due.poll = Some(self.now + self.settings.polling_interval);
    }

    pub(super) fn poll_if_due(&mut self) {
        let is_due =
            self.role == election::State::Standby && self.due.poll.is_some_and(|it| it <= self.now);
        if let Some(polled_master) = self
            .polled_master
            .as_mut()
            .filter(|it| is_due && !it.is_polled)
        {
            polled_master.is_polled = true;
            let route = polled_master.remote_sm.route;
            self.ask(Purpose::Poll, route);
            self.due.poll = Some(self.now + self.settings.polling_interval);
        }
    }

    pub(super) fn take_poll(&mut self, answer: Answer) {
        let own = self.own_info();
        let Some(polled_master) = &mut self.polled_master else {
            return;
        };
        polled_master.is_polled = false;
        let found = answer.ok().map(|data| RemoteSm {
            info: SmInfo::from_data(&data),
            ..polled_master.remote_sm
        });
        match found.filter(|it| it.info.guid == polled_master.remote_sm.info.guid) {
            Some(remote_sm) if remote_sm.goes_before(&own) => {
                // There may be a new master to learn from.
                self.due.heavy_sweep |=
                    remote_sm.info.state() != polled_master.remote_sm.info.state();
                (polled_master.remote_sm, polled_master.misses) = (remote_sm, 0);
            }
            // It has stepped down, so there is another master to find.
            Some(_) => polled_master.misses = u32::MAX,
            None => {
                polled_master.misses += 1;
                log::warn!(
                    "the master has not answered {} of {} polls",
                    polled_master.misses,
                    self.settings.polling_retries
                );
            }
        }
        if polled_master.misses >= self.settings.polling_retries
            && self.elect(election::Signal::PollingTimeout)
        {
            self.polled_master = None;
            self.start_over();
        }
        self.changes.status = true;
    }

    /// Has a master that we outrank look at us, which it might not do before its next sweep.
    fn send_trap_144(&mut self, master: &RemoteSm) {
        let Some((lid, local)) = self.lid_of(master).zip(self.subnet.local_info()) else {
            return;
        };
        if lid != 0 && local.lid != 0 {
            let mut trap = Smp::lid_routed(method::TRAP, Notice::ID, 0);
            trap.header.transaction.set(self.smp_queue.sent);
            (trap.m_key, trap.data) = (
                self.settings.m_key.into(),
                Notice::of_priority(&local).to_data(),
            );
            let umad_header = UmadHeader {
                id: self.agents.lid_routed,
                lid,
                ..UmadHeader::default()
            };
            self.out.push(umad_header, trap.as_bytes());
        }
    }

    fn set_sm_info(&mut self, purpose: Purpose, remote_sm: &RemoteSm, signal: election::Signal) {
        let mut own = self.own_info();
        own.key.set(self.settings.sm_key);
        if signal == election::Signal::Acknowledge {
            // It comes from the standby that took the handover.
            own.set_state(election::State::Standby as u8);
        }
        self.smp_queue
            .push(Request::set(purpose, remote_sm.route, signal as u32, &own));
    }

    /// Returns the status of the answer.
    pub(super) fn take_sm_info_set(&mut self, sender: &SmInfo, modifier: u32) -> u16 {
        let is_unfit = !self.is_master() && (self.settings.once || !self.obstacles.is_empty());
        let signal = election::Signal::of_modifier(modifier)
            .filter(|&it| !(is_unfit && it == election::Signal::Handover));
        let Some(signal) = signal.filter(|&it| self.elect(it)) else {
            return status::INVALID_VALUE;
        };
        if signal == election::Signal::Discover {
            self.start_over();
        } else if signal == election::Signal::Handover {
            log::info!("the manager {:#018x} has handed over", sender.guid.get());
            self.start_over();
            (self.predecessor, self.awaiting_handover) = (Some(sender.guid.get()), None);
            let mut known = self
                .polled_master
                .iter()
                .map(|it| it.remote_sm)
                .chain(self.remote_sms.iter().copied());
            if let Some(remote_sm) = known.find(|it| it.info.guid == sender.guid) {
                self.set_sm_info(
                    Purpose::Acknowledgement,
                    &remote_sm,
                    election::Signal::Acknowledge,
                );
            }
        }
        0
    }

    pub(super) fn step_down(&mut self) {
        self.elect(election::Signal::HandoverSent);
        (self.subnet, self.groups, self.census) = Default::default();
        (self.store, self.reports, self.deferred, self.waiting) = Default::default();
        (self.has_been_master, self.awaiting_handover) = (false, None);
        // Its successor's groups are not known yet, but ours stand in for them.
        self.has_learned = true;
        self.start_over();
    }

    fn leave_alone(&mut self, why: String) -> Option<Signal> {
        self.make_plan();
        self.progress
            .problems
            .extend(self.obstacles.iter().cloned());
        self.end_sweep(Err(why));
        Some(Signal::Done)
    }

    fn stand_by(&mut self, remote_sm: RemoteSm) -> Option<Signal> {
        self.elect(election::Signal::MasterOrHigherSmDetected);
        self.watch(remote_sm);
        let is_successor =
            self.shown_role() == election::State::Standby && !remote_sm.outranks(&self.own_info());
        if is_successor
            && self
                .polled_master
                .as_mut()
                .is_some_and(|it| !mem::replace(&mut it.has_had_trap, true))
        {
            self.send_trap_144(&remote_sm);
        }
        self.leave_alone(format!("{remote_sm} goes first"))
    }

    /// `None` while a handover is on its way.
    pub(super) fn decide(&mut self) -> Option<Signal> {
        self.predecessor = None;
        if !self.obstacles.is_empty() {
            self.elect(election::Signal::Obstructed);
        }
        match election::verdict(&self.own_info(), &self.remote_sms) {
            _ if self.settings.plan => return self.leave_alone("it only plans".into()),
            Verdict::StandBy(remote_sm) => return self.stand_by(remote_sm),
            // Only polls decide that the master is gone.
            _ if self.stands_by() => return self.leave_alone("the master was not found".into()),
            _ if !self.obstacles.is_empty() => {
                return self.leave_alone("it does not take the subnet, unless with --force".into())
            }
            Verdict::HandOver(remote_sm) => {
                log::info!("handing over to {remote_sm}");
                // If it refuses or is silent, the next decision is made without it.
                self.remote_sms.retain(|it| *it != remote_sm);
                self.watch(remote_sm);
                self.set_sm_info(Purpose::Handover, &remote_sm, election::Signal::Handover);
                return None;
            }
            Verdict::AwaitHandover(remote_sm) => {
                let timeout = self.settings.polling_interval * self.settings.polling_retries;
                let is_over = self.now >= *self.awaiting_handover.get_or_insert(self.now) + timeout;
                if !is_over {
                    self.elect(election::Signal::WaitForHandover);
                    self.send_trap_144(&remote_sm);
                    self.is_takeover = true;
                    self.end_sweep(Err(format!(
                        "{remote_sm} is master too, and should hand over"
                    )));
                    return Some(Signal::Done);
                }
                self.progress
                    .problems
                    .push(format!("{remote_sm} is master too, and does not hand over"));
            }
            Verdict::BeMaster => self.awaiting_handover = None,
        }
        self.elect(election::Signal::DiscoveryCompleted);
        // Now that it may clear them, so that they do not hide later changes.
        self.due.heavy_sweep |= self.discovery.left_changes;
        (self.polled_master, self.plan) = (None, None);
        (self.has_been_master, self.is_candidate) = (true, true);
        Some(Signal::NoPendingTransactions)
    }
}
