// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The manager: MADs and the time go in, and MADs come out.
//!
//! `steps` runs the sweep, `answers` takes what comes back, and `requests` serves other nodes.

mod answers;
mod requests;
mod status;
mod steps;
#[cfg(test)]
mod tests;

use crate::{
    attributes::SmInfo,
    discovery::Discovery,
    election::{self, Rival},
    lids::Remembered,
    multicast::{Groups, Masks},
    routing::Router,
    settings::Settings,
    subnet::{Guid, NodeId, PortId, Subnet},
    sweep::{State, Stepping},
    tables::Tables,
    traps::Traps,
    wire::{Purpose, Wire},
};
use mad_port::{
    smp::{class, method, Header, Smp},
    Batch, Envelope,
};
use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};
use zerocopy::{FromBytes, FromZeros};

/// What is to be done as soon as the sweep is idle.
#[derive(Default)]
struct Due {
    heavy_sweep: bool,
    /// That sweep takes nothing on trust.
    full_sweep: bool,
    light_sweep: Option<Instant>,
    retry: Option<Instant>,
    poll: Option<Instant>,
}

/// A standby's master.
struct Watched {
    rival: Rival,
    misses: u32,
}

/// What the daemon has yet to write or act on.
#[derive(Default)]
pub struct News {
    pub lids: bool,
    pub status: bool,
    /// A heavy sweep has ended, with the subnet up or else with why not.
    pub outcome: Option<Result<(), String>>,
}

/// The heavy sweep that is under way, or was last.
#[derive(Default)]
struct Progress {
    started: Option<Instant>,
    smps_before: u64,
    walks: u32,
    has_asked_rivals: bool,
    failed_sets: u32,
    problems: Vec<String>,
}

#[derive(Default)]
struct History {
    heavy_sweeps: u64,
    light_sweeps: u64,
    /// The time and the SMPs of the last heavy sweep, and what it found wrong.
    last: (Duration, u64),
    problems: Vec<String>,
    failures_in_a_row: u32,
    queries: u64,
    bad_mads: u64,
}

pub struct Manager {
    settings: Settings,
    now: Instant,
    pub out: Batch,
    pub news: News,
    pub stepping: Stepping,

    state: State,
    role: election::State,
    due: Due,
    progress: Progress,
    history: History,
    wire: Wire,

    guid: Guid,
    rivals: Vec<Rival>,
    watched: Option<Watched>,
    /// Since when another master has been expected to hand over.
    awaiting_handover: Option<Instant>,
    /// The subnet has been another master's, whose LIDs stay.
    inherits: bool,
    /// Who has handed over since the last election. Its answer as master may be from before that.
    predecessor: Option<Guid>,

    discovery: Discovery,
    pub subnet: Subnet,
    pub lids: Remembered,
    router: Router,
    pub tables: Tables,
    tree: HashMap<NodeId, (u8, PortId)>,
    /// Whether the tables and the tree are those of `subnet`.
    is_routed: bool,
    groups: Groups,
    traps: Traps,
    /// Queries that came while it was not.
    deferred: VecDeque<(Envelope, Vec<u8>)>,
}

impl Manager {
    /// `guid` is the port's, which a master may ask for before the first sweep has found it.
    /// `agent` is the one for directed routes.
    pub fn new(
        settings: Settings,
        guid: Guid,
        agent: u32,
        lids: Remembered,
        roots: Vec<Guid>,
        now: Instant,
    ) -> Self {
        Self {
            now,
            out: Batch::default(),
            news: News {
                status: true,
                ..News::default()
            },
            stepping: if settings.step {
                Stepping::Break
            } else {
                Stepping::Continuous
            },
            state: State::Init,
            role: election::State::Discovering,
            due: Due::default(),
            progress: Progress::default(),
            history: History::default(),
            wire: Wire::new(agent, &settings),
            guid,
            rivals: Vec::new(),
            watched: None,
            awaiting_handover: None,
            inherits: false,
            predecessor: None,
            discovery: Discovery::default(),
            subnet: Subnet::default(),
            lids,
            router: Router::new(settings.routing_engine, roots),
            tables: Tables::default(),
            tree: HashMap::new(),
            is_routed: false,
            groups: Groups::default(),
            traps: Traps::default(),
            deferred: VecDeque::new(),
            settings,
        }
    }

