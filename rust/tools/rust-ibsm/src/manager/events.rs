// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Telling the log and the subscribers what has happened.

use super::Manager;
use crate::{
    census::Census,
    group_spec::Gid,
    log_limit::Topic,
    pkey_table::PKeyTable,
    sa::{Event, Subject},
    subnet::{Lid, PortId},
    sweep::State,
};
use log::Level;
use mad_port::attribute::Data;
use std::{mem, time::Instant};

impl Manager {
    pub(super) fn log(&mut self, topic: Topic, level: Level, line: &str) {
        self.log_limit.log(topic, level, line, self.now);
    }

    pub(super) fn note_violation(&mut self, line: &str) {
        self.history.key_violations += 1;
        self.log(Topic::KeyViolations, Level::Warn, line);
    }

    fn publish(&mut self, event: Event) {
        if !self.store.subscriptions.is_empty() && !self.reports.add(event, self.now) {
            let line = "events come faster than subscribers take them, and some are dropped";
            self.log(Topic::Faults, Level::Warn, line);
        }
    }

    fn publish_own(&mut self, what: (Subject, bool), subject: (Gid, Lid), pkeys: PKeyTable) {
        let issuer = (self.parameters.gid(self.guid), self.subnet.local_lid());
        self.publish(Event::of_sa(issuer, what, subject, pkeys));
    }

    pub(super) fn publish_trap(&mut self, issuer: PortId, trap: &Data) {
        let port = &self.subnet[issuer];
        let pkeys = port.pkeys.clone().unwrap_or_default();
        self.publish(Event::of_trap(trap, self.parameters.gid(port.guid), pkeys));
    }

    /// After a master's sweep. The first has nothing to compare with.
    pub(super) fn take_census(&mut self, started: Instant) {
        let census = Census::of(&self.subnet);
        let changes = self.census.take().map(|it| census.since(&it));
        self.census = Some(census);
        for change in changes.into_iter().flatten() {
            let level = if change.has_come {
                Level::Info
            } else {
                Level::Warn
            };
            self.log(Topic::Changes, level, &change.line);
            if let Some(port) = change.end_port {
                let subject = (self.parameters.gid(port.guid), port.lid);
                self.publish_own((Subject::Port, change.has_come), subject, port.pkeys);
            }
        }
        // On a subnet that is never at rest, these at least have been seen to.
        self.reports.release(started);
    }

    pub(super) fn send_reports(&mut self) {
        for (record, has_come) in mem::take(&mut self.groups.news) {
            let spec = record.spec();
            let pkeys = PKeyTable::from_iter([spec.pkey]);
            self.publish_own((Subject::Group, has_come), (record.group, spec.mlid), pkeys);
        }
        for (alias, port, has_come) in mem::take(&mut self.store.aliases.news) {
            if let Some(port) = self
                .subnet
                .by_port_guid
                .get(&port)
                .map(|&it| &self.subnet[it])
            {
                let subject = (self.parameters.gid(alias), port.lid);
                let pkeys = port.pkeys.clone().unwrap_or_default();
                self.publish_own((Subject::Port, has_come), subject, pkeys);
            }
        }
        // A subscriber asks at once about what it hears, so the sweep for that comes first.
        if self.state == State::Idle && !self.due.heavy_sweep {
            self.reports.release(self.now);
        }
        if self.is_routed {
            let subscriptions = &mut self.store.subscriptions;
            self.reports
                .send(&self.subnet, subscriptions, self.now, &mut self.out);
        }
        for line in self.log_limit.expire(self.now) {
            log::warn!("{line}");
        }
    }
}
