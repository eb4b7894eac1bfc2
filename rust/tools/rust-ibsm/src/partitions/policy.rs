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
}
