// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Walking the subnet by directed route.
//!
//! Each walk makes a new [`Subnet`], and takes from the last one whatever cannot have changed. A
//! switch notes any link that comes or goes, and a link that has been down is not Active.

use crate::{
    smp_queue::{Answer, Purpose, Question, Request, SmpQueue},
    subnet::{Node, NodeId, Port, PortId, Subnet},
};
use mad_port::{
    attribute::{
        node_type, port_state, Attribute, NodeDescription, NodeInfo, PortInfo, SwitchInfo,
    },
    Route,
};
use std::collections::HashSet;

/// Whose notes of a changed link a walk may clear. A master needs to see them.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Clearing {
    #[default]
    None,
    /// Those of the switches that have no manager.
    Unmanaged,
    All,
}

#[derive(Default)]
pub struct Discovery {
    pub found: Subnet,
    trusts_the_last: bool,
    may_clear: Clearing,
    /// The ports that were looked out of, whose own word on their neighbour counts.
    probed: HashSet<PortId>,
    /// Those that two neighbours claim.
    disputed: HashSet<PortId>,
    pub problems: Vec<String>,
    /// A node that had answered has fallen silent, so the subnet may be changing.
    pub was_disturbed: bool,
    /// A switch's note of a change was left for the master to see.
    pub left_changes: bool,
    /// Why the last subnet may be another manager's work by now.
    pub doubt: Option<&'static str>,
}

/// A walk, and what it works with for one step.
pub struct Walk<'a> {
    pub it: &'a mut Discovery,
    pub last: &'a Subnet,
    pub smp_queue: &'a mut SmpQueue,
}

fn is_sound(info: &NodeInfo, is_local: bool) -> bool {
    let lowest_port = u8::from(!(is_local && info.is_switch()));
    (node_type::ADAPTER..=node_type::ROUTER).contains(&info.node_type)
        && (1..u8::MAX).contains(&info.ports)
        && (lowest_port..=info.ports).contains(&info.local_port)
        && info.node_guid.get() != 0
        && info.port_guid.get() != 0
}

impl Discovery {
    pub fn begin(trusts_the_last: bool, may_clear: Clearing, smp_queue: &mut SmpQueue) -> Self {
        let own = Purpose::Discovery(Question::Neighbour(None));
        smp_queue.push(Request::get::<NodeInfo>(own, Route::LOCAL, 0));
        Self {
            trusts_the_last,
            may_clear,
            ..Self::default()
        }
    }

    /// A link that was found from its other end meanwhile needs no second look.
    pub fn wants(&self, question: Question) -> bool {
        match question {
            Question::Neighbour(Some(port)) => {
                self.found[port].peer.is_none() || self.disputed.contains(&port)
            }
            _ => true,
        }
    }

    pub fn has_link(&self) -> bool {
        let info = self
            .found
            .local
            .and_then(|it| Some((it.number, self.found[it].info?)));
        info.is_some_and(|(number, info)| number == 0 || info.has_link())
    }

    fn report_duplicate(&mut self, from: PortId, node: NodeId) {
        self.found[from].leads_to_duplicate = true;
        let (from, node) = (self.found.name(from), &self.found[node]);
        self.problems.push(format!(
            "duplicate GUID: the node behind {from} is not the {node} at route {}, and is left out",
            node.route
        ));
    }

    /// Keeps the links that both ends agree on, and the end ports that can be reached.
    pub fn finish(&mut self) {
        let mut broken = Vec::new();
        for (node, it) in (0..).zip(&self.found.nodes) {
            for (number, port) in (0..=u8::MAX).zip(&it.ports) {
                let (near, Some(far)) = (PortId { node, number }, port.peer) else {
                    continue;
                };
                let states = [near, far].map(|it| self.found[it].info.map(|it| it.has_link()));
                let is_mutual = self.found[far].peer == Some(near);
                if !is_mutual || states != [Some(true); 2] {
                    broken.push((near, far, !is_mutual || states == [Some(true), Some(false)]));
                }
            }
        }
        for (near, far, is_duplicate) in broken {
            self.found[near].peer = None;
            // A link that has just gone down looks the same, until the second walk.
            self.was_disturbed = true;
            if is_duplicate {
                self.report_duplicate(near, far.node);
            }
        }

        let end_ports: Vec<_> = self
            .found
            .end_ports()
            .map(|(id, port, _)| (id, port.guid))
            .collect();
        for (id, guid) in end_ports {
            let is_reachable = self.found.route_to(id).is_some();
            let owner = is_reachable.then(|| *self.found.by_port_guid.entry(guid).or_insert(id));
            if owner == Some(id) {
                continue;
            }
            if let Some(owner) = owner {
                let (this, owner) = (self.found.name(id), self.found.name(owner));
                self.problems.push(format!(
                    "duplicate GUID: {this} has the port GUID of {owner}, and gets no LID"
                ));
            }
            self.found[id].guid = 0;
        }

        for node in &mut self.found.nodes {
            for port in &mut node.ports[1..] {
                port.is_in_service = port.info.is_some_and(|it| it.state() >= port_state::ARMED);
            }
            // A switch's own port has no link to tell by.
            let has_manager = node.ports[0].info.is_some_and(|it| it.manager_lid != 0);
            node.ports[0].is_in_service =
                has_manager && node.ports[1..].iter().any(|it| it.is_in_service);
        }
    }
}

