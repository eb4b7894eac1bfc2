// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a partition file asks for.

use crate::{group_spec::GroupSpec, subnet::Guid};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Membership {
    Limited,
    Full,
    /// The same as `Full`, unless a port may hold both keys.
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ports {
    All,
    /// The end ports of the nodes with this type in `NodeInfo`.
    OfType(u8),
    /// The master's own.
    Manager,
    Guid(Guid),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    /// Without the membership bit.
    pub pkey: u16,
    pub ports: Ports,
    pub membership: Membership,
    /// The key goes to index 0 of these ports' tables.
    pub is_index_0: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub spec: GroupSpec,
    /// Its SL is its partition's, and not one of its own.
    pub inherits_sl: bool,
}

/// Only what the file says. The default partition's implied rules are not in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// In the file's order, since a later one overrides an earlier.
    pub rules: Vec<Rule>,
    /// In the file's order, and each MGID once.
    pub groups: Vec<Group>,
    /// The SL of each partition's paths, by P_Key without the membership bit.
    pub levels: BTreeMap<u16, u8>,
    /// By P_Key too. Each partition keeps the name of its first definition.
    pub names: BTreeMap<u16, Vec<u8>>,
}

impl Policy {
    /// Among namesakes, OpenSM on a little-endian host prefers the lowest low byte.
    pub fn named(&self, name: &str) -> Option<u16> {
        let namesakes = self.names.iter().filter(|it| it.1 == name.as_bytes());
        namesakes.map(|it| *it.0).min_by_key(|it| it.swap_bytes())
    }
}
