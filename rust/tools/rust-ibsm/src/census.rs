// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What was in service after a sweep, and what has come or gone since the one before.

use crate::{
    pkey_table::PKeyTable,
    subnet::{gigabits, Guid, Lid, PortId, Subnet},
};
use mad_port::attribute::{port_state, NodeDescription};
use std::collections::BTreeMap;

/// A node's GUID, and the number of one of its ports.
type End = (Guid, u8);

#[derive(Clone)]
pub struct EndPort {
    pub guid: Guid,
    pub lid: Lid,
    pub pkeys: PKeyTable,
}

struct Link {
    far: End,
    /// In Mb/s.
    rate: u32,
    is_new: bool,
}

#[derive(Default)]
pub struct Census {
    descriptions: BTreeMap<Guid, NodeDescription>,
    end_ports: BTreeMap<End, EndPort>,
    /// By an adapter's end, or else by the lower.
    links: BTreeMap<End, Link>,
}

pub struct Change {
    pub has_come: bool,
    pub line: String,
    /// If it is a host or a switch, and not a link between switches.
    pub end_port: Option<EndPort>,
}

impl Census {
    pub fn of(subnet: &Subnet) -> Self {
        let end = |it: PortId| (subnet[it.node].guid(), it.number);
        let rank = |it: PortId| (subnet[it.node].info.is_switch(), end(it));
        let active =
            || (subnet.ports()).filter(|it| it.0.number == 0 || it.2.state() == port_state::ACTIVE);
        let links = active().filter_map(|(near, port, _)| {
            let link = Link {
                far: end(port.peer.filter(|&it| rank(near) < rank(it))?),
                rate: subnet.rate(near).unwrap_or(0),
                is_new: !port.is_in_service,
            };
            Some((end(near), link))
        });
        let end_ports = active().filter(|it| it.1.lid != 0).map(|(id, port, _)| {
            let (guid, lid, pkeys) = (port.guid, port.lid, port.pkeys.clone().unwrap_or_default());
            (end(id), EndPort { guid, lid, pkeys })
        });
        let nodes = subnet.nodes.iter();
        Self {
            descriptions: nodes.map(|it| (it.guid(), it.description)).collect(),
            end_ports: end_ports.collect(),
            links: links.collect(),
        }
    }

    fn node(&self, guid: Guid) -> String {
        let description = self.descriptions.get(&guid).map(ToString::to_string);
        format!("{guid:#018x} \"{}\"", description.unwrap_or_default())
    }

    fn port(&self, (node, number): End) -> String {
        format!("{} port {number}", self.node(node))
    }

    /// What this has and `other` lacks. `has_come` says whether this is the later one.
    fn beyond(&self, other: &Self, has_come: bool) -> Vec<Change> {
        let verb = if has_come { "has come" } else { "has gone" };
        let switches = self.end_ports.iter().filter(|it| it.0 .1 == 0);
        let switches = switches.filter(|it| !other.end_ports.contains_key(it.0));
        let switches = switches.map(|(&(node, _), port)| Change {
            has_come,
            line: format!("switch {} with LID {} {verb}", self.node(node), port.lid),
            end_port: Some(port.clone()),
        });
        let links = self.links.iter().filter_map(|(&near, link)| {
            let twin = other.links.get(&near).filter(|it| it.far == link.far);
            let rate = || gigabits(link.rate);
            let end_port = self.end_ports.get(&near).cloned();
            let event = match (twin, has_come) {
                (None, false) => verb.into(),
                (None, true) => format!("{verb}, at {}", rate()),
                (Some(_), true) if link.is_new => format!("has gone and come back, at {}", rate()),
                (Some(_), _) => return None,
            };
            let (near, far) = (self.port(near), self.port(link.far));
            let line = match &end_port {
                Some(port) => format!("host {near} with LID {} on {far} {event}", port.lid),
                None => format!("the link between {near} and {far} {event}"),
            };
            Some(Change {
                has_come,
                line,
                end_port,
            })
        });
        switches.chain(links).collect()
    }

    /// What has gone, and then what has come.
    pub fn since(&self, earlier: &Self) -> Vec<Change> {
        let mut changes = earlier.beyond(self, false);
        changes.extend(self.beyond(earlier, true));
        changes
    }
}
