// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Dealing with other managers: asking them, polling a master, and handing over.

use super::{Manager, Watched};
use crate::{
    attributes::{Notice, SmInfo},
    election::{self, Rival, Verdict},
    subnet::PortId,
    sweep::{Signal, State},
    wire::{Answer, Purpose, Request},
};
use mad_port::{
    attribute::{capability, Attribute},
    smp::{method, status, Smp},
    Envelope, Route,
};
use std::mem;
use zerocopy::{big_endian::U16, IntoBytes};

impl Manager {
    pub(super) fn lid_of(&self, rival: &Rival) -> Option<U16> {
        let port = self.subnet.by_port_guid.get(&rival.info.guid.get())?;
        Some(self.subnet[*port].info?.lid)
    }

    pub(super) fn has_manager(&self, port: PortId) -> bool {
        let port = &self.subnet[port];
        port.info.is_some_and(|it| it.has(capability::IS_SM)) || self.callers.contains(&port.guid)
    }

    /// The question says who asks, unless we are only passing through.
    fn ask(&mut self, purpose: Purpose, route: Route) {
        let mut request = Request::get::<SmInfo>(purpose, route, 0);
        if !self.settings.plan && !self.settings.once {
            request.data = self.own_info().to_data();
        }
        self.wire.push(request);
    }

    pub(super) fn ask_rivals(&mut self) {
        self.rivals.clear();
        let others = self
            .subnet
            .end_ports()
            .filter(|it| Some(it.0) != self.subnet.local);
        let managers = others.filter(|it| self.has_manager(it.0));
        for (id, route) in
            Vec::from_iter(managers.filter_map(|it| Some((it.0, self.subnet.route_to(it.0)?))))
        {
            self.ask(Purpose::Rival(self.subnet[id].guid), route);
        }
    }

    pub(super) fn take_rival(&mut self, mut rival: Rival) {
        if Some(rival.info.guid.get()) == self.predecessor && rival.is(election::State::Master) {
            rival.info.set_state(election::State::Standby as u8);
        }
        if rival.info.key.get() != self.settings.sm_key {
            let problem = format!(
                "the manager {:#018x} has another SM_Key",
                rival.info.guid.get()
            );
            if !self.progress.problems.contains(&problem) {
                self.progress.problems.push(problem);
            }
            // A newcomer leaves it its subnet, but nobody hands it one: that shows it our key.
            if self.is_master() || !rival.is(election::State::Master) {
                return;
            }
        }
        let verdict = election::verdict(&self.own_info(), &[rival]);
        self.due.heavy_sweep |= self.state == State::SweepLight && verdict != Verdict::Rule;
        self.rivals.push(rival);
    }

    fn watch(&mut self, rival: Rival) {
        let same = self
            .watched
            .take()
            .filter(|it| it.rival.info.guid == rival.info.guid);
        let is_nudged = same.is_some_and(|it| it.is_nudged);
        self.watched = Some(Watched {
            rival,
            misses: 0,
            is_polled: false,
            is_nudged,
        });
        self.due.poll = Some(self.now + self.settings.polling_interval);
    }

    pub(super) fn poll_if_due(&mut self) {
        let is_due =
            self.role == election::State::Standby && self.due.poll.is_some_and(|it| it <= self.now);
        if let Some(watched) = self.watched.as_mut().filter(|it| is_due && !it.is_polled) {
            watched.is_polled = true;
            let route = watched.rival.route;
            self.ask(Purpose::Poll, route);
            self.due.poll = Some(self.now + self.settings.polling_interval);
        }
    }

    pub(super) fn take_poll(&mut self, answer: Answer) {
        let own = self.own_info();
        let Some(watched) = &mut self.watched else {
            return;
        };
        watched.is_polled = false;
        let found = answer.ok().map(|data| Rival {
            info: SmInfo::from_data(&data),
            ..watched.rival
        });
        match found.filter(|it| it.info.guid == watched.rival.info.guid) {
            Some(rival) if rival.goes_before(&own) => {
                // There may be a new master to learn from.
                self.due.heavy_sweep |= rival.info.state() != watched.rival.info.state();
                (watched.rival, watched.misses) = (rival, 0);
            }
            // It has stepped down, so there is another master to find.
            Some(_) => watched.misses = u32::MAX,
            None => {
                watched.misses += 1;
                log::warn!(
                    "the master has not answered {} of {} polls",
                    watched.misses,
                    self.settings.polling_retries
                );
            }
        }
        if watched.misses >= self.settings.polling_retries
            && self.elect(election::Signal::PollingTimeout)
        {
            self.watched = None;
            self.start_over();
        }
        self.news.status = true;
    }