    fn is_master(&self) -> bool {
        self.role == election::State::Master
    }

    pub fn stands_by(&self) -> bool {
        self.role == election::State::Standby
    }

    /// Without the key.
    fn own_info(&self) -> SmInfo {
        let mut info = SmInfo::new_zeroed();
        info.guid.set(self.guid);
        // A standby takes a master whose count stands still for dead.
        info.activity
            .set((self.wire.sent + self.history.queries) as u32);
        info.set_priority(self.settings.priority);
        info.set_state(self.role as u8);
        info
    }

    /// Returns false if the signal is out of place.
    fn elect(&mut self, signal: election::Signal) -> bool {
        let Some(role) = self.role.after(signal) else {
            return false;
        };
        if role != self.role {
            log::info!(
                "now {}, after {signal:?}",
                election::State::name(role as u8)
            );
        }
        self.inherits |= role == election::State::Standby;
        (self.role, self.news.status) = (role, true);
        true
    }

    pub fn multicast_masks(&self) -> Masks {
        self.groups.masks(&self.subnet, &self.tree)
    }

    pub fn sweep_afresh(&mut self) {
        (self.due.heavy_sweep, self.due.full_sweep) = (true, true);
    }

    /// It logs only the first few and then ever more rarely, since a node may send any number.
    fn note_bad_mad(&mut self, envelope: &Envelope, what: &str) {
        self.history.bad_mads += 1;
        if self.history.bad_mads.is_power_of_two() {
            let (lid, count) = (envelope.lid.get(), self.history.bad_mads);
            log::warn!("ignored {what} from LID {lid}; {count} bad MADs so far");
        }
    }

    pub fn receive(&mut self, envelope: Envelope, mad: &[u8], now: Instant) {
        self.now = now;
        let Ok((header, _)) = Header::read_from_prefix(mad) else {
            return self.note_bad_mad(&envelope, "a MAD without a header");
        };
        let is_answer = header.method & method::RESPONSE != 0;
        match (header.class, Smp::read_from_bytes(mad)) {
            (class::DIRECTED, _) if envelope.status != 0 && !is_answer => {
                self.wire.timed_out(header.transaction.get())
            }
            _ if envelope.status != 0 => {}
            (class::ADMINISTRATION, _) if !is_answer => self.take_query(envelope, mad),
            (class::DIRECTED, Ok(smp)) if is_answer => self.wire.answered(&smp),
            (class::DIRECTED | class::LID_ROUTED, Ok(smp)) if !is_answer => {
                self.take_request(envelope, smp)
            }
            _ => self.note_bad_mad(&envelope, "a MAD of the wrong class or size"),
        }
    }

    fn send(&mut self) {
        let discovery = &self.discovery;
        self.wire
            .send(self.now, &mut self.out, |request| match request.purpose {
                Purpose::Discovery(question) => discovery.wants(question),
                _ => true,
            });
    }

    /// Does all that can be done now. Returns when it next needs to be called, if nothing arrives.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        self.now = now;
        self.wire.expire(now);
        loop {
            while let Some((request, answer)) = self.wire.next_finished() {
                self.take_answer(&request, answer);
            }
            self.run_timers();
            self.serve_deferred();
            self.send();
            if !self.step() {
                break;
            }
        }
        // Deciding that there is no step to take can be what asks something.
        self.send();
        let timers = [
            self.wire.deadline(),
            self.due.light_sweep,
            self.due.retry,
            self.due.poll,
        ];
        timers
            .into_iter()
            .flatten()
            .chain(self.traps.unhealthy.values().copied())
            .filter(|&it| it > now)
            .min()
    }
}
