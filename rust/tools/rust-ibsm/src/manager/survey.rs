// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! After the walk, and before anything is set: what the subnet has, and what would change.

use super::{Manager, Stage};
use crate::{
    election, faults,
    group_spec::GroupSpec,
    lids,
    parameters::{Parameter, Parameters},
    partitions::{members, smps},
    pkey_table::base,
    plan::{self, Plan},
    ports::fdr10,
    sa::{Findings, SaClient},
    sweep::Signal,
};
use mad_port::attribute::port_state;
use std::mem;

/// A subnet that keeps changing is configured as it was last seen.
const MOST_WALKS: u32 = 2;
/// Room for the transactions of one SA client.
const QUERIES_PER_CLIENT: u32 = 1 << 17;

impl Manager {
    /// `None` while answers are still to come.
    pub(super) fn survey(&mut self) -> Option<Signal> {
        while self.smp_queue.is_idle() && self.sa_client.as_ref().is_none_or(SaClient::is_over) {
            self.progress.stage = match self.progress.stage {
                Stage::Walk => {
                    if let Some(why) = self.discovery.doubt.filter(|_| !self.is_takeover) {
                        self.distrust(why);
                        return Some(Signal::Sweep);
                    }
                    self.discovery.finish();
                    (self.subnet, self.is_routed) = (mem::take(&mut self.discovery.found), false);
                    if self.discovery.was_disturbed && self.progress.walks < MOST_WALKS {
                        return Some(Signal::ChangeDetected);
                    }
                    self.progress.problems.append(&mut self.discovery.problems);
                    self.tables.prune(&self.subnet);
                    self.store.port_tables = Default::default();
                    let ports = self.subnet.end_ports().map(|it| it.0).collect();
                    smps::read(&mut self.subnet, &mut self.smp_queue, ports);
                    fdr10::read(&self.subnet, &self.settings.links, &mut self.smp_queue);
                    Stage::Keys
                }
                Stage::Keys => {
                    self.observe();
                    self.read_tables();
                    Stage::Tables
                }
                Stage::Tables => {
                    self.ask_remote_sms();
                    Stage::RemoteSms
                }
                Stage::RemoteSms => {
                    self.sa_client = self.begin_sa_queries();
                    Stage::SaQueries
                }
                Stage::SaQueries => {
                    if let Some(findings) = self.sa_client.take().and_then(|it| it.findings) {
                        self.learn(findings);
                    }
                    self.consider_standing();
                    Stage::Verdict
                }
                Stage::Verdict => return self.decide(),
            };
        }
        None
    }

    fn observe(&mut self) {
        self.assignments.observe(&self.subnet, self.is_takeover);
        let adopted = &self.assignments.adopted.parameters;
        self.parameters = Parameters::new(&self.settings, self.policy.is_some(), adopted);
    }

    fn read_tables(&mut self) {
        let enforcers = members::enforcers(&self.subnet, &self.parameters);
        smps::read(&mut self.subnet, &mut self.smp_queue, enforcers);
        if !self.is_takeover {
            return;
        }
        // Routes for another LMC are no guide.
        let lmc = self.assignments.adopted.parameters.get(&Parameter::Lmc);
        if lmc == self.parameters.values.get(&Parameter::Lmc) {
            self.tables.read_unicast(&mut self.smp_queue, &self.subnet);
        }
        self.router.adopt(&self.subnet);
        self.read_aliases();
        if !self.is_master() {
            self.sample_vl_tables();
        }
    }

    fn begin_sa_queries(&self) -> Option<SaClient> {
        let local = self
            .subnet
            .local_info()
            .filter(|it| it.state() == port_state::ACTIVE)?;
        let mut masters = self
            .remote_sms
            .iter()
            .filter(|it| it.is(election::State::Master));
        masters.find(|it| self.lid_of(it) == Some(local.manager_lid) && !self.settings.once)?;
        let transaction = (self.smp_queue.sent as u32).wrapping_mul(QUERIES_PER_CLIENT);
        let told = self
            .policy
            .iter()
            .flat_map(|it| &it.groups)
            .map(|it| it.spec);
        let earlier = told
            .chain(self.assignments.adopted.groups.iter().copied())
            .collect();
        SaClient::begin(
            &self.subnet,
            self.agents.sa,
            self.settings.timeout,
            transaction,
            earlier,
        )
    }

    fn learn(&mut self, findings: Findings) {
        if findings.has_qos && !self.settings.qos.is_on {
            let problem = "the master has QoS, which this manager keeps up only with --qos";
            self.progress.problems.push(problem.into());
        }
        let adopted = &mut self.assignments.adopted;
        // The master tells nothing of a partition whose ports are all away.
        let is_away =
            |it: &GroupSpec| it.is_broadcast() && !findings.levels.contains_key(&base(it.pkey));
        adopted.groups.retain(is_away);
        adopted.groups.extend(findings.groups.into_values());
        adopted.levels.extend(findings.levels);
        (self.assumed, self.has_learned) = (findings.assumed, true);
    }

    fn consider_standing(&mut self) {
        self.obstacles = match self.has_been_master || self.settings.force {
            true => Vec::new(),
            false => faults::obstacles(&self.subnet, &self.settings),
        };
        let has_master = self
            .remote_sms
            .iter()
            .any(|it| it.is(election::State::Master));
        let could_succeed = !self.settings.once && (self.has_learned || self.policy.is_some());
        let is_candidate =
            self.obstacles.is_empty() && !self.settings.plan && (could_succeed || !has_master);
        // Of two that start together, one then sees the other.
        if !mem::replace(&mut self.is_candidate, is_candidate) && is_candidate {
            self.ask_remote_sms();
        }
    }

    /// For a manager that does not take the subnet now.
    pub(super) fn make_plan(&mut self) {
        if !self.settings.honor_guid2lid {
            lids::observe(&self.subnet, &mut self.assignments.lids);
        }
        let (policy, parameters) = (self.policy.as_ref(), &self.parameters);
        let (wanted, mut problems) =
            self.assignments
                .clone()
                .assign(&mut self.subnet, &self.settings, policy, parameters);
        let subnet = &self.subnet;
        let mut routes = self
            .router
            .clone()
            .route(subnet, |_| false, |it| self.tables.unicast(it));
        problems.append(&mut routes.problems);
        problems.extend(self.progress.problems.iter().cloned());
        self.plan = Some(Plan {
            lids: plan::lids(subnet),
            keys: plan::keys(subnet),
            groups: plan::groups(&self.assignments.adopted, &wanted),
            tables: plan::tables(subnet, &self.tables, &routes),
            ports: plan::ports(subnet, parameters, &self.settings),
            qos: plan::qos(&self.progress.other_vl_tables),
            assumed: [&self.assumed[..], &wanted.assumed].concat(),
            problems,
            obstacles: self.obstacles.clone(),
        });
        self.changes.adopted = true;
    }
}