    /// Has a master that we outrank look at us, which it might not do before its next sweep.
    fn nudge(&mut self, master: &Rival) {
        let Some((lid, local)) = self.lid_of(master).zip(self.subnet.local_info()) else {
            return;
        };
        if lid != 0 && local.lid != 0 {
            let mut trap = Smp::lid_routed(method::TRAP, Notice::ID, 0);
            trap.header.transaction.set(self.wire.sent);
            (trap.m_key, trap.data) = (
                self.settings.m_key.into(),
                Notice::of_priority(&local).to_data(),
            );
            let envelope = Envelope {
                id: self.agents.lid_routed,
                lid,
                ..Envelope::default()
            };
            self.out.push(envelope, trap.as_bytes());
        }
    }

    fn order(&mut self, purpose: Purpose, rival: &Rival, signal: election::Signal) {
        let mut own = self.own_info();
        own.key.set(self.settings.sm_key);
        if signal == election::Signal::Acknowledge {
            // It comes from the standby that took the handover.
            own.set_state(election::State::Standby as u8);
        }
        self.wire
            .push(Request::set(purpose, rival.route, signal as u32, &own));
    }

    /// Returns the status of the answer.
    pub(super) fn take_order(&mut self, sender: &SmInfo, modifier: u32) -> u16 {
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
                .watched
                .iter()
                .map(|it| it.rival)
                .chain(self.rivals.iter().copied());
            if let Some(rival) = known.find(|it| it.info.guid == sender.guid) {
                self.order(
                    Purpose::Acknowledgement,
                    &rival,
                    election::Signal::Acknowledge,
                );
            }
        }
        0
    }

    pub(super) fn step_down(&mut self) {
        self.elect(election::Signal::HandoverSent);
        (self.subnet, self.groups, self.deferred) = Default::default();
        (self.has_ruled, self.awaiting_handover) = (false, None);
        // Its heir's groups are not known yet, but ours stand in for them.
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

    fn stand_by(&mut self, rival: Rival) -> Option<Signal> {
        self.elect(election::Signal::MasterOrHigherSmDetected);
        self.watch(rival);
        let is_heir =
            self.shown_role() == election::State::Standby && !rival.outranks(&self.own_info());
        if is_heir
            && self
                .watched
                .as_mut()
                .is_some_and(|it| !mem::replace(&mut it.is_nudged, true))
        {
            self.nudge(&rival);
        }
        self.leave_alone(format!("{rival} goes first"))
    }

    /// `None` while a handover is on its way.
    pub(super) fn decide(&mut self) -> Option<Signal> {
        self.predecessor = None;
        if !self.obstacles.is_empty() {
            self.elect(election::Signal::Obstructed);
        }
        match election::verdict(&self.own_info(), &self.rivals) {
            _ if self.settings.plan => return self.leave_alone("it only plans".into()),
            Verdict::StandBy(rival) => return self.stand_by(rival),
            // Only polls decide that the master is gone.
            _ if self.stands_by() => return self.leave_alone("the master was not found".into()),
            _ if !self.obstacles.is_empty() => {
                return self.leave_alone("it does not take the subnet, unless with --force".into())
            }
            Verdict::HandOver(rival) => {
                log::info!("handing over to {rival}");
                // If it refuses or is silent, the next decision is made without it.
                self.rivals.retain(|it| *it != rival);
                self.watch(rival);
                self.order(Purpose::Handover, &rival, election::Signal::Handover);
                return None;
            }
            Verdict::AwaitHandover(rival) => {
                let patience = self.settings.polling_interval * self.settings.polling_retries;
                let is_over =
                    self.now >= *self.awaiting_handover.get_or_insert(self.now) + patience;
                if !is_over {
                    self.elect(election::Signal::WaitForHandover);
                    self.nudge(&rival);
                    self.is_takeover = true;
                    self.end_sweep(Err(format!("{rival} is master too, and should hand over")));
                    return Some(Signal::Done);
                }
                self.progress
                    .problems
                    .push(format!("{rival} is master too, and does not hand over"));
            }
            Verdict::Rule => self.awaiting_handover = None,
        }
        self.elect(election::Signal::DiscoveryCompleted);
        // Now that it may clear them, so that they do not hide later changes.
        self.due.heavy_sweep |= self.discovery.left_changes;
        (self.watched, self.plan) = (None, None);
        (self.has_ruled, self.is_candidate) = (true, true);
        Some(Signal::NoPendingTransactions)
    }
}
