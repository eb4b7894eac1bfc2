// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The JSON status.

use super::Manager;
use crate::{attributes::SmInfo, election, subnet::Guid};
use serde_json::{json, Value};

fn hex(guid: Guid) -> String {
    format!("{guid:#018x}")
}

fn manager(info: &SmInfo) -> Value {
    json!({
        "guid": hex(info.guid.get()),
        "priority": info.priority(),
        "state": election::State::name(info.state()),
    })
}

impl Manager {
    /// The switches and the adapters' ports.
    pub(super) fn node_counts(&self) -> (usize, usize) {
        (
            self.subnet.switches().count(),
            self.subnet
                .end_ports()
                .filter(|it| it.0.number != 0)
                .count(),
        )
    }

    pub fn status(&self) -> Value {
        let (switches, adapter_ports) = self.node_counts();
        let others = match &self.polled_master {
            Some(polled_master) => vec![manager(&polled_master.remote_sm.info)],
            None => self.remote_sms.iter().map(|it| manager(&it.info)).collect(),
        };
        let unhealthy = self
            .traps
            .unhealthy
            .keys()
            .map(|&(guid, port)| json!({"guid": hex(guid), "port": port}));
        json!({
            "state": election::State::name(self.shown_role() as u8),
            "is_up": self.history.is_up,
            "sweep": format!("{:?}", self.state),
            "guid": hex(self.guid),
            "lid": self.subnet.local_info().map_or(0, |it| it.lid.get()),
            "priority": self.settings.priority,
            "other_managers": others,
            "switches": switches,
            "adapter_ports": adapter_ports,
            "links": self.subnet.ports().filter(|it| it.1.peer.is_some()).count() / 2,
            "root": self.router.root.map(hex),
            "routes": self.router.grade,
            "multicast_groups": self.groups.by_gid.len(),
            "alias_guids": self.store.aliases.count(),
            "subscriptions": self.store.subscriptions.values().map(Vec::len).sum::<usize>(),
            "heavy_sweeps": self.history.heavy_sweeps,
            "light_sweeps": self.history.light_sweeps,
            "last_heavy_sweep": {
                "milliseconds": self.history.last.0.as_millis(),
                "smps": self.history.last.1,
            },
            "smps": self.smp_queue.sent,
            "timeouts": self.smp_queue.timeouts,
            "queries": self.history.queries,
            "refusals": self.history.refusals,
            "key_violations": self.history.key_violations,
            "reports": self.reports.sent,
            "traps": self.traps.received,
            "suppressed_traps": self.traps.suppressed,
            "bad_mads": self.history.bad_mads,
            "unhealthy_ports": Vec::from_iter(unhealthy),
            "problems": self.history.problems,
            "obstacles": self.obstacles,
            "plan": self.plan,
        })
    }
}
