// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The manager: MADs and the time go in, and MADs come out.
//!
//! `steps` runs the sweep. Within it `survey` finds out what the subnet has, `succession` decides
//! whose it is, and `tasks` configures it. `answers` takes what comes back, `requests` serves other
//! nodes, `administration` runs the SA, and `events` tells the log and subscribers what happened.

mod administration;
mod answers;
mod events;
mod links;
mod qos;
mod requests;
#[cfg(test)]
mod simulation;
mod status;
mod steps;
mod succession;
mod survey;
mod tasks;
#[cfg(test)]
mod tests;

use crate::{
    assignments::Assignments,
    attributes::SmInfo,
    census::Census,
    discovery::Discovery,
    election::{self, RemoteSm},
    log_limit::LogLimit,
    multicast::{Groups, Masks},
    parameters::Parameters,
    partitions::policy::Policy,
    plan::Plan,
    qos::policy::Policy as QosPolicy,
    routing::Router,
    sa::{self, Reports, SaClient, Store},
    settings::Settings,
    smp_queue::{Purpose, SmpQueue},
    subnet::{Guid, NodeId, PortId, Subnet},
    sweep::{State, Stepping},
    tables::Tables,
    traps::Traps,
};
use mad_port::{
    smp::{method, Class, Common, Smp},
    Batch, UmadHeader,
};
use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    mem,
    time::{Duration, Instant},
};
use zerocopy::{FromBytes, FromZeros};

/// It is called at least this often, so that a longer gap is a stall.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// A standby may be set to take over after so short a silence.
const SHORTEST_STALL: Duration = Duration::from_secs(2);

/// The port's agent for each class.
#[derive(Clone, Copy, Default)]
pub struct Agents {
    pub directed: u32,
    pub lid_routed: u32,
    pub sa: u32,
}

/// What the files say.
#[derive(Default)]
pub struct SiteFiles {
    pub assignments: Assignments,
    pub policy: Option<Policy>,
    pub qos_policy: Option<QosPolicy>,
    pub roots: Vec<Guid>,
}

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
struct PolledMaster {
    remote_sm: RemoteSm,
    misses: u32,
    is_polled: bool,
    /// It has been told that we outrank it.
    has_had_trap: bool,
}

/// What the daemon has yet to write or act on.
#[derive(Default)]
pub struct Changes {
    pub lids: bool,
    pub adopted: bool,
    pub status: bool,
    /// A heavy sweep has ended, with the subnet up or else with why not.
    pub outcome: Option<Result<(), String>>,
}

/// What the survey is waiting for.
#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Walk,
    Keys,
    Tables,
    RemoteSms,
    SaQueries,
    Verdict,
}

/// The heavy sweep that is under way, or was last.
#[derive(Default)]
struct Progress {
    started: Option<Instant>,
    smps_before: u64,
    walks: u32,
    stage: Stage,
    failed_sets: u32,
    /// The nodes at the far ends of the links that it has taken down.
    retrained: BTreeSet<NodeId>,
    /// The first node whose QoS tables have not been queued.
    next_qos_node: NodeId,
    /// The QoS tables that a plan has found to differ, by port and attribute.
    other_vl_tables: HashSet<(PortId, u16)>,
    problems: Vec<String>,
}

#[derive(Default)]
struct History {
    heavy_sweeps: u64,
    light_sweeps: u64,
    /// The time and the SMPs of the last heavy sweep, and what it found wrong.
    last: (Duration, u64),
    problems: Vec<String>,
    ended: Option<Instant>,
    is_up: bool,
    failures_in_a_row: u32,
    queries: u64,
    refusals: u64,
    key_violations: u64,
    bad_mads: u64,
}

pub struct Manager {
    settings: Settings,
    policy: Option<Policy>,
    qos_policy: Option<QosPolicy>,
    agents: Agents,
    now: Instant,
    stall: Duration,
    pub out: Batch,
    pub changes: Changes,
    pub stepping: Stepping,

    state: State,
    role: election::State,
    due: Due,
    progress: Progress,
    history: History,
    smp_queue: SmpQueue,

