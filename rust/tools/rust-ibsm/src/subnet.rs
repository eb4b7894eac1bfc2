// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnet as discovery found it.

use crate::pkey_table::PKeyTable;
use mad_port::{
    attribute::{NodeDescription, NodeInfo, PortInfo, SwitchInfo},
    Route,
};
use std::{
    collections::HashMap,
    fmt,
    ops::{Index, IndexMut},
};
use zerocopy::FromZeros;

/// In Mb/s. It has QDR's nominal speed, and so QDR's rate in a path, but a leaner encoding.
const FDR10_LANE_SPEED: u32 = 10_000;

pub type Guid = u64;
pub type Lid = u16;
/// An index into [`Subnet::nodes`]. Each heavy sweep numbers them anew.
pub type NodeId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortId {
    pub node: NodeId,
    pub number: u8,
}

/// A rate in Mb/s, for a message.
pub fn gigabits(rate: u32) -> String {
    format!("{} Gb/s", f64::from(rate) / 1000.0)
}

/// What a port is set to do about FDR10.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fdr10 {
    #[default]
    Unread,
    Unsupported,
    Disabled,
    Enabled,
}

/// What has become of a port's SL-to-VL and VL arbitration tables since its link came up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum VlTables {
    #[default]
    Unwritten,
    Written,
    Refused,
}

#[derive(Clone, Default)]
pub struct Port {
    pub info: Option<PortInfo>,
    pub peer: Option<PortId>,
    /// Of an end port, which is an adapter's or a switch's port 0; otherwise 0.
    pub guid: Guid,
    /// The first that an end port is assigned, or 0.
    pub lid: Lid,
    /// It has had our parameters since its link came up.
    pub is_configured: bool,
    /// An end port has two to this power LIDs.
    pub lmc: u8,
    /// A manager had brought it up before this sweep, so traffic may depend on what it has.
    pub is_in_service: bool,
    /// `None` until its whole table has been read.
    pub pkeys: Option<PKeyTable>,
    /// `None` if its table is left as it is.
    pub wanted_pkeys: Option<PKeyTable>,
    /// A switch's port whose table is too short for its host's.
    pub cannot_enforce: bool,
    /// Its neighbour has another node's GUID, and is left out.
    pub leads_to_duplicate: bool,
    pub fdr10: Fdr10,
    pub runs_at_fdr10: bool,
    pub vl_tables: VlTables,
}

impl Port {
    /// Until then it must not carry traffic, since it may be in any partition.
    pub fn has_its_pkeys(&self) -> bool {
        match &self.wanted_pkeys {
            Some(_) => self.pkeys == self.wanted_pkeys,
            None => self.guid == 0 || self.pkeys.is_some(),
        }
    }
}

pub struct Node {
    pub info: NodeInfo,
    pub description: NodeDescription,
    pub switch: Option<SwitchInfo>,
    /// For an adapter it leads to the port that was found first.
    pub route: Route,
    /// By number, from 0.
    pub ports: Vec<Port>,
    /// The next heavy sweep must read it again.
    pub is_stale: bool,
}

impl Node {
    pub fn guid(&self) -> Guid {
        self.info.node_guid.get()
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x} \"{}\"", self.guid(), self.description)
    }
}

#[derive(Default)]
pub struct Subnet {
    pub nodes: Vec<Node>,
    pub local: Option<PortId>,
    by_guid: HashMap<Guid, NodeId>,
    pub by_port_guid: HashMap<Guid, PortId>,
    pub by_lid: Vec<Option<PortId>>,
}

impl Subnet {
    pub fn add(&mut self, info: NodeInfo, route: Route) -> NodeId {
        let id = self.nodes.len() as NodeId;
        self.by_guid.insert(info.node_guid.get(), id);
        self.nodes.push(Node {
            info,
            description: NodeDescription::new_zeroed(),
            switch: None,
            route,
            ports: vec![Port::default(); usize::from(info.ports) + 1],
            is_stale: false,
        });
        id
    }

    pub fn find(&self, guid: Guid) -> Option<NodeId> {
        self.by_guid.get(&guid).copied()
    }

