// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A switch or a channel adapter, as the subnet sees it.

use super::mad::{Block, Mad, NodeInfo};
use super::port::{
    capability, Port, State, ADAPTER_PKEYS, EXTERNAL_PORT_PKEYS, SWITCH_PORT_0_PKEYS,
};
use super::switch::Switch;
use super::topology::{Kind, NodeRecord};
use crate::layout::overlay;

const SWITCH_CAPABILITIES: u32 =
    capability::TRAPS | capability::SL_MAPPING | capability::SYSTEM_GUID;
pub const ADAPTER_CAPABILITIES: u32 =
    SWITCH_CAPABILITIES | capability::MASK_NOTICE | capability::CLIENT_REREGISTRATION;
const REVISION: u32 = 1;

/// What the control socket reports for any node.
#[derive(Default)]
pub struct NodeCounters {
    /// By a fault set through the control socket.
    pub packets_dropped: u64,
    /// For want of a route, or because they reached the wrong node.
    pub packets_misrouted: u64,
    /// By partition enforcement at a switch's ports.
    pub packets_constrained: u64,
    pub smps_overflowed: u64,
    pub traps_sent: u64,
    pub traps_repressed: u64,
    pub queries_sent: u64,
    pub queries_answered: u64,
}

impl NodeCounters {
    pub fn list(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("packets_dropped", self.packets_dropped),
            ("packets_misrouted", self.packets_misrouted),
            ("packets_constrained", self.packets_constrained),
            ("smps_overflowed", self.smps_overflowed),
            ("traps_sent", self.traps_sent),
            ("traps_repressed", self.traps_repressed),
            ("queries_sent", self.queries_sent),
            ("queries_answered", self.queries_answered),
        ]
    }
}

pub struct Node {
    pub record: NodeRecord,
    pub description: Block,
    /// Indexed by port number. Only a switch uses port 0.
    pub ports: Vec<Port>,
    pub switch: Option<Switch>,
    /// A modelled adapter takes this node's packets. Other nodes only answer management requests.
    pub has_host: bool,
    pub counters: NodeCounters,
}

impl Node {
    pub fn new(record: NodeRecord) -> Self {
        let port = |number| match (record.kind, number) {
            (Kind::Adapter, _) => Port::new(
                record.guid.wrapping_add(number),
                ADAPTER_CAPABILITIES,
                ADAPTER_PKEYS,
            ),
            (Kind::Switch, 0) => Port::new(record.guid, SWITCH_CAPABILITIES, SWITCH_PORT_0_PKEYS),
            (Kind::Switch, _) => Port::new(record.guid, 0, EXTERNAL_PORT_PKEYS),
        };
        let mut ports: Vec<Port> = (0..=u64::from(record.ports)).map(port).collect();
        let switch = (record.kind == Kind::Switch).then(Switch::default);
        if switch.is_some() {
            ports[0].state = State::Active;
        }
        Self {
            description: overlay(record.description.as_bytes()),
            record,
            ports,
            switch,
            has_host: false,
            counters: NodeCounters::default(),
        }
    }

    pub fn has_physical_port(&self, number: u8) -> bool {
        (1..=self.record.ports).contains(&number)
    }

    /// The port whose addresses apply to port `number`.
    pub fn end_port(&self, number: u8) -> u8 {
        if self.switch.is_some() {
            0
        } else {
            number
        }
    }

    pub fn info(&self, arrival: u8) -> NodeInfo {
        let record = &self.record;
        let port = &self.ports[usize::from(self.end_port(arrival))];
        NodeInfo {
            base_version: Mad::VERSION,
            class_version: Mad::VERSION,
            node_type: record.kind as u8,
            ports: record.ports,
            system_guid: record.system_guid.into(),
            node_guid: record.guid.into(),
            port_guid: port.guid().into(),
            partition_capacity: (port.pkey_capacity as u16).into(),
            device: record.device.into(),
            revision: REVISION.into(),
            local_port_and_vendor: (NodeInfo::LOCAL_PORT.with(arrival)
                | NodeInfo::VENDOR.with(record.vendor))
            .into(),
        }
    }
}