    guid: Guid,
    remote_sms: Vec<RemoteSm>,
    polled_master: Option<PolledMaster>,
    /// Since when another master has been expected to hand over.
    awaiting_handover: Option<Instant>,
    /// The ports whose managers have asked for us. They may lack the IsSM bit.
    requesting_sms: BTreeSet<Guid>,
    /// Another manager may have written anything, so the next sweep reads it all and adopts it.
    is_takeover: bool,
    /// It has configured the subnet since it became master, so obstacles no longer stop it.
    has_been_master: bool,
    /// It knows the master's groups.
    has_learned: bool,
    /// It could take the subnet without harm. Until then it tells others that it is not active.
    is_candidate: bool,
    obstacles: Vec<String>,
    sa_client: Option<SaClient>,
    assumed: Vec<String>,
    pub plan: Option<Plan>,
    /// Who has handed over since the last election. Its answer as master may be from before that.
    predecessor: Option<Guid>,

    discovery: Discovery,
    pub subnet: Subnet,
    pub assignments: Assignments,
    parameters: Parameters,
    router: Router,
    pub tables: Tables,
    masks: Masks,
    /// Whether the tables and the masks are those of `subnet`.
    pub is_routed: bool,
    /// Queries that came while it was not.
    deferred: VecDeque<(UmadHeader, Vec<u8>)>,
    /// Those that need tables to be read first.
    waiting: Vec<(UmadHeader, Vec<u8>)>,
    groups: Groups,
    store: Store,
    reports: Reports,
    traps: Traps,
    census: Option<Census>,
    log_limit: LogLimit,
}

impl Manager {
    /// `guid` is the port's, which a master may ask for before the first sweep has found it.
    pub fn new(
        settings: Settings,
        site: SiteFiles,
        guid: Guid,
        agents: Agents,
        now: Instant,
    ) -> Self {
        Self {
            parameters: Parameters::new(&settings, false, &site.assignments.adopted.parameters),
            policy: site.policy,
            qos_policy: site.qos_policy,
            agents,
            now,
            stall: SHORTEST_STALL,
            out: Batch::default(),
            changes: Changes {
                status: true,
                ..Changes::default()
            },
            stepping: if settings.step && !settings.plan {
                Stepping::Break
            } else {
                Stepping::Continuous
            },
            state: State::Init,
            role: election::State::Discovering,
            due: Due::default(),
            progress: Progress::default(),
            history: History::default(),
            smp_queue: SmpQueue::new(agents.directed, &settings),
            guid,
            remote_sms: Vec::new(),
            polled_master: None,
            awaiting_handover: None,
            requesting_sms: BTreeSet::new(),
            is_takeover: true,
            has_been_master: false,
            has_learned: false,
            is_candidate: false,
            obstacles: Vec::new(),
            sa_client: None,
            assumed: Vec::new(),
            plan: None,
            predecessor: None,
            discovery: Discovery::default(),
            subnet: Subnet::default(),
            assignments: site.assignments,
            router: Router::new(settings.routing_engine, site.roots),
            tables: Tables::default(),
            masks: Masks::default(),
            is_routed: false,
            groups: Groups::default(),
            traps: Traps::default(),
            deferred: VecDeque::new(),
            waiting: Vec::new(),
            store: Store::default(),
            reports: Reports::default(),
            census: None,
            log_limit: LogLimit::default(),
            settings,
        }
    }

    fn is_master(&self) -> bool {
        self.role == election::State::Master
    }

    fn stands_by(&self) -> bool {
        matches!(
            self.role,
            election::State::Standby | election::State::NotActive
        )
    }

    /// Whether a master or an obstacle keeps it from the subnet.
    pub fn is_kept_out(&self) -> bool {
        self.stands_by() || !self.obstacles.is_empty()
    }

    fn shown_role(&self) -> election::State {
        match self.is_candidate || self.is_master() {
            true => self.role,
            false => election::State::NotActive,
        }
    }

    /// Without the key.
    fn own_info(&self) -> SmInfo {
        let mut info = SmInfo::new_zeroed();
        info.guid.set(self.guid);
        // A standby takes a master whose count stands still for dead.
        info.activity
            .set((self.smp_queue.sent + self.history.queries) as u32);
        info.set_priority(self.settings.priority);
        info.set_state(self.shown_role() as u8);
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
        (self.role, self.changes.status) = (role, true);
        true
    }

    pub fn multicast_masks(&self) -> &Masks {
        &self.masks
    }

    pub fn sweep_afresh(&mut self) {
        (self.due.heavy_sweep, self.due.full_sweep) = (true, true);
    }

    pub fn set_policy(&mut self, policy: Option<Policy>) {
        self.policy = policy;
    }