impl<'a> Walk<'a> {
    fn ask<A: Attribute>(&mut self, question: Question, route: Route, modifier: u8) {
        self.smp_queue.push(Request::get::<A>(
            Purpose::Discovery(question),
            route,
            modifier.into(),
        ));
    }

    fn last_seen(&self, node: NodeId) -> Option<&'a Node> {
        let now = &self.it.found[node];
        let before = &self.last[self.last.find(now.guid())?];
        Some(before)
            .filter(|it| it.info.ports == now.info.ports && it.info.node_type == now.info.node_type)
    }

    fn last_port(&self, port: PortId) -> Option<&'a Port> {
        self.last_seen(port.node)?
            .ports
            .get(usize::from(port.number))
    }

    fn adopt(&mut self, port: PortId, before: &Port) {
        let peer = self.it.found[port].peer;
        self.it.found[port] = Port {
            peer,
            leads_to_duplicate: false,
            wanted_pkeys: None,
            ..before.clone()
        };
    }

    /// Leaves the local adapter.
    pub fn set_out(&mut self) {
        if let Some(local) = self.it.found.local.filter(|it| it.number != 0) {
            self.explore(local);
        }
    }

    fn explore(&mut self, from: PortId) {
        let port = &self.it.found[from];
        let Some(info) = port.info.filter(|it| it.has_link() && port.peer.is_none()) else {
            return;
        };
        let Some(route) = self.it.found.route_out_of(from) else {
            return self.it.problems.push(format!(
                "{} is too many hops away",
                self.it.found.name(from)
            ));
        };
        let is_unchanged = self.it.trusts_the_last && info.state() == port_state::ACTIVE;
        let known = self.last_port(from).and_then(|it| it.peer);
        match known.filter(|it| is_unchanged && !self.last[it.node].is_stale) {
            Some(far) if self.last[self.last.end_port(far)].guid != 0 => {
                let mut info = self.last[far.node].info;
                info.local_port = far.number;
                info.port_guid.set(self.last[self.last.end_port(far)].guid);
                self.arrive(Some(from), route, info, Some(far));
            }
            _ => self.ask::<NodeInfo>(Question::Neighbour(Some(from)), route, 0),
        }
    }

    /// Returns whether `to` is newly reached.
    fn link(&mut self, from: PortId, to: PortId) -> bool {
        self.it.probed.insert(from);
        self.it.found[from].peer = Some(to);
        match self.it.found[to].peer {
            None => self.it.found[to].peer = Some(from),
            Some(other) => {
                let needs_asking =
                    other != from && !self.it.probed.contains(&to) && self.it.disputed.insert(to);
                if let Some(route) = self.it.found.route_out_of(to).filter(|_| needs_asking) {
                    self.ask::<NodeInfo>(Question::Neighbour(Some(to)), route, 0);
                }
                return false;
            }
        }
        true
    }

    /// `known` is the same port in the last subnet, if that still holds.
    fn arrive(
        &mut self,
        from: Option<PortId>,
        route: Route,
        info: NodeInfo,
        known: Option<PortId>,
    ) {
        let seen = self.it.found.find(info.node_guid.get());
        let node = seen.unwrap_or_else(|| self.it.found.add(info, route));
        let (port, first) = (
            PortId {
                node,
                number: info.local_port,
            },
            self.it.found[node].info,
        );
        match from {
            None => self.it.found.local = Some(self.it.found.end_port(port)),
            Some(from)
                if (first.node_type, first.ports) != (info.node_type, info.ports)
                    || from == port =>
            {
                return self.it.report_duplicate(from, node);
            }
            Some(from) if !self.link(from, port) => return,
            Some(_) => {}
        }

        if info.is_switch() {
            if seen.is_none() {
                self.it.found[PortId { node, number: 0 }].guid = info.port_guid.get();
                self.ask::<SwitchInfo>(Question::Switch(node), route, 0);
            }
        } else if let Some(known) = known {
            self.adopt(port, &self.last[known]);
            self.it.found[node].description = self.last[known.node].description;
        } else if self.it.found[port].guid == 0 {
            self.it.found[port].guid = info.port_guid.get();
            // The name first, for the report of anything that then goes wrong.
            if seen.is_none() {
                self.ask::<NodeDescription>(Question::Description(node), route, 0);
            }
            self.ask::<PortInfo>(Question::Port(port), route, port.number);
        }
    }

    fn take_switch(&mut self, node: NodeId, route: Route, info: SwitchInfo) {
        self.it.found[node].switch = Some(info);
        let is_unchanged = self.it.trusts_the_last && info.port_state_change() == 0;
        let Some(before) = self
            .last_seen(node)
            .filter(|it| is_unchanged && !it.is_stale && it.switch.is_some())
        else {
            self.ask::<NodeDescription>(Question::Description(node), route, 0);
            return self.ask::<PortInfo>(Question::Port(PortId { node, number: 0 }), route, 0);
        };
        self.it.found[node].description = before.description;
        for (number, port) in (0..=u8::MAX).zip(&before.ports) {
            self.adopt(PortId { node, number }, port);
        }
        (1..=before.info.ports).for_each(|number| self.explore(PortId { node, number }));
    }

    fn read_ports(&mut self, node: NodeId, route: Route) {
        for number in 1..=self.it.found[node].info.ports {
            self.ask::<PortInfo>(Question::Port(PortId { node, number }), route, number);
        }
    }

    fn take_port(&mut self, id: PortId, route: Route, info: PortInfo) {
        let is_end_port = self.it.found.end_port(id) == id;
        let is_up = id.number == 0 || info.state() == port_state::ACTIVE;
        let addresses = |it: PortInfo| (it.lid, it.manager_lid);
        let before = self.last_port(id);
        let has_same_addresses =
            !is_end_port || before.and_then(|it| it.info).map(addresses) == Some(addresses(info));
        let own_lid = self.last.local_info().map_or(0, |it| it.lid.get());
        if !has_same_addresses && ![0, own_lid].contains(&info.manager_lid.get()) {
            self.it.doubt = Some("a port has another manager's LID");
        } else if !is_up && self.it.found.local == Some(id) {
            self.it.doubt = Some("the local link has been down");
        }

        let before = before.filter(|_| is_up && has_same_addresses);
        let trusted = before.filter(|_| self.it.trusts_the_last);
        let port = &mut self.it.found[id];
        port.info = Some(info);
        // A host that is still ours is not told to join its groups again.
        port.is_configured =
            if is_end_port { before } else { trusted }.is_some_and(|it| it.is_configured);
        port.pkeys = trusted.and_then(|it| it.pkeys.clone());
        if let Some(trusted) = trusted {
            (port.fdr10, port.runs_at_fdr10) = (trusted.fdr10, trusted.runs_at_fdr10);
            port.vl_tables = trusted.vl_tables;
        }
        let may_clear = match self.it.may_clear {
            Clearing::None => false,
            Clearing::Unmanaged => info.manager_lid == 0,
            Clearing::All => self.it.doubt.is_none(),
        };

        match self.it.found[id.node].switch {
            None => {}
            Some(_) if id.number != 0 => self.explore(id),
            Some(switch) if switch.port_state_change() == 0 => self.read_ports(id.node, route),
            // The note is cleared before the ports are read, so that no change falls between.
            Some(switch) if may_clear => {
                let purpose = Purpose::Discovery(Question::ClearChange(id.node));
                self.smp_queue
                    .push(Request::set(purpose, route, 0, &switch));
            }
            Some(_) => {
                self.it.left_changes = true;
                self.read_ports(id.node, route);
            }
        }
    }

    fn take_failure(&mut self, question: Question, problem: String) {
        let node = match question {
            Question::Neighbour(None) => {
                return self
                    .it
                    .problems
                    .push(format!("the local adapter: {problem}"))
            }
            Question::Neighbour(Some(from)) => {
                self.it.was_disturbed |= self.last_port(from).is_some_and(|it| it.peer.is_some());
                return self.it.problems.push(format!(
                    "silent node behind {}: {problem}",
                    self.it.found.name(from)
                ));
            }
            Question::Description(node) | Question::Switch(node) | Question::ClearChange(node) => {
                node
            }
            Question::Port(port) => port.node,
        };
        self.it.was_disturbed = true;
        if !std::mem::replace(&mut self.it.found[node].is_stale, true) {
            self.it
                .problems
                .push(format!("{}: {problem}", self.it.found[node]));
        }
    }

    pub fn take(&mut self, question: Question, request: &Request, answer: Answer) {
        let route = request.route;
        if let Question::ClearChange(node) = question {
            self.read_ports(node, route);
        }
        let data = match answer {
            Ok(data) => data,
            Err(failure) => return self.take_failure(question, format!("{failure} to {request}")),
        };
        match question {
            Question::Neighbour(from) => match NodeInfo::from_data(&data) {
                info if is_sound(&info, from.is_none()) => self.arrive(from, route, info, None),
                _ => self.take_failure(
                    question,
                    format!("impossible values in the answer to {request}"),
                ),
            },
            Question::Description(node) => {
                self.it.found[node].description = Attribute::from_data(&data)
            }
            Question::Switch(node) => self.take_switch(node, route, Attribute::from_data(&data)),
            Question::ClearChange(_) => {}
            Question::Port(port) => self.take_port(port, route, Attribute::from_data(&data)),
        }
    }
}
