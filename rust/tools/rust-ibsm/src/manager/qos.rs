// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Writing the QoS tables of the ports that lack them, and reading them for a plan.

use super::Manager;
use crate::{
    attributes::SlToVlTable,
    qos::{policy::Policy, smps},
    smp_queue::{Answer, Failure, Request},
    subnet::{NodeId, PortId, VlTables},
};
use mad_port::attribute::Attribute;

/// A switch of 36 ports needs 1,400 Sets, so a whole subnet's are not queued at once.
const BATCH: usize = 4096;

impl Manager {
    pub fn set_qos_policy(&mut self, policy: Option<Policy>) {
        self.qos_policy = policy;
    }

    /// Queues the Sets for the next nodes. Returns false when there are no more.
    pub(super) fn write_vl_tables(&mut self) -> bool {
        let (options, subnet, mut queued) = (&self.settings.qos, &mut self.subnet, 0);
        while queued < BATCH && self.progress.next_qos_node < subnet.nodes.len() as NodeId {
            let node = self.progress.next_qos_node;
            self.progress.next_qos_node += 1;
            for id in (0..=subnet[node].info.ports).map(|number| PortId { node, number }) {
                if subnet[id].vl_tables == VlTables::Written || !smps::applies(subnet, options, id)
                {
                    continue;
                }
                // A failure takes it back.
                subnet[id].vl_tables = VlTables::Written;
                for (request, _) in smps::writes(subnet, options, id, false) {
                    self.smp_queue.push(request);
                    queued += 1;
                }
            }
        }
        queued != 0
    }

    /// Reads enough of the tables of each port in service to tell whether they would change.
    pub(super) fn sample_vl_tables(&mut self) {
        for (id, ..) in self.subnet.ports().filter(|it| it.1.is_in_service) {
            for (request, _) in smps::writes(&self.subnet, &self.settings.qos, id, true) {
                self.smp_queue.push(Request {
                    is_set: false,
                    data: [0; 64],
                    ..request
                });
            }
        }
    }

    pub(super) fn take_vl_table(&mut self, id: PortId, request: &Request, answer: Answer) {
        let options = &self.settings.qos;
        if !request.is_set {
            let is_as_wanted = |(set, length): &smps::Write| {
                (set.attribute, set.modifier) == (request.attribute, request.modifier)
                    && answer.is_ok_and(|it| it[..*length] == set.data[..*length])
            };
            if !smps::writes(&self.subnet, options, id, true)
                .iter()
                .any(is_as_wanted)
            {
                self.progress
                    .other_vl_tables
                    .insert((id, request.attribute));
            }
            return;
        }
        let is_suppressed =
            options.suppress_sl2vl_mad_status_errors && request.attribute == SlToVlTable::ID;
        match answer {
            Ok(_) => {}
            Err(Failure::Status(_)) if is_suppressed => {}
            // A port with the wrong tables is better than one that is down.
            Err(failure @ Failure::Status(_)) => {
                if self.subnet[id].vl_tables == VlTables::Written {
                    self.subnet[id].vl_tables = VlTables::Refused;
                    let name = self.subnet.name(id);
                    let problem = format!("{name} refuses its QoS tables: {failure} to {request}");
                    self.progress.problems.push(problem);
                }
            }
            Err(_) => {
                self.subnet[id].vl_tables = VlTables::Unwritten;
                self.note_failed_set(id.node, request, answer);
            }
        }
    }
}