    /// Abandons the sweep, and begins one that takes nothing on trust.
    fn start_over(&mut self) {
        self.smp_queue.clear();
        (self.state, self.is_takeover, self.is_routed) = (State::Init, true, false);
        (self.progress, self.sa_client) = Default::default();
        self.polled_master
            .iter_mut()
            .for_each(|it| it.is_polled = false);
        (self.history.is_up, self.changes.status) = (false, true);
    }

    fn distrust(&mut self, why: &str) {
        log::warn!("{why}, so the whole subnet is read again");
        self.start_over();
    }

    fn set_time(&mut self, now: Instant) {
        let before = mem::replace(&mut self.now, now);
        let gap = now.saturating_duration_since(before);
        if gap > self.stall && !self.stands_by() && self.state != State::Init {
            // It may be the sweep or its dumps that take so long, and would again.
            if self.progress.started.is_some() || self.history.ended == Some(before) {
                self.stall *= 2;
            }
            self.distrust(&format!("it has not run for {} s", gap.as_secs()));
        }
    }

    /// It logs only the first few and then ever more rarely, since a node may send any number.
    fn note_bad_mad(&mut self, umad_header: &UmadHeader, what: &str) {
        self.history.bad_mads += 1;
        if self.history.bad_mads.is_power_of_two() {
            let (lid, count) = (umad_header.lid.get(), self.history.bad_mads);
            log::warn!("ignored {what} from LID {lid}; {count} bad MADs so far");
        }
    }

    pub fn receive(&mut self, umad_header: UmadHeader, mad: &[u8], now: Instant) {
        self.set_time(now);
        let Ok((header, _)) = Common::read_from_prefix(mad) else {
            return self.note_bad_mad(&umad_header, "a MAD without a header");
        };
        let is_answer = header.method & method::RESPONSE != 0;
        match (header.class, Smp::read_from_bytes(mad)) {
            (Class::DIRECTED_ROUTE, _) if umad_header.status != 0 && !is_answer => {
                self.smp_queue.timed_out(header.transaction.get())
            }
            (Class::ADMINISTRATION, _)
                if header.method & !method::RESPONSE == sa::method::REPORT =>
            {
                let (transaction, all) = (header.transaction.get(), &mut self.store.subscriptions);
                self.reports.finish(transaction as u32, is_answer, all)
            }
            (Class::ADMINISTRATION, _) if is_answer == (umad_header.status == 0) => self
                .sa_client
                .iter_mut()
                .for_each(|it| it.take(&umad_header, mad)),
            _ if umad_header.status != 0 || header.method == method::TRAP_REPRESS => {}
            (Class::ADMINISTRATION, _) => self.take_query(umad_header, mad),
            (Class::DIRECTED_ROUTE, Ok(smp)) if is_answer => self.smp_queue.answered(&smp),
            (Class::DIRECTED_ROUTE | Class::LID_ROUTED, Ok(smp)) if !is_answer => {
                self.take_request(umad_header, smp)
            }
            _ => self.note_bad_mad(&umad_header, "a MAD of the wrong class or size"),
        }
    }

    fn send(&mut self) {
        if let Some(sa_client) = &mut self.sa_client {
            sa_client.advance(self.now, &mut self.out);
        }
        let discovery = &self.discovery;
        self.smp_queue
            .send(self.now, &mut self.out, |request| match request.purpose {
                Purpose::Discovery(question) => discovery.wants(question),
                _ => true,
            });
    }

    /// When the first request on the wire times out, if there is any.
    pub fn answer_deadline(&self) -> Option<Instant> {
        let query = self.sa_client.as_ref().and_then(|it| it.deadline);
        self.smp_queue.deadline().into_iter().chain(query).min()
    }

    /// Does all that can be done now. Returns when it next needs to be called, if nothing arrives.
    pub fn advance(&mut self, now: Instant) -> Instant {
        self.set_time(now);
        self.smp_queue.expire(now);
        loop {
            while let Some((request, answer)) = self.smp_queue.next_finished() {
                self.take_answer(&request, answer);
            }
            self.run_timers();
            self.serve_deferred();
            self.send();
            if !self.step() && !self.serve_waiting() {
                break;
            }
        }
        // Deciding that there is no step to take can be what asks something.
        self.send();
        self.send_reports();
        let timers = [
            self.reports.deadline(),
            self.answer_deadline(),
            self.due.light_sweep,
            self.due.retry,
            self.due.poll,
        ];
        timers
            .into_iter()
            .flatten()
            .chain(self.traps.unhealthy.values().copied())
            .filter(|&it| it > now)
            .fold(now + LONGEST_WAIT, Instant::min)
    }
}
