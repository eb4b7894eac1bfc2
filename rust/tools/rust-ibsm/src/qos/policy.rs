// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a QoS policy file asks for, and which level it gives a path.

use crate::{
    pkey_table::{base, PKeyTable},
    subnet::{PortId, Subnet},
};
use serde::{Serialize, Serializer};
use std::ops::RangeInclusive;

/// A list such as `7-9,11`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ranges(pub Vec<RangeInclusive<u64>>);

impl Ranges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, value: impl Into<u64> + Copy) -> bool {
        self.0.iter().any(|it| it.contains(&value.into()))
    }

    /// An empty list asks for nothing. Any other needs the query to give a value.
    fn admit(&self, value: Option<impl Into<u64> + Copy>) -> bool {
        self.is_empty() || value.is_some_and(|it| self.has(it))
    }
}

impl Serialize for Ranges {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|it| match (it.start(), it.end()) {
            (first, last) if first == last => format!("{first:#x}"),
            (first, last) => format!("{first:#x}-{last:#x}"),
        }))
    }
}

/// A port is in the group if it fits any of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PortGroup {
    pub name: String,
    #[serde(skip_serializing_if = "Ranges::is_empty")]
    pub port_guids: Ranges,
    /// Each is a node's description and a port's number.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub port_names: Vec<(String, u8)>,
    /// Here and below they lack the membership bit.
    #[serde(skip_serializing_if = "Ranges::is_empty")]
    pub pkeys: Ranges,
    /// As in `NodeInfo`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_types: Vec<u8>,
    #[serde(rename = "self", skip_serializing_if = "std::ops::Not::not")]
    pub has_manager: bool,
}

impl PortGroup {
    fn has(&self, subnet: &Subnet, id: PortId) -> bool {
        let (node, port) = (&subnet[id.node], &subnet[id]);
        let is_named = |(name, number): &(String, u8)| {
            let mut description = node.description.text.split(|&it| it == 0);
            // Any of a switch's ports stands for the switch.
            description.next() == Some(name.as_bytes())
                && (*number == id.number || (id.number == 0 && *number <= node.info.ports))
        };
        let mut pkeys = port.pkeys.iter().flat_map(PKeyTable::keys);
        self.port_guids.has(port.guid)
            || self.node_types.contains(&node.info.node_type)
            || (self.has_manager && subnet.local == Some(id))
            || self.port_names.iter().any(is_named)
            || (!self.pkeys.is_empty() && pkeys.any(|it| self.pkeys.has(base(it))))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Level {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub sl: u8,
    /// These three are codes, as in a path record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu_limit: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packet_life: Option<u8>,
    /// The partitions that its paths may be in, or none for any.
    #[serde(skip_serializing_if = "Ranges::is_empty")]
    pub pkeys: Ranges,
}

impl Level {
    pub fn allows(&self, pkey: u16) -> bool {
        self.pkeys.admit(Some(base(pkey)))
    }

    /// The lowest of its partitions in which the two can talk, without the membership bit.
    pub fn shared_pkey(&self, one: &PKeyTable, other: &PKeyTable) -> Option<u16> {
        let is_usable = |&it: &u16| self.allows(it) && one.reaches(other, it);
        one.keys().map(base).filter(is_usable).min()
    }
}

/// A query must fit each of its lists that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Rule {
    /// Indices into [`Policy::port_groups`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<usize>,
    #[serde(skip_serializing_if = "Ranges::is_empty")]
    pub service_ids: Ranges,
    #[serde(skip_serializing_if = "Ranges::is_empty")]
    pub qos_classes: Ranges,
    #[serde(skip_serializing_if = "Ranges::is_empty")]
    pub pkeys: Ranges,
    pub level: Level,
}

/// The components of a path query that rules look at, where its mask has them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Query {
    pub service_id: Option<u64>,
    pub qos_class: Option<u16>,
    pub pkey: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Policy {
    pub port_groups: Vec<PortGroup>,
    /// The first that fits applies.
    pub rules: Vec<Rule>,
    pub default: Level,
}

impl Policy {
    /// `ends` are the source and the destination.
    pub fn level(&self, subnet: &Subnet, ends: [PortId; 2], query: Query) -> &Level {
        let is_in = |groups: &[usize], port| {
            groups.is_empty() || (groups.iter()).any(|&it| self.port_groups[it].has(subnet, port))
        };
        let fits = |it: &&Rule| {
            it.service_ids.admit(query.service_id)
                && it.qos_classes.admit(query.qos_class)
                && it.pkeys.admit(query.pkey.map(base))
                && is_in(&it.sources, ends[0])
                && is_in(&it.destinations, ends[1])
        };
        self.rules
            .iter()
            .find(fits)
            .map_or(&self.default, |it| &it.level)
    }
}