    pub fn owner_of(&self, lid: Lid) -> Option<PortId> {
        *self.by_lid.get(usize::from(lid))?
    }

    pub fn local_lid(&self) -> Lid {
        self.local.map_or(0, |it| self[it].lid)
    }

    pub fn local_info(&self) -> Option<PortInfo> {
        self[self.local?].info
    }

    /// The adapter's or router's port that a switch's `port` is cabled to.
    pub fn host_behind(&self, port: PortId) -> Option<PortId> {
        let is_switch = |it: PortId| self[it.node].info.is_switch();
        (self[port].peer).filter(|&it| is_switch(port) && !is_switch(it))
    }

    pub fn is_enhanced_port0(&self, port: PortId) -> bool {
        let switch = self[port.node].switch.filter(|_| port.number == 0);
        switch.is_some_and(|it| it.enhanced_port0() != 0)
    }

    /// A switch's ports have the capabilities of its port 0.
    pub fn has_capability(&self, port: PortId, capability: u32) -> bool {
        (self[self.end_port(port)].info).is_some_and(|it| it.has(capability))
    }

    /// Those that have answered.
    pub fn switches(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        (0..).zip(&self.nodes).filter(|(_, it)| it.switch.is_some())
    }

    /// Those that have answered, with what they said.
    pub fn ports(&self) -> impl Iterator<Item = (PortId, &Port, &PortInfo)> {
        (0..).zip(&self.nodes).flat_map(|(node, it)| {
            let numbered = (0..=u8::MAX).zip(&it.ports);
            numbered.filter_map(move |(number, port)| {
                Some((PortId { node, number }, port, port.info.as_ref()?))
            })
        })
    }

    pub fn end_ports(&self) -> impl Iterator<Item = (PortId, &Port, &PortInfo)> {
        self.ports().filter(|(_, port, _)| port.guid != 0)
    }

    /// The port that has the addresses and capabilities for `port`.
    pub fn end_port(&self, port: PortId) -> PortId {
        match self[port.node].info.is_switch() {
            true => PortId { number: 0, ..port },
            false => port,
        }
    }

    /// Where packets for an end port leave their last switch: a switch's own port 0, or the
    /// adapter's neighbour.
    pub fn attachment(&self, port: PortId) -> Option<PortId> {
        match port.number {
            0 => Some(port),
            _ => self[port].peer,
        }
    }

    /// The route that leaves by `port`. Of adapters only the local one can be left.
    pub fn route_out_of(&self, port: PortId) -> Option<Route> {
        let node = &self[port.node];
        let can_forward = node.info.is_switch() || Some(port) == self.local;
        node.route.then(port.number).filter(|_| can_forward)
    }

    /// An adapter's port answers only for itself, so each has its own.
    pub fn route_to(&self, port: PortId) -> Option<Route> {
        match self[port.node].info.is_switch() || Some(port) == self.local {
            true => Some(self[port.node].route),
            false => self.route_out_of(self[port].peer?),
        }
    }

    /// Of the link at `port`, in Mb/s.
    pub fn rate(&self, port: PortId) -> Option<u32> {
        let (info, end) = (self[port].info?, self[self.end_port(port)].info?);
        let lane_speed = match self[port].runs_at_fdr10 {
            true => FDR10_LANE_SPEED,
            false => info.lane_speed(&end),
        };
        Some(u32::from(info.link_width()) * lane_speed)
    }

    pub fn name(&self, port: PortId) -> String {
        format!("{} port {}", self[port.node], port.number)
    }
}

impl Index<NodeId> for Subnet {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}

impl IndexMut<NodeId> for Subnet {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }
}

impl Index<PortId> for Subnet {
    type Output = Port;

    fn index(&self, id: PortId) -> &Port {
        &self[id.node].ports[usize::from(id.number)]
    }
}

impl IndexMut<PortId> for Subnet {
    fn index_mut(&mut self, id: PortId) -> &mut Port {
        &mut self[id.node].ports[usize::from(id.number)]
    }
}
